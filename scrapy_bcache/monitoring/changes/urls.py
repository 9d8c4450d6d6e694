"""The parts of a URL that differ from visit to visit although the page is the same: session ids and signatures."""

import re
from urllib.parse import parse_qsl, urljoin, urlsplit

from ...store.entry import Entry

_PATH_PARAMETERS = re.compile(r";[^/?#]*")  # such as ";jsessionid=1A2B"
_SIGNATURE = re.compile(r"(?i)(.*[-_])?(sig|signature|hmac|token|hdnts)")
# What S3, CloudFront, Google and Azure put into a signed URL besides the signature itself.
_BESIDE_A_SIGNATURE = re.compile(r"(?i)x-(amz|goog)-.*|.*expir.*|exp|policy|key-pair-id|.*accesskeyid|s[et]|ts|nonce")


def bare(url: str) -> str:
    """Return a URL without its parameters, in the path or the query."""
    address, *_ = re.split("[?#]", url, maxsplit=1)
    return _PATH_PARAMETERS.sub("", address)


def extends(longer: str, url: str) -> bool:
    """Return whether a URL is another with at most some parameters added, as `/a;sid=1?page=2` is `/a?page=2`."""
    if ";" in url and not longer.startswith(url):  # `/a;sid=2` has replaced a parameter of `/a;sid=1`.
        return False
    return bare(longer) == bare(url) and _query(url) <= _query(longer)


def _query(url: str) -> set[tuple[str, str]]:
    return set(parse_qsl(urlsplit(url).query))


def is_self_redirect(entry: Entry) -> bool:
    """Return whether a response only redirects to its own URL with something added, such as a session's id."""
    location = entry.head.header("location")
    if location is None or not 300 <= entry.head.status < 400:
        return False
    return extends(urljoin(entry.url, location), entry.url)


def lasting_part(location: str) -> str:
    """Return where a redirect leads, without a session's id in its path or a signature in its query."""
    location = _PATH_PARAMETERS.sub("", location)
    address, _, query = location.partition("?")
    parameters = query.split("&")
    if not any(_SIGNATURE.fullmatch(_name_of(parameter)) for parameter in parameters):
        return location
    kept = [parameter for parameter in parameters if not _is_part_of_signature(_name_of(parameter))]
    return f"{address}?{'&'.join(kept)}"


def _name_of(parameter: str) -> str:
    name, _, _ = parameter.partition("=")
    return name


def _is_part_of_signature(name: str) -> bool:
    return bool(_SIGNATURE.fullmatch(name) or _BESIDE_A_SIGNATURE.fullmatch(name))
