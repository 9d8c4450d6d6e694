"""Why a page stays whole. Each cause is shown as its words and stored as its code, so that the words can change.

A cause that is a piece of the user's code, such as `response.text` or `tag.decompose`, is its own code.
"""

_WORDS: dict[str, str] = {}


def _cause(code: str, words: str) -> str:
    _WORDS[code] = words
    return words


# Of a response, whoever reads it.
NOT_HTML = _cause("not_html", "not HTML")
NOT_GET = _cause("not_get", "not a GET request")
CUSTOM_CLASS = _cause("custom_class", "a custom response class")
BEHIND_LOGIN = _cause("behind_login", "behind a cached login")
TOO_LARGE = _cause("too_large", "a page too large to track")
TOO_DEEP = _cause("too_deep", "a page too deep to track")
SUSPECT = _cause("suspect", "a download that may show a bad moment")
ODD_SPACE = _cause("odd_space", "an unusual space at the start or end")

# Of one use of it.
NO_CALLBACK = _cause("no_callback", "a use outside a callback")
ERRBACK = _cause("errback", "an errback")
HANDED_ON = _cause("handed_on", "a response or selector handed on")
ROOT_READ = _cause("root_read", "reading the <html> element")
DOCUMENT_READ = _cause("document_read", "reading the document")
CUSTOM_XPATH = _cause("custom_xpath", "a custom XPath function or variable")
FUNCTION_FILTER = _cause("function_filter", "a function as a filter")
TAG_CHANGED = _cause("tag_changed", "changing a tag")
TOO_MANY_MATCHES = _cause("too_many_matches", "too many matches to track")
STAR_ATTRIBUTE = _cause("star_attribute", "an attribute called *")
LINK_EXTRACTOR = _cause("link_extractor", "the stock LinkExtractor")
FORM_HELPER = _cause("form_helper", "a form helper")

# Of the last compaction.
CHECK_FAILED = _cause("check_failed", "the trimmed copy read back differently")
OTHER_PARSERS = _cause("other_parsers", "read with other versions of the parsers")

_CODES = {words: code for code, words in _WORDS.items()}


def code_of(cause: str) -> str:
    """Return the code under which a cause is stored."""
    return _CODES.get(cause, cause)


def cause_of(code: str) -> str:
    """Undo `code_of`."""
    return _WORDS.get(code, code)
