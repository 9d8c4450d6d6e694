"""Each benchmark runs to its end, on a few made-up pages. The figures mean nothing at this size, so none is checked."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart, races, running, site, space, speed, targets
from scrapy_bcache.browser import installed_browsers
from tests.support.needs import need

ROOT = Path(__file__).parent.parent
TINY = [
    (races, "LARGE_PAGES", {"table-css": ("table", 1)}),
    (races, "SCRIPT_PAGES", 2),
    (speed, "BACKEND_PAGES", 2),
    (speed, "STARTS", 1),
    (speed, "SPIDERS", {"link-find": 1}),
    (space, "FEW", 2),
    (space, "MANY", 5),
    (space, "API_ANSWERS", 2),
    (space, "BUDGET_PAGES", 5),
    (space, "EDITS", 1),
    (space, "EDITED_PAGES", 2),
    (space, "THIN_READERS", ["positional-find"]),
    (space, "LOOPS", {"`following-sibling`": ("siblings", 5)}),
]
# These are rows of another measure, or differ from one only in their size.
VARIANTS = {"thin_field", "scale", "manual", "small", "news", "small_cookie", "news_cookie", "follow_all", "one_page"}
VARIANTS |= {"small_j2", "news_j2"}
MEASURES = [one for one in (*races.MEASURES, *speed.MEASURES, *space.MEASURES) if one.__name__ not in VARIANTS]
ROWS = [name for name in targets.ROWS if name not in VARIANTS]


def page(number):
    data = f'<script type="application/ld+json">{{"name": "Tea {number}", "offer": {{"price": {number}.5}}}}</script>'
    product = f'<div class="product"><h1 class="name">Tea {number}</h1><p class="price">{number}.50</p></div>'
    links = '<ul><li><a href="index.html">Home</a></li><li><a href="0.html">First</a></li></ul><p>Fine tea</p>'
    return f"<html><head><title>Tea {number}</title>{data}</head><body>{product}{links}</body></html>"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A folder SITES/SET/HOST with three pages."""
    folder = tmp_path_factory.mktemp("sites") / "shops" / "tea"
    folder.mkdir(parents=True)
    for number, name in enumerate(["0.html", "1.html", "index.html"]):
        (folder / name).write_text(page(number))
    return folder


@pytest.fixture(scope="module")
def bench(pages):
    """A bench whose processes are forks, of which the measures start over a hundred."""
    command = [sys.executable, "-m", "tests.support.forking"]
    with (
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as forks,
        running.open_bench(site.Sources(pages, pages.parent.parent, pages), count=2, rounds=1, by_cpu=True) as bench,
        pytest.MonkeyPatch.context() as patch,
    ):

        def run_python(arguments):
            print(json.dumps(arguments), file=forks.stdin, flush=True)
            code, output = json.loads(forks.stdout.readline())
            assert code == 0, arguments
            return running.Measured(seconds=1.0, cpu_seconds=1.0, peak_mb=1.0, output=output)

        patch.setattr(running, "run_python", run_python)
        yield bench


def python(*arguments):
    environment = {**os.environ, "SE_OFFLINE": "true", "SE_AVOID_STATS": "true"}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout


def with_constants(module, constants, *arguments):
    """Run a benchmark's `main` with other values for its constants."""
    return python("-c", f"import benchmarks.{module} as b; vars(b).update({constants!r}); b.main()", *arguments)


@pytest.mark.parametrize("measure", MEASURES, ids=lambda measure: measure.__name__)
def test_a_measure_gives_figures(measure, bench, monkeypatch):
    """A measure ends the run if a crawl's items differ, or if a replay downloads."""
    for module, name, value in TINY:
        monkeypatch.setattr(module, name, value)
    assert re.search(r"\d\.\d|\| \d", measure(bench, {}))


@pytest.mark.parametrize("name", ROWS)
def test_a_row_of_the_targets_gives_figures(name, bench):
    assert len(targets.measure_row(bench, name)) == len(targets.HEADINGS)


def test_a_row_runs_alone(pages):
    printed = python("-m", "benchmarks.targets", "news", "--pages", pages, "--count", 2, "--rounds", 1)
    assert re.search(r"^\| `news` \|.* \| 2 \|.* \| 0.45 \|$", printed, re.MULTILINE)


def test_the_command_prints_a_section_for_each_measure(pages):
    printed = python("-m", "benchmarks", pages, pages.parent.parent, "--only", "small_answers", "--count", 2)
    assert re.findall(r"^## (\w+)", printed, re.MULTILINE) == ["small_answers"]


def test_the_chart_has_a_bar_for_each_figure():
    figures = {f"{row}_{panel}": 1.5 for row in chart.ROWS for panel in chart.PANELS}
    assert chart.draw(figures).count(">1.5 ") == len(figures)


@pytest.mark.parametrize("name", ["repair", "json_repair"])
def test_suggestions_are_tried(name, pages):
    assert re.search(r"^every \w+ +[1-9]", python("-m", f"benchmarks.{name}", pages, "--fields", 4), re.MULTILINE)


def test_block_pages_are_tried(pages):
    printed = with_constants("blocks", {"NIGHTS": {"First crawl": [0, False]}}, pages.parent.parent)
    assert len(re.findall(r"\| \d of 1 \|", printed)) == 5


def test_a_new_field_is_timed(pages):
    from benchmarks.edited import STYLES

    constants = {"MANUAL": str(pages), "STYLES": {"css": STYLES["css"]}}
    assert '"ratio"' in with_constants("edited", constants, "--rounds", 1)


@pytest.fixture
def browser():
    browsers = installed_browsers()
    need(browsers, "install a browser and its driver")
    return browsers[0]


def test_the_pool_is_raced(browser):
    constants = {"ANSWER_SECONDS": 0, "BROWSERS": 1, "WARM_UP": 1}
    assert with_constants("pool", constants, "--browser", browser, "--pages", 2).count(" times") == 2


def test_automatic_rendering_is_raced(browser):
    printed = python("benchmarks/auto.py", "--browser", browser, "--pages", 4)
    assert printed.count(" 0 wrong") == 5
