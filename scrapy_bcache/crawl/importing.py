"""The old home of the import, until policy.py calls the new one."""

from pathlib import Path
from typing import Any

from .. import importing
from ..importing import Import as Import
from ..importing import spider_folder as spider_folder
from ..policy import Policy


def import_httpcache(store: Any, folder: Path, ignored: frozenset[bytes], progress: Any) -> Import:
    where = store.location
    with Policy(where.folder, database_url=where.database_url, data_url=where.data_url) as policy:
        return importing.import_httpcache(policy, folder, [name.decode() for name in ignored], (), progress)
