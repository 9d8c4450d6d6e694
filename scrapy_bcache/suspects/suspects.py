"""What the driver asks about each download: is it the good copy, or a suspect to keep beside that?

A download is judged when its callback has ended, and stored at once. One that isn't plainly good is judged again when
the crawl ends, since more is known by then: the first searches may have been empty, and the rest show their template.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from humanfriendly.text import pluralize
from scrapy import Request

from .. import signals
from ..model.head import HTML
from ..model.http import GONE_CODES, SAFE_METHODS, is_server_error
from ..model.keys import free_copy
from ..model.notes import Notes, Suspicion
from ..runtime.context import Crawl
from ..runtime.outcome import Decision, Outcome
from ..runtime.response import STATUS_META
from ..runtime.writer import CrawlCache
from ..store.entry import Entry
from ..tracking.causes import SUSPECT
from ..tracking.trace import Trace, merge
from .judging import MANY, Facts, depends_on_other_pages, has_given_nothing, judge
from .likeness import shows_phrases_read, shows_words_read
from .output import Output, Result, Sample, Tally, Usual, sample_of
from .pages import Look, Template, asks_to_wait, is_made_from, place_of_target
from .staleness import Staleness

logger = logging.getLogger("scrapy_bcache")

MAX_HELD = 10_000  # downloads that are judged again; the first judgement of any others stands
MAX_TEMPLATES = 12  # of one callback
SAMPLED_PAGES = 5  # the templates of a callback's first so many good pages are learnt
SAMPLING_INTERVAL = 50  # and then that of one in so many
MAX_AWAITED_BYTES = 50_000  # of a page with no callback that is searched for the signs of a block
MAX_WARNINGS = 3
SUMMARY_LINES = 5
URL_SEPARATORS = re.compile("[/?&=]")


@dataclass(eq=False)
class Stranger:
    """A template on which a callback has only failed."""

    template: Template
    marks: set[int]  # of its first page
    texts: Counter[str] = field(default_factory=Counter)  # how many URLs have shown each


@dataclass(eq=False)
class CallbackHistory:
    """What is known of one callback. The first four fields are kept for later crawls."""

    usual: Usual = field(default_factory=Usual)
    templates: list[Template] = field(default_factory=list)  # on which it has succeeded
    has_seen_widget: bool = False  # on a good page, as in a newsletter's form, so that a captcha is no sign
    has_seen_phrase: bool = False  # likewise, as in a footer's "protected by reCAPTCHA"
    successes: int = 0
    strangers: list[Stranger] = field(default_factory=list)

    def to_json(self) -> list[Any]:
        return [asdict(self.usual), self.templates, self.has_seen_widget, self.has_seen_phrase]

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "CallbackHistory":
        tallies, templates, has_seen_widget, has_seen_phrase = data
        usual = Usual(**{name: Tally(**tally) for name, tally in tallies.items()})
        return cls(usual, templates, has_seen_widget, has_seen_phrase)


class AbsenceGroup(NamedTuple):
    """Names the pages of one callback that are said in the same way to be gone."""

    store: CrawlCache
    callback: str
    absence: str


class Knowledge(NamedTuple):
    """What is known of one spider in one policy."""

    histories: defaultdict[str, CallbackHistory]  # by callback
    staleness: Staleness

    def has_template_for(self, marks: set[int]) -> bool:
        """Return whether any callback has succeeded on a page like this. A product may redirect to the home page."""
        return any(
            is_made_from(marks, template) for history in self.histories.values() for template in history.templates
        )


class Case(NamedTuple):
    """The facts about a download, with what is needed to bring them up to date."""

    facts: Facts
    result: Result | None = None  # if the spider has failed on it
    stranger: Stranger | None = None  # if it may be foreign too
    text_id: str = ""
    may_be_acknowledgement: bool = False
    target: str = ""  # the URL to which it redirects


@dataclass
class Held:
    """A download that is to be judged again."""

    case: Case
    suspicion: Suspicion | None
    store: CrawlCache
    callback: str
    urls: Sequence[str]  # those that have redirected to it, and last its own
    key: bytes
    replaces: Sequence[bytes]  # the keys of the copies that go if it is the good one
    cuts_off_pages: bool  # its good copy has led to others


class Suspects:
    """Judges the downloads of one crawl."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._knowledge: dict[CrawlCache, Knowledge] = {}
        self._held: list[Held] = []
        self._failed_urls: set[str] = set()  # that gave an error, so that a redirect to one is as good as an error
        self._causes: Counter[str] = Counter()
        self._warnings: list[str] = []
        crawl.crawler.signals.connect(self._warn, signals.cache_closed)

    async def open(self, store: CrawlCache) -> None:
        """Recall what earlier crawls have learnt, before the first download into a policy."""
        if store not in self._knowledge:
            histories, failed = await store.recall(self._memo()) or ({}, [])
            known_histories = {name: CallbackHistory.from_json(data) for name, data in histories.items()}
            self._knowledge.setdefault(
                store, Knowledge(defaultdict(CallbackHistory, known_histories), Staleness(failed))
            )

    def _memo(self) -> str:
        return f"successes of {self._crawl.spider.name}"

    @staticmethod
    def sample(item: Any, request: Request) -> Sample:
        """Return what is kept of an item until its page is judged."""
        given = [value for value in (*request.cb_kwargs.values(), *request.meta.values()) if type(value) is str]
        parts_of_url = URL_SEPARATORS.split(request.url)  # such as a product's id
        return sample_of(item, [request.url, *parts_of_url, *given])

    # A page

    def judge_page(self, outcome: Outcome, samples: Sequence[Sample], is_step: bool) -> Entry:
        """Return a download's entry as it is to be stored: as the good copy, or as a suspect beside that."""
        entry, store = outcome.entry, outcome.store
        assert entry is not None and store is not None
        knowledge = self._knowledge[store]
        history = knowledge.histories[outcome.callback_name]
        case = Case(_facts_of_answer(outcome, entry))
        if entry.head.status in GONE_CODES:
            knowledge.staleness.note_failure(outcome, entry.url)
        if entry.head.status >= 300 or case.facts.asks_to_wait:
            return self._keep(outcome, entry, case)
        look = Look(entry)
        if not outcome.was_called:  # it was awaited, so only its looks can speak against it
            return self._keep(outcome, entry, Case(_with_looks_alone(case.facts, look)))

        result = _result_of(outcome, samples)
        output = history.usual.rate(result)
        if output is not Output.FULL and self._is_expected_to_give(outcome, history, look):
            item_strings = [string for sample in samples for string in sample.strings]
            case = self._case_of_failure(outcome, knowledge, look, result, item_strings)
            has_no_use = outcome.error is None and not outcome.item_count
            if is_step and has_no_use and look.is_acknowledgement:
                case = self._as_acknowledgement(case, outcome)
        # A page teaches something only if it would be believed even should many URLs turn out to say the same.
        is_trusted = judge(case.facts._replace(urls_with_text=MANY)) is None
        if output is not Output.NONE and is_trusted:
            _learn(history, look, result)
            knowledge.staleness.note_success(outcome)
        elif case.facts.output is Output.NONE and case.stranger is not None and history.templates:
            # A callback that has worked before gets an empty foreign page, which may say "your cursor has expired".
            knowledge.staleness.note_failure(outcome, entry.url)

        if output in (Output.THIN, Output.NONE):
            entry = replace(entry, notes=entry.notes._replace(was_thin=True))
        return self._keep(outcome, entry, case)

    def _is_expected_to_give(self, outcome: Outcome, history: CallbackHistory, look: Look) -> bool:
        """Return False if it means nothing that a callback has made little of a page."""
        request, entry = outcome.request, outcome.entry
        assert entry is not None
        if entry.size == 0:  # the answer to a HEAD, or one whose data a download handler has put elsewhere
            return False
        if outcome.error is not None or outcome.item_count:
            return True
        if self._crawl.command:  # `scrapy check` keeps a callback's output to itself
            return False
        was_in_doubt = outcome.found is not None and outcome.found.suspect is not None
        if request.meta.get(STATUS_META) == "unchanged" and not was_in_doubt:  # a spider may pass over such a page
            return False
        has_looked = entry.head.kind != HTML or any(outcome.traces)
        if not has_looked or entry.head.kind == "binary":
            return False
        good = _good_copy(outcome)
        if look.says_it_is_blocked or (good is not None and not good.notes.was_thin):
            return True
        if request.method not in SAFE_METHODS:  # it would be sent again in every crawl, with all its effects
            return bool(history.templates) and not look.is_acknowledgement
        return True

    @staticmethod
    def _as_acknowledgement(case: Case, outcome: Outcome) -> Case:
        """Note that a page may be the "OK" of a step. But a start page may as well be a short captcha with a cookie."""
        is_start_page = not outcome.route.parent
        facts = case.facts._replace(is_acknowledgement=not is_start_page)
        return case._replace(facts=facts, may_be_acknowledgement=True)

    def _case_of_failure(
        self, outcome: Outcome, knowledge: Knowledge, look: Look, result: Result, item_strings: Sequence[str]
    ) -> Case:
        """Gather the facts about a page on which its callback hasn't found all that it usually does."""
        entry, good = outcome.entry, _good_copy(outcome)
        assert entry is not None
        history = knowledge.histories[outcome.callback_name]
        output = history.usual.rate(result)
        is_own = look.is_empty_list or knowledge.has_template_for(look.marks)
        facts = _facts_of_answer(outcome, entry)._replace(output=output, is_long=look.is_long, is_own=is_own)
        if good is not None:
            facts = _with_good_copy(facts, outcome, look, Look(good), item_strings)
        facts = _with_block_sign(facts, look, history)
        text_id = look.text_id(item_strings)
        if not depends_on_other_pages(facts):
            return Case(facts, result, text_id=text_id)

        stranger = _stranger_for(history, look)
        if text_id in stranger.texts or len(stranger.texts) < MAX_HELD:
            stranger.texts[text_id] += 1
        facts = facts._replace(texts_in_template=len(stranger.texts), urls_with_text=stranger.texts[text_id])
        return Case(facts, result, stranger, text_id)

    def note_failure(self, outcome: Outcome) -> None:
        """See a download that can't be stored, such as an error. The new redirects that have led to it go too."""
        if not (outcome.is_final and outcome.problem) or outcome.store is None:
            return
        self._crawl.forget(outcome.route.redirects)
        if len(self._failed_urls) < MAX_HELD:
            self._failed_urls.update(_urls_of(outcome.request))
        is_refused = outcome.status >= 400 and not is_server_error(outcome.status)
        has_crashed = outcome.status == 500
        if (is_refused or has_crashed) and outcome.decision is not Decision.REFETCH:
            self._knowledge[outcome.store].staleness.note_failure(outcome, self._crawl.shown(outcome.request.url))

    # A redirect

    def judge_redirect(self, outcome: Outcome, target: str) -> tuple[Entry, bool]:
        """Return a redirect's entry as it is to be stored, and whether it is new and so shares its target's fate."""
        entry, good = outcome.entry, outcome.found.good if outcome.found else None
        assert entry is not None
        if good is not None and _leads_to(good) == _leads_to(entry):
            return self._keep(outcome, entry, Case(Facts())), False
        absence = f"it redirects to {place_of_target(entry) or 'another page'}"
        # A server may say with Retry-After when to follow a redirect, which is no complaint.
        facts = _facts_of_answer(outcome, entry)._replace(absence=absence, asks_to_wait=False)
        return self._keep(outcome, entry, Case(facts, target=target)), True

    # Storing

    def _keep(self, outcome: Outcome, entry: Entry, case: Case) -> Entry:
        """Judge a download, and return its entry with the key and the notes that follow from that.

        A good page takes the good copy's key, and the last suspect goes. A suspect takes the last suspect's key, or a
        free one, and the good copy stays unless the suspect is cleared when the crawl ends.
        """
        found, store = outcome.found, outcome.store
        assert found is not None and store is not None
        suspicion = judge(case.facts)
        key = entry.key
        if suspicion is not None and found.suspect is not None:
            key = found.suspect.key
        elif suspicion is not None and found.good is not None and found.good.key == key:
            key = free_copy(key, [key, *found.taken_keys])
        replaces = [copy.key for copy in (found.good, found.suspect) if copy is not None and copy.key != key]

        # A foreign page that is believed now may yet come from other URLs, and a redirect's target may yet fail.
        is_open_question = suspicion is not None or case.stranger is not None or bool(case.target)
        if is_open_question and len(self._held) < MAX_HELD:
            urls = _urls_of(outcome.request)
            cuts_off_pages = found.good is not None and found.good.notes.has_links and not outcome.request_count
            self._held.append(Held(case, suspicion, store, outcome.callback_name, urls, key, replaces, cuts_off_pages))
        if suspicion is None:
            store.forget(replaces)
            return entry
        self._causes[suspicion.cause] += 1
        return replace(entry, key=key, notes=_with_suspicion(entry.notes, suspicion))

    # The end of the crawl

    def close(self, is_finished: bool) -> list[str]:
        """Judge the held downloads again, queue the last writes, and return lines for the crawl's summary."""
        pages = [held for held in self._held if not held.case.target]
        redirects = [held for held in self._held if held.case.target]
        widespread = self._widespread_absences()
        for held in pages:
            self._judge_again(held, is_finished, widespread, ends_badly=False)
        urls_in_doubt = {url for held in pages if held.suspicion and not held.suspicion.absence for url in held.urls}
        for held in redirects:
            if held.case.target in self._failed_urls:
                self._take_out(held)
            else:
                self._judge_again(held, is_finished, widespread, ends_badly=held.case.target in urls_in_doubt)

        self._warnings += [*self._warnings_of_foreign_pages(pages), *self._warnings_of_absences(widespread)]
        for store, knowledge in self._knowledge.items():
            self._close_knowledge(store, knowledge)
        causes = Counter({cause: count for cause, count in self._causes.items() if count > 0})
        if causes:
            self._crawl.summary.count("suspect", causes.total())
        return [
            f"{count} to be asked for again, as {_in_ascii(cause)}"
            for cause, count in causes.most_common(SUMMARY_LINES)
        ]

    def _widespread_absences(self) -> dict[AbsenceGroup, list[Held]]:
        """Return the groups of pages that are said in one way to be gone, and that are most of their callback's."""
        groups = defaultdict(list)
        for held in self._held:
            if held.suspicion is not None and held.suspicion.absence:
                groups[AbsenceGroup(held.store, held.callback, held.suspicion.absence)].append(held)
        return {name: group for name, group in groups.items() if self._is_widespread(name, group)}

    def _is_widespread(self, name: AbsenceGroup, group: Sequence[Held]) -> bool:
        # Once no more pages could be held, the group lacks some, and only the count of its cause has them all.
        count = self._causes[name.absence] if len(self._held) == MAX_HELD else len(group)
        # A spider's only page may well be gone. But if it is the start page, an outage shows on that alone.
        is_telling = count > 1 or group[0].cuts_off_pages
        return is_telling and 2 * count > self._crawl.page_counts[name.store, name.callback]

    def _judge_again(
        self, held: Held, is_finished: bool, widespread: dict[AbsenceGroup, list[Held]], ends_badly: bool
    ) -> None:
        """Judge a download by all that the crawl has shown, and store the change if there is one."""
        before = held.suspicion
        is_widespread = before is not None and AbsenceGroup(held.store, held.callback, before.absence) in widespread
        facts = self._latest_facts(held)._replace(ends_badly=ends_badly, is_exception=is_finished and not is_widespread)
        held.suspicion = now = judge(facts)
        if now == before:
            return
        if before is not None:
            self._causes[before.cause] -= 1
        held.store.amend(held.key, partial(_with_suspicion, suspicion=now))
        if now is None:
            held.store.forget(held.replaces)
        else:
            self._causes[now.cause] += 1

    def _latest_facts(self, held: Held) -> Facts:
        """Return the facts about a download, with those that depend on other pages as they are now."""
        case = held.case
        if case.stranger is None or case.result is None:
            return case.facts
        knowledge = self._knowledge[held.store]
        history = knowledge.histories[held.callback]
        has_gone_on = held.store.replayed > 0 or any(other.successes for other in knowledge.histories.values())
        return case.facts._replace(
            output=history.usual.rate(case.result),
            is_own=case.facts.is_own or knowledge.has_template_for(case.stranger.marks),
            is_acknowledgement=case.facts.is_acknowledgement or (case.may_be_acknowledgement and has_gone_on),
            texts_in_template=len(case.stranger.texts),
            urls_with_text=case.stranger.texts[case.text_id],
        )

    def _take_out(self, held: Held) -> None:
        """Delete a new redirect whose target has failed. Like an error, it isn't stored."""
        held.store.forget([held.key])
        if held.suspicion is not None:
            self._causes[held.suspicion.cause] -= 1

    def _close_knowledge(self, store: CrawlCache, knowledge: Knowledge) -> None:
        histories = {name: history.to_json() for name, history in knowledge.histories.items() if history.templates}
        store.remember(self._memo(), [histories, knowledge.staleness.failed])
        if urls := knowledge.staleness.close(store):
            self._warnings.append(
                f"{pluralize(len(urls), 'download')} failed below pages from the cache, such as {urls[0]}. Those may "
                "have handed out something stale, so the next crawl asks for them afresh."
            )

    def _warnings_of_foreign_pages(self, pages: Sequence[Held]) -> Iterator[str]:
        """Warn if several URLs have given the same foreign page, or one stands in a good page's place."""
        by_text = defaultdict(list)
        for held in pages:
            if held.suspicion is not None and held.suspicion.is_foreign:
                by_text[held.case.text_id].append(held)
        others = []
        for group in sorted(by_text.values(), key=len, reverse=True):
            if len({held.urls[-1] for held in group}) >= MANY:
                yield _warning(f"{len(group)} URLs gave the same page", self._crawl.shown(group[0].urls[-1]))
            else:
                others += [held for held in group if held.case.facts.has_good_copy]
        if others:
            subject = pluralize(len(others), "URL gave a page", "URLs gave pages")
            yield _warning(f"{subject} unlike the stored one", self._crawl.shown(others[0].urls[-1]))

    def _warnings_of_absences(self, widespread: dict[AbsenceGroup, list[Held]]) -> Iterator[str]:
        for name, group in widespread.items():
            yield (
                f"Most pages of {name.callback}() seem to be gone, such as {self._crawl.shown(group[0].urls[-1])} "
                f"({_in_ascii(name.absence)}). That looks like a block or an outage, so the good copies are kept, and "
                "the next crawl asks again."
            )

    def _warn(self) -> None:
        for warning in self._warnings[:MAX_WARNINGS]:
            logger.warning("%s", warning)


def _in_ascii(cause: str) -> str:
    """Make a cause safe for a terminal. It may name the target of a redirect, which the site has chosen."""
    return ascii(cause)[1:-1]


def _warning(what_happened: str, example_url: str) -> str:
    return (
        f"{what_happened}, such as {example_url}, and the spider found little on it. That looks like a block page, so "
        "the good copies are kept, and the next crawl asks again."
    )


def _facts_of_answer(outcome: Outcome, entry: Entry) -> Facts:
    """Return the facts that follow from a download's head, and from what the policy has of its page."""
    last_suspect = outcome.found.suspect if outcome.found else None
    last_suspicion = last_suspect.notes.suspicion if last_suspect else None
    return Facts(
        asks_to_wait=asks_to_wait(entry.head, entry.fetched),
        absence=f"it gives status {entry.head.status}" if entry.head.status in GONE_CODES else "",
        has_good_copy=_good_copy(outcome) is not None,
        last_absence=last_suspicion.absence if last_suspicion else "",
    )


def _with_looks_alone(facts: Facts, look: Look) -> Facts:
    """Add what can be said of a page that no callback has read."""
    is_worth_reading = look.entry.head.kind in (HTML, "json") and look.entry.size < MAX_AWAITED_BYTES
    if is_worth_reading and look.is_bare_block_page:
        return facts._replace(output=Output.NONE, has_block_sign=True)
    return facts


def _with_good_copy(facts: Facts, outcome: Outcome, look: Look, good: Look, item_strings: Sequence[str]) -> Facts:
    """Add the facts that follow from comparing a download with its good copy."""
    is_own = facts.is_own or is_made_from(look.marks, good.template)
    if good.entry.checksum == look.entry.checksum:
        shows_old_values = True
    elif is_own or look.is_long:
        # A callback that has raised may have been about to yield what it had read.
        still_read = outcome.traces if outcome.error is None else []
        shows_old_values = shows_phrases_read(good, look, still_read, item_strings)
    else:
        shows_old_values = shows_words_read(good, look)
    return facts._replace(
        is_own=is_own,
        was_better=_was_better(good.entry, outcome, facts.output),
        shows_old_values=shows_old_values,
        is_sign_usual=good.has_captcha_widget or good.says_it_is_blocked,
    )


def _with_block_sign(facts: Facts, look: Look, history: CallbackHistory) -> Facts:
    """Add whether a download has a sign of a block, and whether its callback's good pages have that too."""
    # An API may list errors beside its data, and a long article may have a captcha in its form for comments.
    is_short_page = look.entry.head.kind == HTML and not look.is_long
    if not (is_short_page or has_given_nothing(facts)):
        return facts
    if look.has_captcha_widget and not history.has_seen_widget:
        return facts._replace(has_block_sign=True)
    if look.says_it_is_blocked:
        return facts._replace(has_block_sign=True, is_sign_usual=facts.is_sign_usual or history.has_seen_phrase)
    return facts


def _good_copy(outcome: Outcome) -> Entry | None:
    """Return the page that a download would replace. One that is gone, or that was of no use, isn't worth keeping."""
    found = outcome.found
    if found is None or found.good is None or found.good.head.status in GONE_CODES:
        return None
    was_turned_down = outcome.decision is Decision.MISS and not found.is_superseded
    return None if was_turned_down else found.good


def _result_of(outcome: Outcome, samples: Sequence[Sample]) -> Result:
    items = [sample.fields for sample in samples]
    queries = {} if items else _findings(outcome.traces)
    return Result(items, queries, has_requests=outcome.request_count > 0, has_raised=outcome.error is not None)


def _findings(traces: Sequence[Trace]) -> dict[str, bool]:
    """Return for each query in some traces whether it has found anything."""
    return {" ".join(chain): share > 0 for chain, share in merge(traces).found().items()}


def _was_better(good: Entry, outcome: Outcome, output: Output) -> bool:
    """Return whether the spider has found something on a page's good copy that it misses on the download.

    Selectors show that best. A JSON page has none, so it goes by how its good copy was rated.
    """
    before, now = _findings(good.traces), _findings(outcome.traces)
    if before and now:
        return any(before.get(query) and not is_found for query, is_found in now.items())
    return not good.notes.was_thin and output is not Output.PARTIAL


def _learn(history: CallbackHistory, look: Look, result: Result) -> None:
    """Note a page on which a callback has succeeded."""
    history.usual.learn(result)
    is_sampled = history.successes < SAMPLED_PAGES or history.successes % SAMPLING_INTERVAL == 0
    history.successes += 1
    if not is_sampled:
        return
    history.has_seen_widget |= look.has_captcha_widget
    history.has_seen_phrase |= look.says_it_is_blocked
    if not any(is_made_from(look.marks, template) for template in history.templates):
        history.templates = [look.template, *history.templates][:MAX_TEMPLATES]


def _stranger_for(history: CallbackHistory, look: Look) -> Stranger:
    """Return the template of a foreign page, which is a new one unless the callback has failed on its like before."""
    for stranger in history.strangers:
        if is_made_from(look.marks, stranger.template):
            return stranger
    stranger = Stranger(look.template, look.marks)
    history.strangers = [stranger, *history.strangers][:MAX_TEMPLATES]
    return stranger


def _urls_of(request: Request) -> list[str]:
    """Return the URLs that have redirected to a request, and last its own."""
    return [*request.meta.get("redirect_urls", ()), request.url]


def _leads_to(entry: Entry) -> tuple[str, bool]:
    """Return what must be the same for a download to lead where a copy did. A 200 leads on by a meta refresh."""
    is_plain_page = entry.head.status < 300 and entry.notes.is_unsteered
    return place_of_target(entry), is_plain_page


def _with_suspicion(notes: Notes, suspicion: Suspicion | None) -> Notes:
    """Return a page's notes with a suspicion, or with none. A suspect stays whole, for a mended callback to try."""
    other_reason = "" if notes.never_trim == SUSPECT else notes.never_trim
    return notes._replace(suspicion=suspicion, never_trim=other_reason or (SUSPECT if suspicion else ""))
