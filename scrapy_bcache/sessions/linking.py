"""Give the requests that a page makes their links."""

from dataclasses import dataclass, field

from scrapy import Request

from ..model.keys import TOKEN
from ..model.route import MAX_SET_UP
from ..store.entry import Entry
from ..tracking.page import Page
from ..tracking.trace import WholeReason
from .links import Link, short_hash
from .member import Session
from .races import Runners
from .reopening import Ancestor, Reopener
from .tokens import TokenSource, form_fields, header_tokens

HANDS_OUT_TOKENS = WholeReason("it hands out a token or a form")


@dataclass(eq=False)
class Branch:
    """A page, or the spider's `start()`, as the start of links. The driver holds it, and only `sessions/` looks in."""

    link: Link  # the one that its requests get, if it is in a session
    is_in_session: bool = False
    ancestor: Ancestor | None = None
    runners: Runners | None = None
    # What it hands out tokens from, until its callback ends.
    entry: Entry | None = None
    page: Page | None = None
    handed_out: dict[bytes, bool] = field(default_factory=dict)  # for words in its requests, whether they are in it
    own_id: str = ""
    awaited_sum: int = 0  # stands for the pages in a session that it has awaited, in whatever order

    def note_awaited(self, awaited: "Branch") -> None:
        """Have a page in a session count as a parent of what this branch's code does next.

        After `await download(login)`, the requests that a callback yields are that user's.
        """
        self.is_in_session = True
        self.awaited_sum += int(awaited.own_id, 16)
        self.link = awaited.link._replace(
            parent=short_hash(self.own_id, self.awaited_sum),
            is_below_step=self.link.is_below_step or awaited.link.is_below_step,
        )


def note_tokens(branch: Branch, request: Request, reopener: Reopener) -> tuple[str, ...]:
    """Note what a request has copied from the page that made it, and return the form's fields that hold such tokens.

    A download below that page will need a fresh copy of it, and will find the new token by comparing the two. So the
    page has to stay whole.
    """
    if branch.entry is None:
        return ()
    fields = [(name, value.encode("latin-1")) for name, value in form_fields(request)]
    words = header_tokens(request)
    candidates = [*words, *(value for _, value in fields if TOKEN.fullmatch(value))]
    if unknown := [word for word in candidates if word not in branch.handed_out]:
        source = TokenSource(branch.entry.head.headers, branch.entry.body)
        branch.handed_out.update({word: source.has(word) for word in unknown})

    tokens = [word for word in words if branch.handed_out[word]]
    for token in tokens:
        reopener.note_token(token, branch.ancestor)
    has_session_form = bool(fields) and branch.is_in_session
    if (tokens or has_session_form) and branch.page is not None and not branch.page.is_trimmed:
        branch.page.use_whole(HANDS_OUT_TOKENS)
    return tuple(name for name, value in fields if branch.handed_out.get(value))


def parentless_link(session: Session, own: Link | None, counts_start_pages: bool) -> Link | None:
    """Return the link of a request that no page has led to. It follows all its session's steps, and its first pages.

    That is a request on `spider_idle`, or one that `start()` makes after it has waited, perhaps for a login. For the
    latter the start pages don't count, since it is chance how many of those have been answered. Return None if nothing
    has happened in the session.
    """
    set_up = session.unsent.set_up if len(session.unsent.set_up) <= MAX_SET_UP else []
    first_pages = sorted(page.id for page in set_up if counts_start_pages or not page.is_start)
    if not (first_pages or session.steps_sum):
        return None
    link = own or Link("")
    return link._replace(
        parent=short_hash("parentless", link.parent, session.steps_sum, first_pages),
        is_below_step=link.is_below_step or bool(session.steps_sum),
        is_parentless=True,
        session=session.id,
        steps=session.steps_in_sum,
    )


def media_link(branch: Branch) -> Link:
    """Return the link to a media pipeline's file. The pipeline fetches it for whichever item has it first."""
    return branch.link._replace(parent=short_hash("media", branch.link.last_step))
