"""One HTML file about a policy, fit to be shared: it runs nothing, loads nothing, and masks what seems secret.

`history` makes the sections on health and changes. `sizes` makes those on compaction, from `samples` of the pages and
their `source`. `markup` has the style sheet, and the one way in which text gets into the HTML.
"""

import base64
import hashlib
from collections.abc import Collection
from datetime import datetime, timezone
from pathlib import Path

from ...errors import ConfigError
from ...management import pages
from ...management.stats import stats
from ...model.secrets import mask_echoes, redact
from ...store.cache import Cache
from .history import monitoring_sections
from .markup import STYLE, escaped
from .sizes import size_sections, tiles

# Should any text ever get past the escaping, the browser still runs and loads nothing but this one style sheet.
_STYLE_HASH = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
CSP = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"


def write_report(policy: Cache, path: Path, hidden: Collection[str]) -> None:
    """Write a policy's report to a file, without the values of the `hidden` parameters."""
    is_in_policy = path.resolve().is_relative_to(policy.store.location.folder.resolve())
    if is_in_policy and path.suffix != ".html":
        raise ConfigError(f"{path} could overwrite a part of the policy; end its name with .html")
    html = redact(_report(policy), hidden)
    try:
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}") from None


def _report(policy: Cache) -> str:
    store = policy.store
    totals = stats(store)
    title = escaped(totals.policy)
    made = datetime.fromtimestamp(store.now(), timezone.utc)
    # What has broken is more urgent than what has been saved, so it comes first.
    sections = monitoring_sections(policy) + size_sections(store, totals)
    # A page may repeat the value of a cookie, under any name.
    sections = mask_echoes(sections, pages.heads(store))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{CSP}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}: scrapy-bcache report</title><style>{STYLE}</style></head><body>\n"
        f"<h1>{title}</h1><p>scrapy-bcache report of {made:%Y-%m-%d %H:%M} UTC</p>\n"
        f"{tiles(totals)}{sections}"
        "</body></html>\n"
    )
