"""The names of the monitor's memos. A memo is read without SQLAlchemy, which a plain replay must not import."""


def hits_are_quiet_memo(spider: str) -> str:
    """Return the name of the memo that is true while none of a spider's checks is broken."""
    return f"no need to watch the hits of {spider}"
