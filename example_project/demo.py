"""Crawl the bundled site, compact the cache, crawl again with the site stopped, and catch a redesign."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from urllib.parse import urlsplit

from scrapy_bcache.browser import installed_browsers

PROJECT = Path(__file__).resolve().parent
SPIDERS = {
    "schools": "CSS selectors",
    "standings": "find() and materialize()",
    "scores": "a JavaScript page",
}
# What the redesign does to each school's page.
OLD_MARKUP, NEW_MARKUP = '<dd class="town">', '<dd class="css-1k9x2f" itemprop="addressLocality">'


@dataclass(frozen=True)
class Project:
    """Runs this project's commands, with the cache and the items in a scratch folder."""

    scratch: Path
    settings: dict[str, str]

    def scrapy(self, *arguments: str, exit_code: int = 0) -> str:
        settings = {"BCACHE_DIR": str(self.scratch / "cache"), **self.settings}
        options = [f"--set={name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-B", "-m", "scrapy", *arguments, *options]
        env = {**os.environ, "SCRAPY_SETTINGS_MODULE": "league.settings"}
        done = subprocess.run(command, cwd=PROJECT, env=env, stdout=subprocess.PIPE, text=True)
        if done.returncode != exit_code:
            sys.exit(f"The demo failed: `scrapy {arguments[0]}` ended with exit code {done.returncode}.")
        return done.stdout

    def crawl(self, spider: str) -> list[str]:
        """The spider's items as lines of JSON, sorted, since pages arrive in any order."""
        feed = self.scratch / "items.jsonl"
        feed.unlink(missing_ok=True)
        self.scrapy("crawl", spider, "-o", str(feed))
        return sorted(feed.read_text(encoding="utf-8").splitlines())


@contextmanager
def serving(pages: Path, port: int = 0) -> Iterator[str]:
    """Run the site, by default on a free port, and give its URL."""
    command = [sys.executable, str(PROJECT / "serve.py"), "--port", str(port), "--pages", str(pages)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            greeting = server.stdout.readline()
            if not greeting:
                sys.exit("The demo failed: the site didn't start. Run serve.py to see why.")
            yield greeting.split()[-1]
        finally:
            server.terminate()


def plan(spiders: list[str]) -> tuple[list[str], dict[str, str]]:
    """The spiders that can run on this machine, and the settings that they need here."""
    if browsers := installed_browsers():
        say(f"Selenium will use {browsers[0]}.")
        return spiders, {}
    say("No browser with its driver was found, so only the HTTP part runs:")
    say("scores is left out, and standings is fetched without Selenium.")
    say("For the rest, install Chromium and chromedriver, or Firefox and geckodriver.")
    return [spider for spider in spiders if spider != "scores"], {"BCACHE_RENDER": "False"}


def crawl_live(project: Project, spider: str) -> list[str]:
    items = project.crawl(spider)
    if not items:
        sys.exit(f"The demo failed: {spider} scraped nothing.")
    say(f"   {spider} ({SPIDERS[spider]}): {len(items)} items, such as\n     {items[0]}")
    return items


def compact(project: Project, spiders: list[str]) -> None:
    for done in json.loads(project.scrapy("bcache-compact", *spiders, "--json")):
        before, after = done["bytes_before"], done["bytes_after"]
        say(f"   {done['policy']}: {before:,} bytes before, {after:,} after ({1 - after / before:.0%} saved)")


def crawl_cached(project: Project, spider: str, expected: list[str]) -> bool:
    items = project.crawl(spider)
    say(f"   {spider}: {len(items)} items, {'equal to' if items == expected else 'NOT equal to'} the first")
    return items == expected


def catch_a_redesign(project: Project, pages: Path) -> None:
    say(f"\n4. Redesign the site: {OLD_MARKUP} becomes {NEW_MARKUP}")
    for page in (pages / "schools").iterdir():
        markup = page.read_text(encoding="utf-8")
        modified = page.stat().st_mtime + 60  # This server tells a change by the time alone.
        page.write_text(markup.replace(OLD_MARKUP, NEW_MARKUP), encoding="utf-8")
        os.utime(page, (modified, modified))
    with serving(pages, urlsplit(project.settings["LEAGUE_URL"]).port or 0):
        log = project.scratch / "refresh.log"
        project.scrapy("crawl", "schools", "--set=BCACHE_REFRESH=True", f"--logfile={log}")
    say("   A crawl with BCACHE_REFRESH warns:")
    say(indent(log.read_text(encoding="utf-8").partition("WARNING: ")[2].strip(), "     "))
    say("   `scrapy bcache health schools` finds the old values in the new pages:")
    say(indent(project.scrapy("bcache", "health", "schools", exit_code=1).strip(), "     "))


def run(spiders: list[str], settings: dict[str, str], scratch: Path) -> None:
    pages = shutil.copytree(PROJECT / "www", scratch / "www")
    with serving(pages) as url:
        project = Project(scratch, {**settings, "LEAGUE_URL": url})
        say(f"\n1. Crawl {url}")
        first = {spider: crawl_live(project, spider) for spider in spiders}
    say("\n2. Compact the cache down to what was read")
    compact(project, spiders)
    say("\n3. Crawl again, with the site stopped")
    verdicts = [crawl_cached(project, spider, items) for spider, items in first.items()]
    if not all(verdicts):
        sys.exit("\nThe demo failed: the items differ.")
    say("   The items are equal.")
    if "schools" in spiders:
        catch_a_redesign(project, pages)


def say(text: str) -> None:
    print(text, flush=True)


def chosen_spiders() -> list[str]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spider", choices=SPIDERS, help="run only this one")
    spider = parser.parse_args().spider
    return [spider] if spider else list(SPIDERS)


def main() -> None:
    spiders, settings = plan(chosen_spiders())
    if not spiders:
        sys.exit("There is nothing to run without a browser.")
    with TemporaryDirectory(prefix="bcache-demo-") as scratch:
        run(spiders, settings, Path(scratch))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
