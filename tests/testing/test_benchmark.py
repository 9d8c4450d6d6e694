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


@pytest.mark.parametrize(
    ("measure", "row"),
    [
        ("agreement", r"\| 1 \| 1 \| 0 \| 0 \| yes \|"),
        ("breaks", r"\| 2 \| 2 \| 2 \|"),
        ("refactorings", r"\| 1 \| 1 \| 1 \| 0 \|"),
    ],
)
def test_a_measure_gives_its_row(measure, row, monkeypatch, capsys):
    every_refactoring = edits.refactored_versions
    monkeypatch.setattr(edits, "refactored_versions", lambda source: [next(every_refactoring(source))])
    monkeypatch.setattr(edits, "SPIDERS", {"manual": SPIDER})
    monkeypatch.setattr(edits, "EDITS", {"manual": [('{"id"', '{"new": 1, "id"')]})
    monkeypatch.setattr(sys, "argv", ["edits", measure])
    edits.main()
    assert re.search(row, capsys.readouterr().out)
