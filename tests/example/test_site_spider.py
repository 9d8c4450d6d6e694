import csv
import json
import re
import signal
import subprocess
import threading
import time

import pytest

from tests.example.project import PROJECT, environment
from tests.support.crawling import scrapy_command
from tests.support.site import Reply, Site


def page(title, *links, head="", body=""):
    anchors = "".join(f'<a href="{link}"></a>' for link in links)
    return f"<html><head><title>{title}</title>{head}</head><body>{body}{anchors}</body></html>"


@pytest.fixture
def start(policy):
    """Start `scrapy crawl site`, with no delay unless a test asks for it. A setting of None is left alone."""
    started = []

    def start(*arguments, **settings):
        settings = {
            "BCACHE_DIR": policy.parent,
            "BCACHE_POLICY": policy.name,
            "DOWNLOAD_DELAY": 0,
            **settings,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        command = scrapy_command("crawl", "site", *arguments, settings=given)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        started.append(subprocess.Popen(command, cwd=PROJECT, env=environment(), **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run(start, site, tmp_path):
    """Crawl `site` to the end. Gives the printed lines, without the origin, and the items."""

    def run(*arguments, **settings):
        feed = tmp_path / "items.jsonl"
        process = start("-a", f"url={site.url()}", "-O", feed, *arguments, **settings)
        output, log = process.communicate(timeout=120)
        assert process.returncode == 0 and "Traceback" not in log, log
        return output.replace(site.origin, "").splitlines(), items_in(feed)

    return run


@pytest.fixture
def other_site():
    other = Site()
    yield other
    other.close()


def items_in(feed):
    return [json.loads(line) for line in feed.read_text(encoding="utf-8").splitlines()]


def test_pages_are_printed_at_their_least_depth_and_exported(site, run):
    body = '<h1>Hi</h1><p>one<br>two <abbr title="Points for">PF</abbr></p><script>hidden()</script>'
    site["/"] = page("Home", "/a", "b#top", "/a", "mailto:club@example.org", body=body)
    site["/a"] = page("A", "/", "/a1")
    site["/b"] = page("B", "/a", "/b1")
    site["/a1"] = page("A1", "/b1", "/too-deep")
    site["/b1"] = page("B1")
    lines, items = run("-a", "depth=2")
    assert lines[:-1] == ["/  Home", "  /a  A", "  /b  B", "    /a1  A1", "    /b1  B1"]
    assert re.fullmatch(r"Finished in \d+:\d\d:\d\d: 5 pages seen, 0 skipped\.", lines[-1])
    assert site.take() == ["/", "/a", "/a1", "/b", "/b1", "/robots.txt"]
    assert items[0]["text"].split() == ["Hi", "one", "two", "PF"]
    assert items[0]["lines"] == ["Hi", "one", "two PF"]
    assert items[0]["links"] == [site.url("/a"), site.url("/b")]
    assert items[0]["abbreviations"] == {"PF": "Points for"}


def test_crawl_stays_on_its_site_and_carries_on_past_bad_pages(site, other_site, run):
    site["/"] = page("Home", other_site.url(), "/away", "/gone", "/error", "/cut", "/pdf", "/private", "/fine")
    site["/robots.txt"] = Reply("User-agent: *\nDisallow: /private", headers={"Content-Type": "text/plain"})
    site["/away"] = Reply(status=302, headers={"Location": other_site.url("/moved")})
    site["/error"] = Reply("sorry", 500)
    site["/cut"] = lambda seen: None
    site["/pdf"] = Reply(b"%PDF-1.4\0", headers={"Content-Type": "application/pdf"})
    site["/fine"] = page("Fine")
    lines, items = run()
    assert [item["title"] for item in items] == ["Home", "Fine"]
    skipped = dict(re.findall(r"^  (\S+)  \[skipped: (.+)\]$", "\n".join(lines), re.MULTILINE))
    assert skipped == {
        other_site.url("/moved"): "it is on another site",
        "/gone": "HTTP 404",
        "/error": "HTTP 500",
        "/cut": "the connection broke",
        "/pdf": "not HTML",
        "/private": "Forbidden by robots.txt",
    }
    assert lines[-1].endswith("2 pages seen, 6 skipped.")
    assert other_site.take() == []
    assert "/private" not in site.take()


def test_text_from_a_page_stays_text_in_a_terminal_and_a_spreadsheet(site, run, tmp_path):
    site["/"] = page("=1+1 \x9b2J\u202e\n é", "/not-at-depth-0", body="<p>@SUM(A1)</p>")
    lines, items = run("-a", "depth=0", "-O", tmp_path / "pages.csv")
    assert lines[:-1] == [r"/  =1+1 \x9b2J\u202e é"]
    assert items[0]["text"] == "@SUM(A1)"
    with open(tmp_path / "pages.csv", encoding="utf-8", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["title"][:5], row["text"], row["lines"]) == ("'=1+1", "'@SUM(A1)", "'@SUM(A1)")


def test_requests_are_a_second_apart(site, run):
    arrivals = []

    def answer(seen):
        arrivals.append(time.monotonic())
        return page("Page", "/1", "/2")

    site["/robots.txt"] = site["/"] = site["/1"] = site["/2"] = answer
    run(DOWNLOAD_DELAY=None)
    assert len(arrivals) == 4
    # Of the three waits, a busy machine can shorten only the first, by delivering the first request late.
    assert arrivals[-1] - arrivals[0] >= 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "say where to start"),
        (["-a", "url=docs/index.html"], 'url is "docs/index.html"; use a full http or https address'),
        (["-a", "url={url}", "-a", "depth=-1"], 'depth is "-1"; use a whole number'),
    ],
)
def test_bad_arguments_get_one_plain_line(site, start, arguments, complaint):
    process = start(*(argument.format(url=site.url()) for argument in arguments))
    output, log = process.communicate(timeout=120)
    assert (process.returncode, output, site.take()) == (2, "", [])
    [line] = log.splitlines()
    assert line.startswith(f"error: {complaint}")


def test_ctrl_c_sums_up_and_jobdir_resumes(site, start, tmp_path):
    paths = [f"/{number:02}" for number in range(30)]
    site["/"] = page("Home", *paths)
    for path in paths:
        site[path] = page(path)
    feed = tmp_path / "items.jsonl"
    arguments = ["-a", f"url={site.url()}", "-o", feed]

    first = start(*arguments, JOBDIR=tmp_path / "job", DOWNLOAD_DELAY=0.5)
    assert "Home" in first.stdout.readline()
    first.send_signal(signal.SIGINT)
    *_, summary, advice = first.stdout.read().splitlines()
    assert (first.wait(120), first.stderr.read()) == (0, "")
    seen = len(items_in(feed))
    assert seen < len(paths)
    assert re.fullmatch(rf"Stopped after \d+:\d\d:\d\d: {seen} pages? seen, 0 skipped\.", summary)
    assert advice == "Run the same command to carry on."

    output, _ = start(*arguments, JOBDIR=tmp_path / "job").communicate(timeout=120)
    assert f"{1 + len(paths) - seen} pages seen" in output
    assert sorted(item["url"] for item in items_in(feed)) == [site.url(path) for path in ["/", *paths]]
    assert site.take() == ["/", *paths, "/robots.txt"]


def test_second_ctrl_c_still_sums_up(site, start):
    asked, released = threading.Event(), threading.Event()

    def stall(seen):
        asked.set()
        released.wait(120)

    site["/"] = page("Home", "/stalls")
    site["/stalls"] = stall
    process = start("-a", f"url={site.url()}", LOG_LEVEL="INFO")
    assert "Home" in process.stdout.readline() and asked.wait(120)
    process.send_signal(signal.SIGINT)
    assert any("Received SIGINT" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    output, _ = process.communicate(timeout=120)
    released.set()
    assert re.search(r"Stopped after \d+:\d\d:\d\d: 1 page seen", output)


def test_refresh_of_a_trimmed_site_exports_only_what_changed(site, run, compact):
    def publish(token, price):
        script = f"<script>token = '{token}'</script>"
        site["/"] = page("Home", "/a", "/b", head=script, body=script)
        site["/a"] = page("A", head=script, body=f"{script}<p>{price}</p>")
        site["/b"] = page("B", head=script, body=script)

    publish("first", price=10)
    run()
    assert compact().pages_trimmed >= 3
    publish("second", price=12)
    lines, items = run(BCACHE_REFRESH=True, BCACHE_ONLY_CHANGED=True)
    assert [(item["title"], item["lines"]) for item in items] == [("A", ["12"])]
    assert lines[:-1] == ["/  Home", "  /a  A", "  /b  B"]
