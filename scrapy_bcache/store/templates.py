"""Compress each head against its site's *template*, which has what the site's heads have in common.

An API's answer of 1 kB may come with 20 headers that take as much again, and of which two or three ever differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..model.head import Head
from ..model.notes import Description, Notes
from .groups import group_name
from .models import EntryRow, term_name
from .packing import compress
from .store import Store

HEADS_BEFORE_TEMPLATE = 8  # a site with fewer pages wouldn't earn the template's own room back


@dataclass
class _Site:
    """What this process has seen of a site's heads of one kind."""

    samples: dict[str, Description] = field(default_factory=dict)  # by URL, until there is a template
    template: bytes = b""

    def learn(self, url: str, description: Description) -> None:
        is_typical = description.head.status == 200 and not description.notes.private
        if self.template or not is_typical:
            return
        self.samples.setdefault(url, description)
        samples = list(self.samples.values())
        if len(samples) >= HEADS_BEFORE_TEMPLATE:
            self.template = _common_part(samples).to_json()
            self.samples = {}


def with_head(store: Store, row: EntryRow, description: Description) -> EntryRow:
    """Return an entry's row with this head and these notes, compressed against its site's template if it has one."""
    group = group_name(store.id, urlsplit(row.url).netloc, "heads", description.head.kind)
    site = store.recent.of(group, _Site)
    site.learn(row.url, description)
    template = site.template
    packed = compress(description.to_json(), template)
    return row._replace(head=packed, template=term_name(template) or None, template_text=template)


def _common_part(descriptions: Sequence[Description]) -> Description:
    """Return a description with only the values that all of these have.

    That says nothing about any one page, so a template may outlast the pages that it was made from.
    """
    heads = [description.head for description in descriptions]
    shared_headers = set.intersection(*(set(map(tuple, head.headers)) for head in heads))
    headers = []
    for name, value in heads[-1].headers:
        is_shared = (name, value) in shared_headers and name.lower() != "set-cookie"
        headers.append((name, value if is_shared else ""))
    head = Head(**{**_equal_fields(heads), "headers": headers})
    notes = Notes(**_equal_fields([description.notes for description in descriptions]))
    return Description(head, notes)


def _equal_fields(values: Sequence[Head] | Sequence[Notes]) -> dict[str, Any]:
    fields = values[0]._asdict()
    return {name: value for name, value in fields.items() if all(getattr(one, name) == value for one in values)}
