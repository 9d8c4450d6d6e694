"""Crawl the bundled site, compact the cache, and crawl again with the site stopped."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_bcache.browser import installed_browsers

PROJECT = Path(__file__).resolve().parent
SPIDERS = {
    "schools": "CSS selectors",
    "standings": "find() and materialize()",
    "scores": "a JavaScript page",
}


@dataclass(frozen=True)
class Project:
    """Runs this project's commands, with the cache and the items in a scratch folder."""

    scratch: Path
    settings: dict[str, str]

    def scrapy(self, *arguments: str) -> str:
        settings = {"BCACHE_DIR": str(self.scratch / "cache"), **self.settings}
        options = [f"--set={name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-B", "-m", "scrapy", *arguments, *options]
        env = {**os.environ, "SCRAPY_SETTINGS_MODULE": "league.settings"}
        done = subprocess.run(command, cwd=PROJECT, env=env, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"The demo failed: `scrapy {arguments[0]}` ended with exit code {done.returncode}.")
        return done.stdout

    def crawl(self, spider: str) -> list[str]:
        """The spider's items as lines of JSON, sorted, since pages arrive in any order."""
        feed = self.scratch / "items.jsonl"
        feed.unlink(missing_ok=True)
        self.scrapy("crawl", spider, "-o", str(feed))
        return sorted(feed.read_text(encoding="utf-8").splitlines())


@contextmanager
def serving() -> Iterator[str]:
    """Run the site on a free port, and give its URL."""
    command = [sys.executable, str(PROJECT / "serve.py"), "--port", "0"]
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


def run(spiders: list[str], settings: dict[str, str], scratch: Path) -> bool:
    with serving() as url:
        project = Project(scratch, {**settings, "LEAGUE_URL": url})
        say(f"\n1. Crawl {url}")
        first = {spider: crawl_live(project, spider) for spider in spiders}
    say("\n2. Compact the cache down to what was read")
    compact(project, spiders)
    say("\n3. Crawl again, with the site stopped")
    verdicts = [crawl_cached(project, spider, items) for spider, items in first.items()]
    return all(verdicts)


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
        if not run(spiders, settings, Path(scratch)):
            sys.exit("\nThe demo failed: the items differ.")
    say("\nThe items are equal.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
