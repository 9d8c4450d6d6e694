"""Say whether a download on which the spider has failed is still the page that its good copy is.

After a redesign, or when a product has sold out, the page shows most of what was read of that copy. A notice inside the
site's frame, such as "Please slow down", doesn't. But what the frame has anyway must not count:

| The frame has | So |
|---|---|
| half the words of any paragraph, if it is large | values are compared by phrases of three words |
| the product's name, in a menu | a phrase must come as often as it did before |
| the links of that menu, which the spider follows | what is still read counts only if it has reached an item |
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from html import unescape
from itertools import islice
from typing import Any

from ..tracking.trace import Trace
from .pages import UNSEEN, WORD, Look

PHRASE_WORDS = 3
MIN_TELLING_LETTERS = 3  # of a word or a phrase; any page may have "of" or "12" somewhere
MAX_JSON_VALUES = 200  # that stand for what was read of a JSON page

Phrase = tuple[str, ...]  # words that follow each other


def shows_words_read(old: Look, new: Look) -> bool:
    """Return whether a short page with no frame has half of the words that were read of an old one.

    If nobody knows what was read, as after a regular expression on `response.text`, all the old words stand in for it.
    """
    words_read = {word for phrase in _phrases_read_of(old) for word in phrase} or set(old.words)
    wanted = {word for word in words_read if len(word) >= MIN_TELLING_LETTERS}
    if wanted:
        still_there = wanted.intersection(new.source_words)
    else:  # Any page has a "1" somewhere in its tags, so such a word has to be shown.
        wanted = words_read
        still_there = wanted.intersection(new.shown_words)
    return bool(wanted) and 2 * len(still_there) >= len(wanted)


def shows_phrases_read(old: Look, new: Look, still_read: Sequence[Trace], item_strings: Iterable[str]) -> bool:
    """Return whether a page that may have the site's frame shows half of what was read of an old one, frame aside."""
    phrases_before = _phrases_read_of(old)
    if not phrases_before:  # Most of all the old text may be the frame's, so that can't stand in here.
        return False

    phrases_now = _phrases_in(_values_in(still_read))
    in_items = _count(phrases_now, _words_of(" ".join(item_strings)))
    beside_items = phrases_now.difference(in_items)
    return _shows_half_of(phrases_before - beside_items, old, new)


def _phrases_read_of(page: Look) -> set[Phrase]:
    phrases = _phrases_in(_values_in(page.entry.traces))
    if not phrases and page.json is not None:
        phrases = _phrases_in(islice(_plain_values(page.json), MAX_JSON_VALUES))
    telling = {phrase for phrase in phrases if len("".join(phrase)) >= MIN_TELLING_LETTERS}
    return telling or phrases


def _shows_half_of(phrases: Collection[Phrase], old: Look, new: Look) -> bool:
    """Return whether a new page has half of some phrases of an old one, each as often as that had it."""
    shown_before = _count(phrases, old.shown_words)
    kept = _as_often(shown_before, new.shown_words)
    if 2 * len(kept) >= len(phrases):
        return True

    # What was read may have been in an attribute or a script, or may have moved into one.
    in_source_before = _count(phrases, old.source_words)
    kept |= _as_often(in_source_before, new.source_words)
    # XPath's `string()` joins "<b>Tea</b>pot" into a word that neither page has.
    findable = shown_before.keys() | in_source_before.keys()
    return bool(findable) and 2 * len(kept) >= len(findable)


def _values_in(traces: Iterable[Trace]) -> Iterator[Any]:
    """Yield what a callback was told of a page: the values that it read, and the texts that XPath computed for it."""
    for trace in traces:
        for reads in trace.reads.values():
            yield from reads.values()
        for answers in trace.answers.values():
            for answer in answers.values():
                if isinstance(answer, dict) and isinstance(answer["value"], str):
                    yield answer["value"]


def _plain_values(data: Any) -> Iterator[Any]:
    """Yield the strings and numbers in JSON data, the outer ones first."""
    queue = [data]
    for value in queue:
        if isinstance(value, dict):
            queue += value.values()
        elif isinstance(value, list):
            queue += value
        else:
            yield value


def _phrases_in(values: Iterable[Any]) -> set[Phrase]:
    """Return each run of three words in some values. A value with fewer words is one phrase."""
    phrases: set[Phrase] = set()
    for value in filter(None, values):
        words = _words_of(str(value))
        phrases.update(_runs(words, min(len(words), PHRASE_WORDS)))
    return phrases


def _words_of(text: str) -> list[str]:
    """Return the words of a value, which may be an element with its tags."""
    return WORD.findall(unescape(UNSEEN.sub(" ", text)).lower())


def _runs(words: Sequence[str], length: int) -> Iterable[Phrase]:
    """Return each run of so many words. Those of "a b c" with a length of 2 are "a b" and "b c"."""
    shifted = [words[start:] for start in range(length)]
    return zip(*shifted, strict=False)


def _count(phrases: Collection[Phrase], words: Sequence[str]) -> Counter[Phrase]:
    """Return how often each of some phrases comes in a text. Those that never do are left out."""
    counts: Counter[Phrase] = Counter()
    for length in {len(phrase) for phrase in phrases}:
        counts.update(run for run in _runs(words, length) if run in phrases)
    return counts


def _as_often(before: Counter[Phrase], words: Sequence[str]) -> set[Phrase]:
    """Return the phrases that come in a text at least as often as they did before."""
    now = _count(before, words)
    return {phrase for phrase, count in before.items() if now[phrase] >= count}
