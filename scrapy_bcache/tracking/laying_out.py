"""HTML as plain text. inscriptis is imported late, because few spiders ask for this."""

from functools import cache
from typing import Any

# What browsers' style sheets have and inscriptis's lacks.
BLOCKS = (
    "caption",
    "center",
    "dd",
    "details",
    "dl",
    "dt",
    "fieldset",
    "form",
    "hr",
    "legend",
    "section",
    "summary",
)
HIDDEN = ("noscript", "template")


def lay_out(html: str) -> str:
    from inscriptis import get_text

    return str(get_text(html, _config())).strip("\n")


@cache
def _config() -> Any:
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.model.config import ParserConfig

    strict = CSS_PROFILES["strict"]
    return ParserConfig(
        css={**dict.fromkeys(BLOCKS, strict["div"]), **dict.fromkeys(HIDDEN, strict["script"]), **strict}
    )
