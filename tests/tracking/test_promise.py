"""Compaction never changes an answer: messy pages, random programs, random rounds of trimming."""

import os
import random
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from scrapy_bcache import PageChanged, TrimmedPageMiss
from scrapy_bcache.store import traces as rows
from scrapy_bcache.store.models import Kind
from scrapy_bcache.tracking import ids, numbered
from scrapy_bcache.tracking.carry import Carrier
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.html import xpath
from scrapy_bcache.tracking.html.layout import Layout
from scrapy_bcache.tracking.html.selector import TrackedSelector
from scrapy_bcache.tracking.html.tag import TrackedTag
from scrapy_bcache.tracking.html.trim import CheckFailed, trim
from scrapy_bcache.tracking.page import Page
from scrapy_bcache.tracking.trace import merge
from tests.tracking.generate import Program, page, real_parsers

PAGES = int(os.environ.get("BCACHE_TEST_PAGES", 100))
URL = "http://example.test/"


def run(program, document, traces, whole=None):
    """The program's log and its trace, after both the page and the traces have been through storage."""
    layout = document.layout and Layout.decode(document.layout.encode())
    whole_page = partial(Document, URL, document.body, "utf-8")
    known = [rows.decode(*rows.encode(trace, Kind.READS, None), b"", whole_page) for trace in traces]
    tracked = Page(Document(URL, document.body, "utf-8", layout), known)
    tracked.on_miss = whole and (lambda miss: tracked.switch_to(Page(whole)))
    selector = TrackedSelector.on(tracked, ids.ROOT, "", xpath.NAMESPACES)
    log = program.run(selector, TrackedTag(tracked, ids.DOCUMENT))
    return log, tracked.drain()[-1][1]


def check_one_page(seed, tally):
    rng = random.Random(seed)
    html = page(rng)
    real = real_parsers(html)
    document = Document(URL, html.encode(), "utf-8")
    recorded = {}
    for program in [Program(rng) for _ in range(rng.randint(1, 4))]:
        log, recorded[program] = run(program, document, [])
        assert log == program.run(*real) == run(program, document, recorded.values())[0], seed
        tally["numbered"] += isinstance(recorded[program], numbered.NumberedTrace)
    for program, trace in recorded.items():  # as compaction finds them
        stored = rows.decode(*rows.encode(trace, Kind.READS, None), b"", partial(Document, URL, html.encode(), "utf-8"))
        recorded[program] = stored.with_ids()
    for _ in range(3):
        try:
            document = trim(document, merge(recorded.values()), fat=rng.random() < 0.5) or document
        except CheckFailed:
            tally["check failed"] += 1
        if document.layout is None:
            return
        tally["trimmed"] += 1
        for program in recorded:
            assert run(program, document, recorded.values())[0] == program.run(*real), seed
            without_values = [replace(t, reads={}) for t in recorded.values()]
            assert run(program, document, without_values)[0] == program.run(*real), seed
        for program in [Program(rng, rng.choice([None, *recorded])) for _ in range(15)]:
            try:
                log, trace = run(program, document, recorded.values())
            except TrimmedPageMiss:
                tally["missed"] += 1
                continue
            assert log == program.run(*real), seed
            tally["answered"] += 1
            if rng.random() < 0.2:
                recorded[program] = trace
        recorded = dict(rng.sample(list(recorded.items()), rng.randint(1, len(recorded))))


@pytest.mark.parametrize("batch", range(4))
def test_every_answer_is_the_whole_pages_or_a_miss_and_recorded_queries_never_miss(batch, monkeypatch):
    monkeypatch.setattr(numbered, "MAX_NAMED", [numbered.MAX_NAMED, 0, 2, 5][batch])
    tally = Counter()
    for seed in range(batch * PAGES, (batch + 1) * PAGES):
        check_one_page(seed, tally)
    assert tally["trimmed"] > PAGES
    assert tally["numbered"] > PAGES / 20 or batch == 0
    assert min(tally["answered"], tally["missed"]) > PAGES
    assert tally["check failed"] <= tally["trimmed"] / 50


def test_a_numbered_trace_gets_the_very_ids_that_it_would_have_been_recorded_with(monkeypatch):
    def trace_of(seed, max_named):
        monkeypatch.setattr(numbered, "MAX_NAMED", max_named)
        rng = random.Random(seed)
        document = Document(URL, page(rng).encode(), "utf-8")
        trace = run(Program(rng), document, [])[1].with_ids()
        answers = {query: repr(sorted(found.items())) for query, found in trace.answers.items()}
        return trace.whole is not None or (answers, {view: set(nodes) for view, nodes in trace.reads.items()})

    for seed in range(2 * PAGES):
        assert trace_of(seed, seed % 8) == trace_of(seed, 10**6), seed


def test_traces_carried_to_a_page_with_a_new_token_answer_as_if_made_on_it():
    for seed in range(PAGES):
        rng = random.Random(seed)
        html = page(rng)
        old, new = (html.replace("<p>first", f"<x-ad></x-ad><p data-t={n}>first") for n in (1, 2))
        program = Program(rng)
        old_document, document = (Document(URL, text.encode(), "utf-8") for text in (old, new))
        trace = run(program, old_document, [])[1]
        carried, expected = Carrier(document, trace).carry(trace), program.run(*real_parsers(new))
        try:
            trimmed = trim(document, carried, fat=False) or document
        except CheckFailed:
            continue
        assert run(program, trimmed, [carried])[0] == expected, seed


def test_a_page_switched_to_a_newer_copy_gives_that_copys_answers_or_fails_loudly():
    tally = Counter()
    for seed in range(2 * PAGES):
        rng = random.Random(seed)
        old = page(rng)
        new = old.replace("<p>first", rng.choice(["<div></div>", "<p>ad</p>", "<x-ad></x-ad>"]) + "<p>first")
        first = Program(rng)
        trace = run(first, Document(URL, old.encode(), "utf-8"), [])[1]
        try:
            trimmed = trim(Document(URL, old.encode(), "utf-8"), trace, fat=False)
        except CheckFailed:
            continue
        for edited in [Program(rng, first) for _ in range(3)] if trimmed else ():
            try:
                run(edited, trimmed, [trace])
                continue
            except TrimmedPageMiss:
                pass
            try:
                log, made = run(edited, trimmed, [trace], Document(URL, new.encode(), "utf-8"))
            except PageChanged:
                tally["changed"] += 1
                continue
            direct = run(edited, Document(URL, new.encode(), "utf-8"), [])[1]
            assert log == edited.run(*real_parsers(new)), seed
            assert (repr(made.answers), made.reads) == (repr(direct.answers), direct.reads), seed
            tally["moved" if made.answers.keys() & trace.answers.keys() else "held"] += 1
    assert min(tally["changed"], tally["moved"]) > PAGES / 20, tally
