"""The monitor's fixed words. Their values are what it stores and prints."""

from enum import Enum


class Word(str, Enum):
    """An enum whose members equal their values, and are printed as those on every version of Python."""

    def __str__(self) -> str:
        return str(self.value)


class Status(Word):
    """How a page or an item compares with the last time that its spider saw it."""

    NEW = "new"
    CHANGED = "changed"
    GONE = "gone"
    UNCHANGED = "unchanged"
    # Only a list of changes says this. The page is unchanged, but differs in parts that had no effect on the spider.
    UNUSED = "unused"


class Verdict(Word):
    """Whether a spider's last crawl can be trusted. They stand in the order of how little of it can."""

    SOUND = "sound"
    BROKEN = "broken"  # the site answered, but the spider no longer gets out of it what it used to
    UNFINISHED = "unfinished"  # it was stopped or killed, is still running, or couldn't be watched
    DOWN = "down"  # the site didn't answer
    BLOCKED = "blocked"  # the site turned the spider away
