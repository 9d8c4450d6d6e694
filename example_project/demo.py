"""Crawl the bundled site, check an edit, record tests, compact the cache, crawl offline, and catch a redesign."""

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
    "races": "a JSON API",
    "standings": "find() and materialize()",
    "scores": "a JavaScript page",
}
# What the edit does to the spider of the schools.
OLD_CODE, NEW_CODE = '".founded::text"', '".foundde::text"'
# What the redesign does to each school's page.
OLD_MARKUP, NEW_MARKUP = '<dd class="town">', '<dd class="css-1k9x2f" itemprop="addressLocality">'


@dataclass(frozen=True)
class Project:
    """Runs commands in a copy of this project."""

    scratch: Path
    settings: dict[str, str]

    def run(self, *arguments: str, exit_code: int = 0) -> str:
        env = {**os.environ, "SCRAPY_SETTINGS_MODULE": "league.settings"}
        command = [sys.executable, "-B", "-m", *arguments]
        done = subprocess.run(command, cwd=self.scratch, env=env, stdout=subprocess.PIPE, text=True)
        if done.returncode != exit_code:
            sys.exit(f"The demo failed: `{' '.join(arguments[:2])}` ended with exit code {done.returncode}.")
        return done.stdout

    def scrapy(self, *arguments: str, exit_code: int = 0) -> str:
        options = [f"--set={name}={value}" for name, value in self.settings.items()]
        return self.run("scrapy", *arguments, *options, exit_code=exit_code)

    def crawl(self, spider: str) -> list[str]:
        """The spider's items as lines of JSON, sorted, since pages arrive in any order."""
        feed = self.scratch / f"{spider}.jsonl"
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
        saved = f"{1 - after / before:.0%} saved" if done["pages_trimmed"] else "no page trimmed"
        say(f"   {done['policy']}: {before:,} bytes before, {after:,} after ({saved})")


def crawl_cached(project: Project, spider: str, expected: list[str]) -> bool:
    items = project.crawl(spider)
    say(f"   {spider}: {len(items)} items, {'equal to' if items == expected else 'NOT equal to'} the first")
    return items == expected


def catch_an_edit(project: Project) -> None:
    say("\n3. Record the spider's tests: `scrapy bcache record schools tests/schools`")
    say(indent(project.scrapy("bcache", "record", "schools", "tests/schools").strip(), "     "))
    say("   `pytest`: " + project.run("pytest", "-q").splitlines()[-1])

    say(f"\n4. Mistype {OLD_CODE} as {NEW_CODE}")
    spider = project.scratch / "league/spiders/schools.py"
    source = spider.read_text(encoding="utf-8")
    spider.write_text(source.replace(OLD_CODE, NEW_CODE), encoding="utf-8")
    say("   `scrapy bcache diff schools`, here against the last feed, says what that does to the items:")
    say(indent(project.scrapy("bcache", "diff", "schools", "--against=schools.jsonl", exit_code=1).strip(), "     "))
    say("   `pytest`: " + project.run("pytest", "-q", exit_code=1).splitlines()[-1])
    spider.write_text(source, encoding="utf-8")


def catch_a_redesign(project: Project, pages: Path) -> None:
    say(f"\n6. Redesign the site: {OLD_MARKUP} becomes {NEW_MARKUP}")
    for page in (pages / "schools").iterdir():
        markup = page.read_text(encoding="utf-8")
        page.write_text(markup.replace(OLD_MARKUP, NEW_MARKUP), encoding="utf-8")
    with serving(pages, urlsplit(project.settings["LEAGUE_URL"]).port or 0):
        log = project.scratch / "refresh.log"
        project.scrapy("crawl", "schools", "--set=BCACHE_REFRESH=True", f"--logfile={log}")
    say("   A crawl with BCACHE_REFRESH warns:")
    say(indent(log.read_text(encoding="utf-8").partition("WARNING: ")[2].strip(), "     "))
    say("   `scrapy bcache health schools` finds the old values in the new pages:")
    say(indent(project.scrapy("bcache", "health", "schools", exit_code=1).strip(), "     "))


def run(spiders: list[str], settings: dict[str, str], scratch: Path) -> None:
    shutil.copytree(PROJECT, scratch, ignore=shutil.ignore_patterns(".scrapy", "tests"), dirs_exist_ok=True)
    pages = scratch / "www"
    with serving(pages) as url:
        project = Project(scratch, {**settings, "LEAGUE_URL": url})
        say(f"\n1. Crawl {url}")
        first = {spider: crawl_live(project, spider) for spider in spiders}
    say("\n2. Crawl again, with the site stopped")
    check_replays(project, first)
    if "schools" in spiders:
        catch_an_edit(project)
    say("\n5. Compact the cache down to what was read, and crawl once more")
    compact(project, spiders)
    check_replays(project, first)
    if "schools" in spiders:
        catch_a_redesign(project, pages)


def check_replays(project: Project, first: dict[str, list[str]]) -> None:
    verdicts = [crawl_cached(project, spider, items) for spider, items in first.items()]
    if not all(verdicts):
        sys.exit("\nThe demo failed: the items differ.")
    say("   The items are equal.")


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
