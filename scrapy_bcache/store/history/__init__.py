"""What a policy remembers of its crawls. Unlike pages, none of it is evicted.

The functions named here are those that migration, copying, deletion and compaction call.
"""

from .legacy import ITEM_DIGEST_BYTES as ITEM_DIGEST_BYTES
from .legacy import Change as Change
from .legacy import Delivery as Delivery
from .legacy import Run as Run
from .legacy import add_changes as add_changes
from .legacy import add_deliveries as add_deliveries
from .legacy import all_changes as all_changes
from .legacy import confirm_deliveries as confirm_deliveries
from .legacy import delivered as delivered
from .legacy import forget_reported as forget_reported
from .legacy import mark_reported as mark_reported
from .legacy import unreported_status as unreported_status
from .queries import spared as spared
from .upkeep import copy as copy
from .upkeep import forget as forget
from .upkeep import give_way as give_way
from .upkeep import migrate as migrate
from .upkeep import weight as weight
