"""What the driver asks of sessions, in the order of a request's life.

The driver hands in values, and gets values back. Between two calls it holds the request's `Member` and the page's
`Branch`, without looking inside.
"""

import re
import time
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Response

from ..model.head import Head
from ..model.http import REDIRECTS, SAFE_METHODS, is_for_media, is_for_robots, is_server_error, listed, redirect_target
from ..model.keys import Identity, may_hold_token
from ..model.notes import NO_JAR, InSession, Notes, Races, Step, StepKind, Use
from ..model.patterns import matches_any
from ..model.route import MAX_SET_UP, Role, Route
from ..runtime.context import Crawl
from ..runtime.lookup import Lookup, tokens_noted
from ..runtime.outcome import Found, Outcome, Source
from ..runtime.waiting import wait_while
from ..runtime.writer import CrawlCache
from ..store.entry import Entry
from ..tracking import causes
from . import steps
from .cookies import CookieValues, Jars, sent_with, session_name, set_by
from .finding import VISITED, Finder, use_of
from .linking import Branch, media_link, note_tokens, parentless_link
from .links import Link, page_id, short_hash
from .member import Member, Session
from .order import StepLists
from .queue import Queue, Reason, Wait, mark_as_having_waited
from .races import Referee, Runners, with_races
from .reopening import Need, Reopener, Send, SetUpPage
from .steps import Evidence
from .tokens import may_have_token

HAS_ROUTES_MEMO = "has pages with routes"
FAILING_MEMO = "pages in a session that gave a server error"
MAX_FAILING = 10_000
FAILING_SECONDS = 3600
MAX_USES = 8
MAX_COOKIE_NAMES = 40  # that a page notes
UNNAMED_COOKIES = "(and others)"  # stands for the rest, so that only "*" ignores them all

# Hits wait to see whether each of a session's first few new downloads is a step: for its answer, and for its callback.
MAX_AWAITED_DOWNLOADS = 16
ANSWER_PATIENCE_SECONDS = 10.0
CALLBACK_PATIENCE_SECONDS = 1.0

NUMBER = re.compile(r"\d+")


class Later(NamedTuple):
    """A request's page is stored, but its turn hasn't come."""

    wait: Wait


class Edits(NamedTuple):
    """What a request is to be sent with, for the server's eyes alone."""

    headers: Mapping[str, list[bytes]] = {}
    body: bytes | None = None


class Sessions:
    """The sessions of one crawl."""

    def __init__(self, crawl: Crawl, send: Send) -> None:
        self._crawl = crawl
        self.jars = Jars(crawl.crawler)
        self.queue = Queue(crawl)
        self._lists = StepLists(crawl.id, crawl.options.ignored_cookies)
        # One at a time, a crawl has an order of its own, on which the site's answers may depend. Offline there are no
        # answers but the stored ones.
        self._keeps_order = crawl.crawler.settings.getint("CONCURRENT_REQUESTS") == 1 and not crawl.options.offline
        self._finder = Finder(crawl, self._lists, self._keeps_order)
        self._referee = Referee(crawl, self.queue)
        self._reopener = Reopener(crawl, self.jars, send)
        self._sessions: dict[Hashable, Session] = {}
        # Until a crawl meets a step or a route, only the requests that show some sign of a session are followed.
        self.is_awake = False
        self._stores_with_routes: set[CrawlCache] = set()
        self._failing: dict[CrawlCache, dict[str, float]] = {}  # when each page last failed in its session
        self._changed_failing: set[CrawlCache] = set()
        self._start: Branch | None = None
        self._post_patterns: dict[str, None] = {}  # for the summary's advice
        self._first_new_step = ""  # the same

    async def open(self, store: CrawlCache) -> None:
        """Learn whether a policy has pages with routes."""
        if await store.recall(HAS_ROUTES_MEMO):
            self._stores_with_routes.add(store)
            self.is_awake = True

    def wake_up(self) -> None:
        """Follow every request from now on."""
        self.is_awake = True

    # 1. A request reaches the cache

    def concerns(self, request: Request, route: Route) -> bool:
        """Return False for a request that can take the short way: a GET with no sign of a session before or in it."""
        if self.is_awake or route.link or request.cookies or request.method not in SAFE_METHODS:
            return True
        if self._reopener.may_renew_tokens and may_have_token(request):
            return True
        return b"Cookie" in request.headers and bool(sent_with(request) or self.jars.own(request))

    def join(self, request: Request, route: Route, caller: Role | None, acts_in_browser: bool) -> Member:
        """Make a request a member of its session. `caller` is whose code awaits it, if it isn't scheduled."""
        session = self._session_of(request)
        link = Link(*route.link) if route.link else None
        is_linked_here = link is not None and link.session.startswith(self._crawl.id)
        turns_page = not route.is_filtered and bool(route.parent or caller)
        parent_number = link.ancestor if link and is_linked_here else 0
        sent_cookies = sent_with(request)
        member = Member(
            session=session,
            link=link,
            ancestor=self._reopener.new_ancestor(session.unsent, parent_number, turns_page),
            evidence=Evidence(
                method=request.method,
                may_change_state=steps.may_change_state(request, self._crawl.options.safe_posts),
                is_from_pipeline=caller is Role.PIPELINE,
                acts_in_browser=acts_in_browser,
            ),
            jar=self.jars.label(request),
            sent_cookies=sent_cookies,
            lacks_cookies=link is not None and (link.lacks_cookies or (link.has_cookies and not is_linked_here)),
            ancestor_steps=link.steps if link and link.session == session.id else 0,
            since=link.since if link else 0,
        )
        if member.evidence.may_change_state:
            session.undecided[member.number] = member
        return member

    def _session_of(self, request: Request) -> Session:
        name = session_name(request)
        if name not in self._sessions:
            self._sessions[name] = Session(f"{self._crawl.id}.{len(self._sessions)}")
        return self._sessions[name]

    async def find(self, member: Member, lookup: Lookup) -> Found | Later:
        """Return the page that a request may be served, or say that it is to be looked up again after a step."""
        route, session = lookup.route, member.session
        form_tokens = member.link.form_tokens if member.link else ()
        identity = lookup.identity(self.jars.own(lookup.request), form_tokens)
        member.evidence = member.evidence._replace(has_credentials=identity.has_credentials)
        copies = await self._finder.copies(member, lookup, identity)
        if copies.entries and route.is_scheduled and session.undecided:
            await self._wait_for_undecided(member)

        found, awaited = await self._finder.choose(member, lookup, identity, copies)
        if awaited is None or not self.may_wait(route):
            return found
        if route.is_scheduled:
            return self.later(member, awaited, has_other_page=found.good is not None and not found.is_superseded)
        if found.good is None and awaited not in session.overdue_steps:
            await self.queue.wait_in_place(lambda: awaited not in session.log.moments)
            session.overdue_steps.add(awaited)
            return await self.find(member, lookup)
        return found

    def may_wait(self, route: Route) -> bool:
        """Return whether a request may wait for a step."""
        return not (self._keeps_order or route.has_waited)

    def later(self, member: Member, step_id: str, has_other_page: bool) -> Later:
        """Return the word that a scheduled request is to wait for a step."""
        member.stop_deciding()
        steps_made = member.session.log.moments
        count = len(steps_made)
        reason = Reason.BETTER_PAGE if has_other_page else Reason.STEP
        return Later(Wait(step_id, reason, mark_as_having_waited, may_be_outdated=lambda: len(steps_made) > count))

    async def _wait_for_undecided(self, member: Member) -> None:
        """Wait until it is known of the requests ahead of a member whether they are steps.

        A hit would overtake a new `/store?n=2`, although with no cache it is sent after that and shows that store.
        """
        deadline = time.monotonic() + ANSWER_PATIENCE_SECONDS

        def is_any_ahead() -> bool:
            now = time.monotonic()
            ahead = [other for other in member.session.undecided.values() if other.number < member.number]
            for other in ahead:
                if other.callback_deadline is not None and now > other.callback_deadline:
                    self._make_step(other, self._step_for_effect(other), is_new=True)  # to be on the safe side
                    other.stop_deciding()
                elif now > deadline:
                    other.stop_deciding()
            return any(other.number in member.session.undecided for other in ahead)

        await wait_while(is_any_ahead)

    def advise(self, member: Member | None, stored: Notes) -> None:
        """Tell the summary what of a session may have kept a stored page from a request."""
        cookies = {*(stored.in_session.cookies if stored.in_session else ()), *(member.sent_cookies if member else ())}
        counted = sorted(name for name in cookies if self._finder.counts([name]))
        self._crawl.summary.advice.note_session(counted, list(self._post_patterns), self._first_new_step)

    # 2a. It is served

    def note_hit(self, member: Member, outcome: Outcome, live_cookies: Sequence[bytes]) -> None:
        """Take in a page from the cache: the step that it is, and that the server hasn't seen its request.

        After a 304 the server has seen it, and has given it the `live_cookies`.
        """
        entry, request = outcome.entry, outcome.request
        assert entry is not None and outcome.store is not None
        note = entry.notes.in_session
        member.sent_at = member.sent_at or member.session.log.tick()
        if not member.is_from_older_release:
            member.id = note.id if note else page_id(entry.key, entry.notes.tokens)
        given = set_by(entry.head.values("set-cookie"))

        # Which cookies a request has, and which page is first to set one, is chance. So a hit goes by its notes.
        if note is not None:
            member.session.habits.changes(member.sent_cookies, given)
            self._note_cookies(member, note.cookies)
            step = note.step
        elif entry.notes.uses and not member.is_from_older_release:  # it had nothing to do with any session
            step = None
        else:  # a script or an earlier release has stored it, with no such notes
            step = self._step_by_answer(member, request, entry.head, given)

        is_safe_now = step is not None and step.kind is StepKind.POST and not member.evidence.may_change_state
        if step is not None and is_safe_now:
            self.note_former_step(member, step.id)
        elif step is not None:
            self._make_step(member, step, request=request)
        member.stop_deciding()

        # A 304 may leave out a cookie that the whole page would have set. Then the jar gets the old one.
        has_old_cookie = not given.keys() <= set_by(live_cookies).keys()
        if outcome.source is not Source.REVALIDATED or has_old_cookie:
            has_cookie = member.jar != NO_JAR and self._finder.counts(list(given))
            self._reopener.note_hit(member.ancestor, request, outcome.store, entry, has_cookie)

    def note_former_step(self, member: Member, step_id: str) -> None:
        """Let the pages go on that wait for a request which was a step when they were stored."""
        member.session.log.add_harmless(step_id, member.sent_at)
        self.queue.wake(step_id)

    def _note_cookies(self, member: Member, names: Sequence[str]) -> None:
        member.cookies = list(names)
        sent_back = names if member.jar != NO_JAR else list(member.sent_cookies)
        member.has_cookies = self._finder.counts(sent_back)

    def _make_step(self, member: Member, step: Step, is_new: bool = False, request: Request | None = None) -> None:
        """Note that a member is a step. `is_new` says that the policy didn't have its page."""
        session = member.session
        member.step = step
        if steps.is_excused(step, self._crawl.options.ignored_cookies):
            return
        self.is_awake = member.ancestor.is_step = True
        member.ancestor.replay.is_unsafe_step = member.evidence.may_change_state
        member.ancestor.replay.is_login = step.kind is StepKind.LOGIN
        if not session.log.add(step, member.sent_at):
            return
        self._lists.note_step(session.id, session.log)
        session.since = max(session.since, member.since)
        session.has_login |= step.kind is not StepKind.EFFECT and steps.owns_pages_below(step)
        session.has_steps_of_today |= not member.is_from_older_release
        if step.kind is not StepKind.COOKIE:
            session.steps_sum += int(step.id, 16)
            session.steps_in_sum += 1
        if step.kind is StepKind.POST and request is not None and len(self._post_patterns) < MAX_SET_UP:
            self._post_patterns[_pattern_for(self._crawl.shown(request.url))] = None

        self.queue.wake(step.id)
        if is_new and request is not None and member.link is not None and not self._first_new_step:
            self._first_new_step = f"{request.method} {self._crawl.shown(request.url).partition('?')[0]}"
        if is_new:
            self.queue.wake_all_awaiting_steps()

    # 2b. It is downloaded

    async def prepare_download(self, member: Member, outcome: Outcome) -> None:
        """Note that a request is about to be sent, and open its session again if that was replayed."""
        request, session = outcome.request, member.session
        if outcome.is_fetched_in_place:  # the member is that of the hit whose page it fetches
            await self.reopen(member, request)
            return

        if outcome.found is None:  # it goes round the cache
            self._identify_uncached(member, outcome)
        member.sent_at = session.log.tick()
        is_new = outcome.found is not None and outcome.old is None
        if step := steps.step_of(member.id, self._evidence(member, request, list(member.sent_cookies))):
            self._make_step(member, step, is_new, request)
        member.stop_deciding()
        if is_new and member.step is None and outcome.route.is_scheduled:
            session.new_downloads += 1
            if session.new_downloads <= MAX_AWAITED_DOWNLOADS:
                session.undecided[member.number] = member

        member.is_on_trial = await self._is_known_to_fail(member, outcome)
        if not member.is_on_trial:
            await self.reopen(member, request)
            member.sent_cookies = sent_with(request)

    def _identify_uncached(self, member: Member, outcome: Outcome) -> None:
        identity = Identity(outcome.request, self._crawl.key_rules, variant=outcome.variant)
        cache = self._crawl.cache(None).cache
        secret = identity.digest + identity.tokens
        member.id = short_hash(cache.key(secret) if cache else secret, member.link and member.link.parent)
        member.evidence = member.evidence._replace(has_credentials=identity.has_credentials)

    async def _is_known_to_fail(self, member: Member, outcome: Outcome) -> bool:
        """Return whether a GET gave a server error last time. One broken link mustn't cost a login in every crawl.

        If it has recovered, its answer is thrown away, and it is sent once more in its session. A site may answer a
        dead session with an error too, so after a while the page gets its session again.
        """
        if outcome.store is None or member.evidence.may_change_state or not self.is_replayed(member):
            return False
        failed_at = (await self._failing_in(outcome.store)).get(member.id, 0)
        return outcome.store.now() - failed_at < FAILING_SECONDS and not outcome.route.must_reopen

    async def _failing_in(self, store: CrawlCache) -> dict[str, float]:
        if store not in self._failing:
            self._failing.setdefault(store, await store.recall(FAILING_MEMO) or {})
        return self._failing[store]

    def is_replayed(self, member: Member) -> bool:
        """Return whether a member's session has any page that the server hasn't seen in this crawl."""
        return self._reopener.has_unsent(member.ancestor)

    async def reopen(self, member: Member, request: Request) -> None:
        """Send again the replayed requests that a member needs if it is to be downloaded."""
        link = member.link
        need = Need(steps=member.is_known or link is not None, set_up=link is not None and link.is_parentless)
        await self._reopener.reopen(member.ancestor, request, need)

    def renewed(self, request: Request) -> Edits | None:
        """Return a request's headers and body with fresh tokens in the place of replayed ones, if it has any."""
        renewals = self._reopener.renewals
        if not renewals:
            return None
        headers = {}
        for name, values in request.headers.items():
            is_eligible = name.lower() == b"cookie" or any(may_hold_token(name.lower(), value) for value in values)
            fresh_values = [renewals.header(value) for value in values] if is_eligible else values
            if fresh_values != values:
                headers[name.decode("latin-1")] = fresh_values
        body = renewals.body(request)
        return Edits(headers, None if body == request.body else body)

    def concerns_answer(self, set_cookie: Sequence[bytes]) -> bool:
        """Return whether a response's Set-Cookie headers make its request a member of a session after all."""
        return bool(set_by(set_cookie))

    def note_cookies(self, member: Member | None, request: Request, set_cookie: Sequence[bytes]) -> None:
        """Note the cookies that the server has just given or confirmed, of whatever kind."""
        opens_session = member is None or member.step is not None or not member.sent_cookies
        self.jars.note_download(request, set_cookie, opens_session)

    def must_try_again(self, member: Member, response: Response) -> bool:
        """Return whether an answer is to be thrown away, since its request was tried without its session."""
        return member.is_on_trial and not is_server_error(response.status)

    async def note_answer(self, member: Member, outcome: Outcome, head: Head) -> None:
        """Take in the server's answer, which may show that the request was a step."""
        request, session, old = outcome.request, member.session, outcome.old
        if outcome.found is not None and not member.id:  # it has only just joined
            member.id = page_id(outcome.found.key, tokens_noted(outcome.store, outcome.found.identity))
            member.evidence = member.evidence._replace(has_credentials=outcome.found.identity.has_credentials)
        elif not member.id:
            self._identify_uncached(member, outcome)
        member.sent_at = member.sent_at or session.log.tick()
        member.answered_at = session.log.tick()
        await self._note_if_failing(member, outcome, head.status)

        is_early = member.number in session.undecided and member.ancestor.is_early
        member.evidence = member.evidence._replace(is_early=is_early and member.link is not None)
        step = self._step_by_answer(member, request, head, set_by(head.values("set-cookie")))
        if old is not None and not (outcome.found and outcome.found.is_superseded):
            step = _as_before(step, old)
        if step is not None and not member.ancestor.is_step:
            self._make_step(member, step, old is None, request)
        elif step is not None and member.step is not None and step.id == member.step.id:
            member.step = step
            session.log.refine(step)

        member.may_be_for_effect = is_early and member.step is None and self.is_in_session(member)
        if member.may_be_for_effect:
            member.callback_deadline = time.monotonic() + CALLBACK_PATIENCE_SECONDS
        else:
            member.stop_deciding()

    async def _note_if_failing(self, member: Member, outcome: Outcome, status: int) -> None:
        store = outcome.store
        is_failing = is_server_error(status)
        if store is None or not (is_failing or outcome.route.must_reopen):
            return
        failing = await self._failing_in(store)
        if not is_failing:
            failing.pop(member.id, None)
        elif not member.is_on_trial and len(failing) < MAX_FAILING:
            failing[member.id] = store.now()
        self._changed_failing.add(store)

    def _step_by_answer(self, member: Member, request: Request, head: Head, given: CookieValues) -> Step | None:
        sent = member.sent_cookies
        self._note_cookies(member, sorted({*sent, *given}))
        if member.jar == NO_JAR:  # what it is given is never sent back
            given = {}
        target = redirect_target(request.url, head)
        evidence = self._evidence(member, request, sorted({*sent, *given}))._replace(
            has_set_cookie=any(sent.get(name) != value for name, value in given.items()),
            changed_cookies=member.session.habits.changes(sent, given),
            is_redirect=head.status in REDIRECTS,
            leads_elsewhere=bool(target) and steps.leads_elsewhere(request.url, target),
            leads_back=target.encode(errors="replace") == request.headers.get("Referer"),
        )
        return steps.step_of(member.id, evidence)

    def _evidence(self, member: Member, request: Request, cookies: Sequence[str]) -> Evidence:
        return member.evidence._replace(
            has_password=steps.has_password(request),
            is_home_page=steps.is_home_page(request.url),
            is_after_login=member.session.has_login,
            cookies=_noted(sorted(cookies)),
        )

    def may_store(self, member: Member) -> bool:
        """Return False once reopening has failed: the session's downloads would be noted as having come after it."""
        return not (member.session.unsent.is_broken and (member.is_known or member.link))

    def describe(self, member: Member, head: Head, notes: Notes) -> Notes:
        """Return the notes of a download, with how it belongs to its session."""
        link, session = member.link, member.session
        is_step = member.step is not None and member.ancestor.is_step
        # A step may have reached the server before this page, if it was sent before this page was answered.
        moment = session.log.moments[member.step.id] if member.step and is_step else member.answered_at
        use = use_of(member, moment)
        if not (link or member.cookies or member.step or use.moment):
            return notes

        ignored = self._crawl.options.ignored_cookies
        is_below_step = link is not None and link.is_below_step
        in_session = InSession(
            id=member.id,
            parent=link.parent if link else "",
            jar=member.jar,
            was_known=member.is_known,
            cookies=_noted(member.cookies),
            ignored_cookies=_noted([name for name in member.cookies if matches_any(ignored, name)]),
            step=member.step,
            is_below_step=is_below_step,
            lacked_cookies=member.lacks_cookies,
            since=member.since,
        )
        is_personal = bool(member.sent_cookies) and (session.has_login or _says_it_is_personal(head))
        is_private = is_personal or is_below_step or (member.step is not None and steps.owns_pages_below(member.step))
        is_behind_login = link is not None and link.is_behind_login and bool(member.sent_cookies)
        return notes._replace(
            uses=[use],
            in_session=in_session,
            private=notes.private or is_private,
            never_trim=notes.never_trim or (causes.BEHIND_LOGIN if is_behind_login else ""),
        )

    # 3. Its callback makes requests

    def concerns_link(self, request: Request) -> bool:
        """Return False for a request whose making has nothing to do with sessions, unless its page is a member."""
        return self.is_awake or bool(request.body) or may_have_token(request)

    def branch_of(self, member: Member, outcome: Outcome) -> Branch:
        """Return a page as the start of links."""
        member.stop_deciding()
        link, step, entry = member.link or Link(""), member.step, outcome.entry
        if entry is not None and not member.id:  # it has only just joined
            member.id = page_id(entry.key, entry.notes.tokens)
        elif not member.id:  # it has failed before its lookup, and its errback is making requests
            self._identify_uncached(member, outcome)
        is_step = step is not None and member.ancestor.is_step
        is_cached_post = step is not None and entry is not None and member.evidence.may_change_state
        stored = outcome.old.notes.races if outcome.old else None
        branch = Branch(
            link=Link(
                parent=member.id,
                is_below_step=link.is_below_step or (step is not None and steps.owns_pages_below(step)),
                is_behind_login=link.is_behind_login or is_cached_post,
                last_step=step.id if step and is_step else link.last_step,
                since=member.since,
                session=member.session.id,
                steps=member.ancestor_steps + (1 if is_step else 0),
                ancestor=member.number,
                has_cookies=link.has_cookies or member.has_cookies,
                lacks_cookies=member.lacks_cookies,
            ),
            is_in_session=self.is_in_session(member),
            ancestor=member.ancestor,
            runners=Runners(stored or Races()),
            entry=entry,
            page=outcome.page,
            own_id=member.id,
        )
        if branch.is_in_session:
            self.is_awake = True
            self._reopener.remember(member.ancestor)
            self._crawl.scratch.put(VISITED + member.id.encode(), 1)
        return branch

    @staticmethod
    def is_in_session(member: Member) -> bool:
        """Return whether the pages below a member are replayed only along their links."""
        step = member.step
        is_step = step is not None and (member.ancestor.is_step or steps.owns_pages_below(step))
        return member.link is not None or member.has_cookies or is_step

    async def branch_of_start(self) -> Branch:
        """Return the spider's `start()` as the start of links."""
        if self._start is None:
            store = self._crawl.cache(None)
            stored = await store.recall(self._start_memo()) if store.cache else None
            self._start = Branch(Link(""), runners=Runners(Races(*stored) if stored else Races()))
        return self._start

    def _start_memo(self) -> str:
        return f"races of the start of {self._crawl.spider.name}"

    def link(self, branch: Branch | None, role: Role, request: Request, has_waited: bool) -> Link | None:
        """Return the link of a new request, or None if nothing before it is in a session.

        `has_waited` says that `start()` has let the crawl go on before it made the request.
        """
        if role is Role.DOWNLOADER or is_for_robots(request):
            return None
        if branch is None:
            return parentless_link(self._session_of(request), None, counts_start_pages=True)
        if role is Role.PIPELINE and is_for_media(request):
            return media_link(branch) if branch.is_in_session else None

        form_tokens = note_tokens(branch, request, self._reopener) if request.body or may_have_token(request) else ()
        link = branch.link if branch.is_in_session else None
        if link is not None and form_tokens:
            link = link._replace(form_tokens=form_tokens)
        if has_waited:
            link = parentless_link(self._session_of(request), link, counts_start_pages=False) or link
        if branch.ancestor is not None and role is not Role.PIPELINE:
            branch.ancestor.requests += 1
        return link

    def race(self, branch: Branch, request: Request, route: Route, has_lost: bool) -> Wait | None:
        """See a request on its way to the dupe filter, and return what it is to wait for first, if anything."""
        if branch.runners is None or not self._crawl.has_stock_filter:
            return None
        return self._referee.enter(branch.runners, request, route, has_lost)

    def hold(self, request: Request, wait: Wait) -> None:
        """Keep a link that `race` has told to wait from the scheduler."""
        self._referee.hold(request, wait)

    # 4. It ends

    def may_be_step(self, member: Member, outcome: Outcome) -> bool:
        """Return whether a download is a step, or will be one when it ends, since its callback had no use for it."""
        return member.step is not None or (self.is_in_session(member) and _is_for_effect(member, outcome))

    def finish(self, member: Member, branch: Branch | None, outcome: Outcome) -> Notes | None:
        """Take in what a callback has done. Return its page's notes if they are to be stored anew."""
        member.stop_deciding()
        entry, is_download = outcome.entry, outcome.source is Source.DOWNLOAD
        is_in_session = self.is_in_session(member)
        if is_download and is_in_session and member.step is None and _is_for_effect(member, outcome):
            self._make_step(member, self._step_for_effect(member), is_new=True, request=outcome.request)

        ancestor, set_up = member.ancestor, member.session.unsent.set_up
        self._reopener.end(ancestor, is_parent=branch is not None)
        has_led_on = outcome.is_final or outcome.request_count > 0
        is_parentless = member.link is not None and member.link.is_parentless
        if is_in_session and has_led_on and ancestor.is_set_up and not is_parentless and len(set_up) <= MAX_SET_UP:
            set_up.append(SetUpPage(ancestor, member.id, is_start=not outcome.route.parent))

        runners = branch.runners if branch else None
        if branch is not None:
            branch.entry = branch.page = None
        if entry is None or outcome.store is None:
            return None
        races = runners.result(is_complete=is_download) if runners else None
        if runners is not None:
            runners.store, runners.key = outcome.store, entry.key
        if is_download:
            return self._notes_at_end(member, entry, races)
        if runners is not None and races != entry.notes.races:
            return entry.notes._replace(races=races)
        return None

    @staticmethod
    def amend_races(store: CrawlCache, key: bytes, notes: Notes) -> None:
        """Store what `finish` has returned for a hit, which is only how its links have fared."""
        store.amend(key, partial(with_races, races=notes.races))

    @staticmethod
    def _step_for_effect(member: Member) -> Step:
        return Step(member.id, StepKind.EFFECT, _noted(member.cookies))

    def _notes_at_end(self, member: Member, entry: Entry, races: Races | None) -> Notes:
        notes = with_races(entry.notes, races)
        if notes.in_session is not None and notes.in_session.step != member.step:
            return self.describe(member, entry.head, notes)  # its callback has shown that it is a step
        return notes

    def note_stored(self, store: CrawlCache, notes: Notes) -> None:
        """Note that a download is about to be saved, so that the policy gets what is needed to find it again."""
        self._lists.keep_up(store)
        if notes.in_session is not None and store not in self._stores_with_routes:
            self._stores_with_routes.add(store)
            store.remember(HAS_ROUTES_MEMO, True)

    # 5. The crawl ends

    def stop(self) -> None:
        """Give the scheduler the requests that are still held back."""
        self.queue.stop()

    def close(self) -> None:
        """Queue the last writes."""
        for session in self._sessions.values():
            for served in session.served:
                # A new step came after this hit. Next time it will be a hit too, and may well come first.
                if served.comparison.has_strayed():
                    self._lists.keep_up(served.store)
                    served.store.amend(served.key, partial(_with_use, use=served.use))
        self._lists.close()
        for store in self._changed_failing:
            store.remember(FAILING_MEMO, self._failing[store])
        runners = self._start.runners if self._start else None
        if runners is not None and (races := runners.result(is_complete=True) or Races()) != runners.before:
            self._crawl.cache(None).remember(self._start_memo(), races)


def _as_before(step: Step | None, old: Entry) -> Step | None:
    """Return the step of a page that is downloaded again, so that chance doesn't make it another.

    Which page is first to be given a cookie differs from night to night, and only a callback shows that a page is
    fetched for its effect.
    """
    note = old.notes.in_session
    if note is None:
        return step
    if note.step is not None and note.step.kind is not StepKind.POST:
        return step if step and step.kind is note.step.kind else note.step
    if step is not None and step.kind is StepKind.COOKIE:
        has_set_them_before = set(step.cookies) <= set(set_by(old.head.values("set-cookie")))
        return None if has_set_them_before else step
    return step


def _is_for_effect(member: Member, outcome: Outcome) -> bool:
    """Return whether a GET was made only to change the session, as one that chooses a store is.

    Its callback has yielded nothing. Either it hasn't even looked at the page, or the page is one of those with which
    the crawl begins. Further down, a page that yields nothing is far more likely to be an empty listing.
    """
    has_output = outcome.item_count or outcome.request_count or outcome.error
    if has_output or outcome.old is not None or not outcome.was_called or member.evidence.method != "GET":
        return False
    if outcome.page is not None and not any(outcome.traces):
        return True
    return member.may_be_for_effect


def _says_it_is_personal(head: Head) -> bool:
    """Return whether a response says that it may be another for other cookies."""
    varies_by_cookie = not {"cookie", "*"}.isdisjoint(listed(head, "vary"))
    return varies_by_cookie or not {"private", "no-store"}.isdisjoint(listed(head, "cache-control"))


def _noted(names: Sequence[str]) -> list[str]:
    """Return the names of some cookies as a page notes them. A site may set one for each page that it shows."""
    if len(names) <= MAX_COOKIE_NAMES:
        return list(names)
    return [*names[:MAX_COOKIE_NAMES], UNNAMED_COOKIES]


def _pattern_for(url: str) -> str:
    """Return a pattern for BCACHE_SAFE_POSTS that fits a URL, with any query and any numbers in its path."""
    scheme_and_host, _, path = url.partition("?")[0].replace("://", ":", 1).partition("/")
    return f"{scheme_and_host.replace(':', '://', 1)}/{NUMBER.sub('*', path)}*".replace("**", "*")


def _with_use(notes: Notes, use: Use) -> Notes:
    """Return a page's notes with one more session in which it was right. That of its download always stays."""
    first, later = notes.uses[:1], notes.uses[1:]
    return notes._replace(uses=[*first, *later[-(MAX_USES - 2) :], use])
