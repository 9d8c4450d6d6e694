"""Cut long values down for a table, so that what differs stays in sight."""

from os.path import commonprefix

NO_VALUE = "(none)"
CUT = "…"


def around_difference(old: str | None, new: str | None, width: int) -> tuple[str, str]:
    """Cut an old and a new value down to about this width, keeping the place where they start to differ."""
    before = NO_VALUE if old is None else old
    after = NO_VALUE if new is None else new
    if len(before) <= width and len(after) <= width:
        return before, after
    first_difference = len(commonprefix([before, after]))  # noqa: RUF071, as these are no paths
    start = max(0, first_difference - width // 3)
    return _window(before, start, width), _window(after, start, width)


def _window(text: str, start: int, width: int) -> str:
    shown = text[start : start + width]
    if start > 0:
        shown = CUT + shown
    if len(text) > start + width:
        shown += CUT
    return shown
