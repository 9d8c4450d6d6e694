"""scrapy-zyte-api's sessions. Its own fingerprint covers the rest of a request, and `responses` the attributes."""

import json

from scrapy import Request
from scrapy.settings import BaseSettings

from ...policy import Entry
from ..options import is_offline
from .base import Adapter

OPENS_SESSION_META = "_is_session_init_request"
# These choose what a session is for, such as the shop nearest to an address, and no fingerprint has them.
SESSION_SETTINGS = ("ZYTE_API_SESSION_LOCATION", "ZYTE_API_SESSION_PARAMS")


class ZyteSessions(Adapter):
    """A session's state is on Zyte's side, under an id that is new in every crawl."""

    def __init__(self, settings: BaseSettings) -> None:
        self._is_offline = is_offline(settings)
        self._is_default = settings.getbool("ZYTE_API_SESSION_ENABLED")
        chosen = {name: settings.getdict(name) for name in SESSION_SETTINGS if settings.get(name)}
        self._variant = "zyte:" + json.dumps(chosen, sort_keys=True) if chosen else ""

    def variant(self, request: Request) -> str:
        meta = request.meta
        in_session = meta.get("zyte_api_session_enabled", self._is_default) or meta.get(OPENS_SESSION_META)
        return self._variant if in_session else ""

    def may_replay(self, request: Request, entry: Entry) -> bool:
        if request.meta.get(OPENS_SESSION_META):
            # After a replay, the crawl's downloads would use a session that nobody has set up.
            return self._is_offline
        # Storage format 1 and an import from Scrapy's cache have lost `raw_api_response`.
        return "class" in entry.head.notes or "zyte-api" not in entry.head.flags
