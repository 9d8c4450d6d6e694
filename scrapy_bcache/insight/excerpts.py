"""Shorten values without losing what differs."""

ABSENT = "(none)"


def around_difference(old: str | None, new: str | None, width: int) -> tuple[str, str]:
    before, after = (ABSENT if value is None else value for value in (old, new))
    differing = (at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b)
    same = next(differing, min(len(before), len(after)))
    start = max(0, same - width // 3) if max(len(before), len(after)) > width else 0
    return _window(before, start, width), _window(after, start, width)


def _window(text: str, start: int, width: int) -> str:
    return "…" * (start > 0) + text[start : start + width] + "…" * (len(text) > start + width)
