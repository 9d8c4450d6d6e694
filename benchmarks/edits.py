"""How well `diff` and recordings see edits to spiders: `python -m benchmarks.edits MEASURE [SITES]`.

The pages are Debian's postgresql-doc-15, a made-up shop's JSON API, and SITES/SET/HOST/*.html, all served on loopback.
"""

import argparse
import ast
import json
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from parsel import css2xpath

from benchmarks import site
from benchmarks.running import COMMON, STOPWATCH, table

MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")
API_PAGES = 40
SPEED_TURNS = 3
SPEED_CASES = [("manual", 0), ("api", 400), ("api", 4000)]  # a spider, and how many pages the API has
LOOP_TURNS = 5
LOOP_CASES = [  # how many products the shop has, how many other spiders the project has, and the options of `diff`
    (69, 0, []),
    (69, 5000, []),
    (10_000, 0, ["--limit", "200"]),
    (10_000, 0, ["--url", "*/product/77*"]),
]
RECORDINGS = 200
WORDS = ["oak", "Pine", "café", "steel", "blue", "large", "set of 2", "R&D", "lamp", "desk", "50%", "chair"]

SPIDERS = {
    "manual": r"""
import re
import scrapy

class Spider(scrapy.Spider):
    name = "manual"
    start_urls = ["ORIGIN/manual/index.html"]

    def parse(self, response):
        yield from response.follow_all(css="dl.toc > dt > span > a", callback=self.parse_page)

    def parse_page(self, response):
        title = response.css("title::text").get().replace("\xa0", " ")
        number = re.match(r"(\d+)\.", title)
        item = {
            "id": response.url.rsplit("/", 1)[1].removesuffix(".html"),
            "title": title,
            "chapter": int(number[1]) if number else None,
            "up": response.css(".navheader a[accesskey=u]::attr(title)").get(),
            "lead": " ".join(response.xpath("string((//p)[1])").get().split())[:80],
            "examples": len(response.css("pre.programlisting")),
            "sections": [text.strip() for text in response.css("h3.title::text").getall()],
        }
        if purpose := response.css(".refnamediv p::text").get():
            item["purpose"] = purpose.partition("—")[2].strip().capitalize()
        if response.css("div.caution"):
            item["caution"] = response.css("div.caution p::text").get().strip().lower()
        yield item
        if "Index" not in title:
            yield from response.follow_all(css=".toc dt a", callback=self.parse_page)
""",
    "api": r"""
import scrapy

class Spider(scrapy.Spider):
    name = "api"
    start_urls = ["ORIGIN/api/0"]

    def parse(self, response):
        answer = response.json()
        for product in answer["products"]:
            if product["rating"]["count"] < 5:
                continue
            item = {
                "id": product["sku"].upper(),
                "name": product["name"].replace("&", "and").title(),
                "price": round(product["price"]["amount"] / 100, 2),
                "stock": "yes" if product["in_stock"] else None,
                "image": product["image"].rsplit("/", 1)[1],
            }
            if product["rating"]["average"] > 4.9:
                item["badge"] = "top"
            if product["price"]["amount"] < 300:
                item["bargain"] = product["description"].split()[0].lower()
            yield item
        if answer["page"] == 0:
            yield from (response.follow(f"/api/{page}") for page in range(1, PAGES - 3))
        elif PAGES - 5 < answer["page"] < PAGES - 1:
            yield response.follow(answer["next"])
""".replace("PAGES", str(API_PAGES)),
    "sites": r"""
import scrapy

class Spider(scrapy.Spider):
    name = "sites"

    async def start(self):
        for url in open(self.urls).read().split():
            yield scrapy.Request(url)

    def parse(self, response):
        image = response.css("meta[property='og:image']::attr(content)").get()
        item = {
            "title": response.css("title::text").get("").split("|")[0].strip(),
            "heading": " ".join(response.css("h1 ::text").getall()).strip(),
            "summary": response.css("meta[name=description]::attr(content)").get("").replace("\n", " "),
            "image": image.partition("?")[0] if image else None,
            "language": response.css("html::attr(lang)").get("").lower()[:2],
            "parts": [text.strip().rstrip(":") for text in response.css("h2::text").getall()[:5]],
        }
        if author := response.css("meta[name=author]::attr(content)").get():
            item["author"] = author.strip().title()
        yield item
""",
}
SHOP = r"""
import scrapy

class Spider(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/listing/PRODUCTS"]

    def parse(self, response):
        yield from response.follow_all(css="li a", callback=self.parse_product)

    def parse_product(self, response):
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get().strip()}
"""
EDITS = {
    "manual": [
        ("import re\n", "import re  # for the chapter\n"),
        ("pre.programlisting", "pre.programlistng"),
        ("[:80]", "[:60]"),
        ('"title": title,', '"title": title, "synopsis": bool(response.css("pre.synopsis")),'),
        ('"up":', '"parent":'),
        (".strip().capitalize()", ".strip()"),
        ("int(number[1]) if number else None", "int(number[1])"),
        ("        yield item", '        if item["examples"]:\n            yield item'),
        ('"Index" not in title', '"SQL Commands" not in title'),
        ("        yield item", '        yield item\n        yield {"id": item["id"] + "#", "title": title}'),
    ],
    "api": [
        ("answer = response.json()", "answer = dict(response.json())"),
        ("/ 100, 2", "/ 100, 1"),
        ("< 5:", "< 50:"),
        ("< 5:", "< 0:"),
        ('"stock":', '"votes": product["rating"]["count"], "stock":'),
        ('"yes" if product["in_stock"] else None', 'product["in_stock"]'),
        (".title()", ""),
        ("> 4.9", "> 4.5"),
        ('product["description"]', 'product["descripton"]'),
        ('response.follow(answer["next"])', "None"),
    ],
}


class Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    files: list[Path] = []

    def do_GET(self) -> None:
        _, kind, name = self.path.split("/")
        if kind == "api":
            body = site.api_answer(WORDS, int(name))
        elif kind == "listing":
            body = "".join(f'<li><a href="/product/{number}">More</a>' for number in range(int(name))).encode()
        elif kind == "product":
            body = f'<h1>Product {name}</h1><p class="price"> {name}.99 </p>{"<p>Some text." * 500}'.encode()
        else:
            body = (MANUAL / name if kind == "manual" else self.files[int(name)]).read_bytes()
        self.send_response(200)
        self.send_header("Content-Type", "application/json" if kind == "api" else "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: object) -> None:
        pass


@dataclass
class Project:
    """A Scrapy project in a git repository, with one spider."""

    folder: Path
    origin: str
    name: str
    source: str = ""  # if it is none of SPIDERS

    def __post_init__(self) -> None:
        (self.folder / "spiders").mkdir(parents=True)
        settings = {**COMMON, "SPIDER_MODULES": ["spiders"], "ADDONS": {"scrapy_bcache.Addon": 100}}
        (self.folder / "settings.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
        (self.folder / "scrapy.cfg").write_text("[settings]\ndefault = settings\n")
        (self.folder / ".gitignore").write_text(".scrapy\n")
        (self.folder / "spiders/__init__.py").touch()
        self.write(self.source or SPIDERS[self.name])
        self.commit()

    def commit(self) -> None:
        for git in ["init"], ["add", "."], ["-c", "user.name=b", "-c", "user.email=b@b.test", "commit", "-m", "First"]:
            subprocess.run(["git", *git], cwd=self.folder, check=True, capture_output=True)

    def write(self, source: str) -> None:
        (self.folder / "spiders/spider.py").write_text(source.replace("ORIGIN", self.origin), encoding="utf-8")

    def run(self, module: str, *arguments: object) -> tuple[int, str, list[float]]:
        """Return a command's exit code, its output, and its seconds, CPU seconds and peak megabytes."""
        command = [sys.executable, "-S", "-c", STOPWATCH, sys.executable, "-B", "-m", module, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        output, _, usage = done.stdout.rstrip().rpartition("\n")
        return done.returncode, output, [*map(float, usage.split())]

    def uncached(self) -> dict[str, dict]:
        self.run("scrapy", "crawl", self.name, "-O", "items.jsonl", "-s", "BCACHE_ENABLED=0")
        return {item["id"]: item for item in map(json.loads, (self.folder / "items.jsonl").read_text().splitlines())}

    def list_pages(self, numbers: range) -> list[str]:
        """Give the spider of the sites its URLs, and return its arguments."""
        (self.folder / f"{numbers[0]}.txt").write_text("\n".join(f"{self.origin}/sites/{n}" for n in numbers))
        return ["-a", f"urls={numbers[0]}.txt"]

    def record(self, folder: str, *arguments: str) -> dict:
        return json.loads(self.run("scrapy", "bcache", "record", self.name, folder, "--json", *arguments)[1])


def agreement(work: Path, origin: str) -> None:
    """Does `diff` count the same changed, new and gone items, field by field, as two crawls with no cache?"""
    rows = []
    for name, edits in EDITS.items():
        project = Project(work / name, origin, name)
        project.run("scrapy", "crawl", name)
        before = project.uncached()
        for old, new in edits:
            assert old in SPIDERS[name]
            project.write(SPIDERS[name].replace(old, new))
            found, after = json.loads(project.run("scrapy", "bcache", "diff", name, "--json")[1]), project.uncached()
            pairs = [(before[key], after[key]) for key in before.keys() & after.keys() if before[key] != after[key]]
            fields = Counter(field for a, b in pairs for field in a | b if a.get(field, ...) != b.get(field, ...))
            truth = [len(after), len(pairs), len(after.keys() - before.keys()), len(before.keys() - after.keys())]
            said = [found[count] for count in ("items", "changed", "new", "gone")]
            agrees = said == truth and {key: field["changed"] for key, field in found["fields"].items()} == fields
            rows.append([name, f"`{new.split(chr(10))[0].strip()[:40]}`", *said, "yes" if agrees else f"NO: {truth}"])
    print(table(["Spider", "Edit", "Items", "Changed", "New", "Gone", "Agrees"], rows))


def speed(work: Path, origin: str) -> None:
    """The time and the peak memory of `diff` beside one replay, and the speed of `select`. Medians of three turns."""
    rows = []
    for name, pages in SPEED_CASES:
        project = Project(work / f"{name}{pages}", origin, name)
        project.write(source := SPIDERS[name].replace(f"{API_PAGES} - ", f"{pages} - "))
        subprocess.run(
            ["git", "-c", "user.name=b", "-c", "user.email=b@b.test", "commit", "-qam", "Longer", "--allow-empty"],
            cwd=project.folder,
            check=True,
        )
        project.run("scrapy", "crawl", name)
        project.write(source.replace(*EDITS[name][1]))
        commands = {"replay": ["crawl", name], "diff": ["bcache", "diff", name]}
        if name == "manual":
            select = ["bcache", "select", name, "h2.title::text"]
            commands |= {"select": select, "select on one page": [*select, "--url", f"{origin}/manual/index.html"]}
        turns = [
            {label: project.run("scrapy", *words) for label, words in commands.items()} for _ in range(SPEED_TURNS)
        ]
        for label in commands:
            usage = (median(turn[label][2][column] for turn in turns) for column in range(3))
            rows.append([name, label, turns[0][label][1].partition(":")[0], *usage])
    print(table(["Spider", "Command", "Of", "Seconds", "CPU seconds", "Peak MB"], rows))


def loop(work: Path, origin: str) -> None:
    """The seconds from an edit to the answer of `diff`, beside one replay. Medians of five turns."""
    rows = []
    for products, other_spiders, options in LOOP_CASES:
        source = SHOP.replace("PRODUCTS", str(products))
        project = Project(work / str(len(rows)), origin, "shop", source)
        project.run("scrapy", "crawl", "shop")
        replay = project.run("scrapy", "crawl", "shop")[2][0]
        if other_spiders:
            for number in range(other_spiders):
                (project.folder / f"spiders/s{number}.py").write_text(source.replace('"shop"', f'"s{number}"'))
            project.commit()
        project.write(source.replace(".strip()", ""))
        turns = [project.run("scrapy", "bcache", "diff", "shop", *options) for _ in range(LOOP_TURNS)]
        seconds, cpu_seconds = (median(usage[column] for _, _, usage in turns) for column in range(2))
        found = turns[0][1].partition(":")[0]
        rows.append([products + 1, other_spiders + 1, " ".join(options), found, seconds, cpu_seconds, replay])
    print(table(["Pages", "Spiders", "Options", "Compared", "Seconds", "CPU seconds", "Whole replay"], rows))


def broken_versions(source: str) -> Iterator[tuple[str, str]]:
    """Yield each way to break one expression or statement in a spider's callbacks, as its kind and the new source."""
    for index in range(len(list(ast.walk(ast.parse(source))))):
        tree = ast.parse(source)
        callbacks = {id(n) for f in ast.walk(tree) if isinstance(f, ast.FunctionDef) for n in ast.walk(f)}
        keys = {id(key) for d in ast.walk(tree) if isinstance(d, ast.Dict) for key in d.keys}
        node = list(ast.walk(tree))[index]
        if id(node) not in callbacks - keys:
            continue
        match node:
            case ast.Constant(value=str()):
                kind, node.value = "a selector or other text", node.value[:-1] + "q" + node.value[-1:]
            case ast.Constant(value=int() | float()):
                kind, node.value = "a number", node.value + 1
            case ast.Call(func=ast.Attribute(attr=method)) if (
                hasattr(str, method) and "split" not in method and method not in ("join", "partition")
            ):
                kind, node.func.attr, node.args = "a clean-up dropped", "__str__", []
            case ast.If() | ast.IfExp():
                kind, node.test = "a branch never taken", ast.Constant(False)
            case ast.Expr(value=ast.Yield() | ast.YieldFrom()):
                kind, node.value = "a yield dropped", ast.Constant(None)
            case _:
                continue
        yield kind, ast.unparse(tree)


def breaks(work: Path, origin: str) -> None:
    """Of the breaks that `diff` sees on the whole cache, how many does the recording catch?"""
    rows = []
    for name in SPIDERS if Pages.files else EDITS:
        project = Project(work / name, origin, name)
        arguments = project.list_pages(range(len(Pages.files))) if name == "sites" else []
        project.run("scrapy", "crawl", name, *arguments)
        recorded = project.record("tests", *arguments)
        assert project.run("pytest")[0] == 0
        counts: Counter[str] = Counter()
        for kind, source in broken_versions(SPIDERS[name]):
            project.write(source)
            code, output, _ = project.run("pytest", "-q")
            is_caught = code == 1
            # An item that changes on a recorded page changes in the whole crawl. Any other failure might not.
            if re.search(r"(?m)^(item \d|item gone|new item)", output) or project.run(
                "scrapy", "bcache", "diff", name, *arguments
            )[0] in (1, 3):
                counts.update(seen=1, caught=is_caught)
                if not is_caught:
                    lines = set(source.splitlines()) - set(ast.unparse(ast.parse(SPIDERS[name])).splitlines())
                    print(f"Missed in {name}, {kind}: {lines}", flush=True)
            counts["made"] += 1
        pages = f"{recorded['pages']} of {recorded['crawled_pages']}"
        rows.append([name, pages, recorded["size"], counts["made"], counts["seen"], counts["caught"]])
    print(table(["Spider", "Pages recorded", "Bytes", "Breaks", "Seen by diff", "Caught"], rows))


def refactored_versions(source: str) -> Iterator[tuple[str, str]]:
    """Yield each way to write one of a spider's selectors otherwise, as its kind and the new source."""
    for found in re.finditer(r'response\.css\("([^"]+)"\)', source):
        css = found[1]
        below_the_root = css.replace("html", ":root", 1) if css.startswith("html") else f"html {css}"
        rewrites = {
            "an ancestor added": f"response.css({below_the_root!r})",
            "as XPath": f"response.xpath({css2xpath(css).replace('descendant-or-self::', '//', 1)!r})",
            "in two steps": f'response.xpath("/*").css({css!r})',
        }
        for kind, rewrite in rewrites.items():
            yield kind, source[: found.start()] + rewrite + source[found.end() :]


def refactorings(work: Path, origin: str) -> None:
    """Of the rewritten selectors that change nothing in the whole crawl, how many pass the tests with no cache?"""
    rows = []
    for name in ["manual", "sites"] if Pages.files else ["manual"]:
        project = Project(work / name, origin, name)
        arguments = project.list_pages(range(len(Pages.files))) if name == "sites" else []
        project.run("scrapy", "crawl", name, *arguments)
        project.record("default", *arguments)
        project.record("thin", "--thin", *arguments)
        counts: Counter[str] = Counter()
        for kind, source in refactored_versions(SPIDERS[name]):
            project.write(source)
            counts["made"] += 1
            if project.run("scrapy", "bcache", "diff", name, *arguments)[0] != 0:
                continue
            counts["harmless"] += 1
            for folder in "default", "thin":
                if project.run("pytest", "-q", folder)[0] == 0:
                    counts[folder] += 1
                elif folder == "default":
                    print(f"Failed in {name}, {kind}: {set(source.splitlines()) - set(SPIDERS[name].splitlines())}")
        rows.append([name, *(counts[column] for column in ("made", "harmless", "default", "thin"))])
    print(table(["Spider", "Rewritten", "Harmless", "Pass", "Pass with --thin"], rows))


def sizes(work: Path, origin: str) -> None:
    """A recording of every fourth site beside its saved pages, and the time that 200 spiders' recordings take."""
    project = Project(work, origin, "sites")
    hosts = list(dict.fromkeys(file.parent for file in Pages.files))[::4]
    recorded, thin, saved = [], [], []
    for index, host in enumerate(hosts):
        numbers = [number for number, file in enumerate(Pages.files) if file.parent == host]
        arguments = project.list_pages(range(numbers[0], numbers[-1] + 1))
        every_page = [f"--add={origin}/sites/{number}" for number in numbers]
        done = project.record(f"recorded/{index}", "--fetch", *arguments, *every_page)
        assert not done["left_out"], done
        recorded.append(done["size"])
        thin.append(project.record(f"thin/{index}", "--thin", "--fetch", *arguments, *every_page)["size"])
        saved.append(sum(Pages.files[number].stat().st_size for number in numbers))
    rows = [
        [label, int(median(values)), max(values), sum(values)]
        for label, values in [("Recording", recorded), ("With --thin", thin), ("Saved pages", saved)]
    ]
    print(table([f"Bytes, for {len(hosts)} sites", "Median", "Largest", "In all"], rows))

    for number in range(RECORDINGS):
        (work / f"spiders/s{number}.py").write_text(SPIDERS["sites"].replace('"sites"', f'"s{number}"'))
        file = Path(
            shutil.copytree(work / f"recorded/{number % len(hosts)}", work / f"tests/{number}"), "bcache-recording.json"
        )
        file.write_text(
            json.dumps(json.loads(file.read_text()) | {"spider": f"s{number}", "spider_module": f"spiders.s{number}"})
        )
    _, output, usage = project.run("pytest", "-q", "tests")
    print(f"\n{RECORDINGS} recordings: {output.splitlines()[-1]}, {usage[0]:.1f} s in all")


def main() -> None:
    measures = {measure.__name__: measure for measure in (agreement, speed, loop, breaks, refactorings, sizes)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.edits", description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("sites", type=Path, nargs="?", help="a folder of SET/HOST/*.html; `sizes` needs it")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave the projects there")
    options = parser.parse_args()
    if options.sites:
        Pages.files = [file for files in site.site_files(options.sites).values() for file in files]
    elif options.measure == "sizes":
        parser.error("sizes needs a folder of sites")
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server, TemporaryDirectory() as work:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"{measures[options.measure].__doc__}\n", flush=True)
        measures[options.measure](options.keep or Path(work), f"http://127.0.0.1:{server.server_port}")


if __name__ == "__main__":
    main()
