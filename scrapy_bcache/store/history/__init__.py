"""What a policy remembers of its crawls. Unlike pages, none of it is evicted.

The functions named here are those that migration, copying, deletion and compaction call.
"""

from .checks import spared as spared
from .upkeep import copy as copy
from .upkeep import forget as forget
from .upkeep import give_way as give_way
from .upkeep import migrate as migrate
from .upkeep import weight as weight
