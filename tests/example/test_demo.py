import re
import shutil
import subprocess
import sys

import pytest

from scrapy_bcache.browser import installed_browsers
from tests.example.project import PROJECT, environment
from tests.support.needs import need
from tests.support.peek import contents


@pytest.fixture
def project(tmp_path):
    """A copy, so that a test can edit it and see what is left in it."""
    litter = shutil.ignore_patterns("__pycache__", ".scrapy")
    return shutil.copytree(PROJECT, tmp_path / "project", ignore=litter)


def demo(project, *arguments, **variables):
    command = [sys.executable, project / "demo.py", *arguments]
    env = environment(PYTHONDONTWRITEBYTECODE="", **variables)
    return subprocess.run(command, cwd=project, env=env, capture_output=True, encoding="utf-8", timeout=300)


def shrunk(output):
    sizes = re.findall(r"(\w+): (\d+) bytes before (\d+) after", output.replace(",", ""))
    return [spider for spider, before, after in sizes if 0 < int(after) < int(before)]


def replayed(output):
    return {spider: int(count) for spider, count in re.findall(r"(\w+): (\d+) items, equal", output)}


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def test_demo_replays_all_the_spiders(project):
    need(installed_browsers(), "needs a browser and its driver")
    before = contents(project)
    done = demo(project)
    assert (done.returncode, contents(project)) == (0, before), done.stderr
    assert shrunk(done.stdout) == ["schools", "standings", "scores"]
    assert replayed(done.stdout) == {"schools": 6, "races": 9, "standings": 6, "scores": 3}
    assert '"score": "44-21"' in done.stdout  # only the page's script can have put it there
    assert "The items are equal." in done.stdout
    assert "founded  filled 6 -> 0" in done.stdout and re.search(r"`pytest`: \d+ failed", done.stdout)
    assert 'css(".town::text")\n       matched on 6 of 6 pages until' in done.stdout
    assert done.stdout.endswith('Try: dd[itemprop="addressLocality"]::text  (gives the old value on 6 of the 6)\n')


def test_demo_without_a_browser_runs_its_http_part_and_leaves_nothing(project, tmp_path):
    empty = tmp_path / "empty"
    empty.mkdir()
    before = contents(project)
    done = demo(project, "--spider", "standings", PATH=str(empty), TMPDIR=str(empty))
    assert (done.returncode, done.stderr) == (0, "")
    assert "No browser with its driver was found" in done.stdout
    assert shrunk(done.stdout) == ["standings"]
    assert replayed(done.stdout) == {"standings": 6}
    assert contents(project) == before
    assert list(empty.iterdir()) == []


def test_every_spider_passes_its_recording_with_no_browser(project, tmp_path):
    command = [sys.executable, "-m", "pytest", "-v"]
    done = subprocess.run(command, cwd=project, env=environment(PATH=str(tmp_path)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    spiders = {file.stem for file in (project / "league/spiders").glob("[a-z]*.py")}
    assert set(re.findall(r"tests/(\w+)/\S+::parse.* PASSED", done.stdout)) == spiders


def test_demo_fails_if_the_second_crawl_needs_the_site(project):
    edit(
        project / "league/spiders/schools.py",
        "self.parse_school)",
        'self.parse_school, meta={"dont_cache": True})',
    )
    done = demo(project, "--spider", "schools")
    assert done.returncode == 1
    assert "schools: 0 items, NOT equal" in done.stdout
    assert "the items differ" in done.stderr


def test_demo_does_not_call_two_empty_crawls_equal(project):
    edit(project / "www/index.html", 'class="schools"', "")
    done = demo(project, "--spider", "schools")
    assert done.returncode == 1
    assert "schools scraped nothing" in done.stderr
