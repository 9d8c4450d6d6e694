"""The benchmark of edits runs to its end, on a spider of one line. Its figures mean nothing at this size."""

import re
import sys

import pytest

from benchmarks import edits

SPIDER = """
import scrapy

class Spider(scrapy.Spider):
    name = "manual"
    start_urls = ["ORIGIN/product/1"]

    def parse(self, response):
        yield {"id": response.css("h1::text").get()}
"""
SMALL_SIZES = {
    "SPEED_TURNS": 1,
    "SPEED_CASES": [("api", 2)],
    "LOOP_TURNS": 1,
    "LOOP_CASES": [(3, 1, [])],
    "RECORDINGS": 2,
}


@pytest.mark.parametrize(
    ("measure", "row"),
    [
        ("agreement", r"\| 1 \| 1 \| 0 \| 0 \| yes \|"),
        ("speed", r"\| api \| diff \| \d+ items \|"),
        ("loop", r"\| 4 \| 2 \|  \| 3 items \|"),
        ("sizes", r"2 recordings: \d+ passed"),
        ("breaks", r"\| 2 \| 2 \| 2 \|"),
        ("refactorings", r"\| 1 \| 1 \| 1 \| 0 \|"),
    ],
)
def test_a_measure_gives_its_row(measure, row, monkeypatch, capsys, tmp_path, python):
    monkeypatch.setattr(sys, "executable", python)
    saved_page = tmp_path / "shops/tea/1.html"
    saved_page.parent.mkdir(parents=True)
    saved_page.write_text("<title>Tea</title><h1>Assam</h1><p>A strong tea.</p>")
    monkeypatch.setattr(edits.Pages, "files", [])
    for name, value in SMALL_SIZES.items():
        monkeypatch.setattr(edits, name, value)
    every_refactoring = edits.refactored_versions
    monkeypatch.setattr(edits, "refactored_versions", lambda source: [next(every_refactoring(source))])
    if measure not in ("speed", "sizes"):  # the others run every spider
        monkeypatch.setattr(edits, "SPIDERS", {"manual": SPIDER})
        monkeypatch.setattr(edits, "EDITS", {"manual": [('{"id"', '{"new": 1, "id"')]})
    sites = [] if measure == "refactorings" else [str(tmp_path)]  # With them, it would run a second spider.
    monkeypatch.setattr(sys, "argv", ["edits", measure, *sites])
    edits.main()
    assert re.search(row, capsys.readouterr().out)
