"""The measures of disk, memory and exactness. They time nothing, so several can run at once."""

import gzip
from pathlib import Path

from benchmarks import site
from benchmarks.running import HTTPCACHES, SMALL_PAGES, Bench, Job, bcache, compact, du, httpcache, table

FEW, MANY = 10_000, 100_000
SCALE_HEADINGS = ["Crawl", "First crawl", "Compaction", "Replay"]
THIN_HEADINGS = ["Spider", "Whole", "`fat`", "`thin`", "Files left", "Checks failed"]
API_ANSWERS = 1000
BUDGET_PAGES, BUDGET_BYTES = 3000, 1_000_000
THIN_READERS = [f"{kind}-{api}" for kind in ("field", "article", "link", "positional") for api in ("css", "find")]
LOOPS = {"390 unclosed `<div>`s": ("nested", 390), "`following-sibling`": ("siblings", 2000)}
EDITS, EDITED_PAGES = 8, 300
EDITED_SPIDER = """
from benchmarks.spiders import Bench

class Edited(Bench):
    def parse(self, response):
        title = response.css("title:not(.version-{version})::text").get()
        yield {{"url": response.url, "value": [title, response.css("a::attr(href)").getall()]}}
"""


def _empty_policy(bench: Bench) -> Path:
    from scrapy_bcache import Policy

    folder = bench.folder()
    Policy.create(folder / "bench").close()
    return folder


def _growth(folder: Path, job: Job, settings: dict) -> int:
    before = du(folder)
    job.fill(settings)
    return du(folder) - before


def later_pages(bench: Bench, figures: dict) -> str:
    """Whole pages: what a site's pages add after its first, in kB a page."""
    rows = []
    for kind in sorted({name.partition("/")[0] for name in bench.sources.sites}):
        sites = {name: files for name, files in bench.sources.sites.items() if name.startswith(kind + "/")}
        urls = {name: f"http://{name.replace('/', '-')}.test/{name}/" for name in sites}
        first = Job(bench.server, "field-css", [f"{url}0" for url in urls.values()])
        later = Job(bench.server, "field-css", [f"{urls[n]}{i}" for n in sites for i in range(1, len(sites[n]))])
        pages = [file.read_bytes() for files in sites.values() for file in files[1:]]
        rows.append(_later_row(bench, f"`{kind}`", first, later, pages))
    words = bench.sources.words
    answers = [site.api_answer(words, number + 1) for number in range(API_ANSWERS)]
    first, later = bench.job("json", "api", 1), bench.job("json", "api", API_ANSWERS, first=1)
    rows.append(_later_row(bench, "a JSON API", first, later, answers))
    headings = ["Pages", "Count", "As served", "Gzipped", "`HTTPCACHE`, gzip", "scrapy-bcache", "Times below gzipped"]
    return table(headings, rows)


def _later_row(bench: Bench, name: str, first: Job, later: Job, pages: list[bytes]) -> list:
    theirs, ours = bench.folder(), bench.folder()
    first.fill(bcache(ours))
    sizes = [sum(map(len, pages)), sum(len(gzip.compress(page)) for page in pages)]
    sizes += [_growth(theirs, later, httpcache("gzip", theirs)), _growth(ours, later, bcache(ours))]
    return [name, later.count, *(size / later.count / 1000 for size in sizes), sizes[1] / sizes[3]]


def small_answers(bench: Bench, figures: dict) -> str:
    """An API's answers of about 1 kB gzipped, each with 20 headers, from an empty policy on, in bytes an answer."""
    words, folder = bench.sources.words, _empty_policy(bench)
    answers = (site.api_answer(words, number, site.PRODUCTS_PER_SMALL_ANSWER) for number in range(bench.count))
    gzipped = sum(len(gzip.compress(answer)) for answer in answers)
    ours = _growth(folder, bench.job("json", "answer"), bcache(folder))
    row = [bench.count, gzipped // bench.count, ours // bench.count, ours / gzipped]
    return table(["Answers", "Body, gzipped", "scrapy-bcache, everything counted", "Ratio"], [row])


def thin_field(bench: Bench, figures: dict) -> str:
    """The field spider's row of `thin_pages` alone."""
    return table(THIN_HEADINGS, [_thin_row(bench, "field-css")])


def _thin_row(bench: Bench, reader: str) -> list:
    job, folder = bench.job(reader, count=len(bench.sources.pages)), _empty_policy(bench)
    job.fill({})
    empty, sizes, failed = du(folder), [_growth(folder, job, bcache(folder))], 0
    for strategy in ("fat", "thin"):
        failed += compact(bcache(folder), "--strategy", strategy)[1]["checks_failed"]
        sizes.append(du(folder) - empty)
        job.replay(bcache(folder))
    return [reader, *(size / job.count / 1000 for size in sizes), len(list((folder / "bench/data").iterdir())), failed]


def thin_pages(bench: Bench, figures: dict) -> str:
    """Each of the pages once, in kB a page. Each spider's items equal its uncached ones after `fat` and `thin`."""
    count = len(bench.sources.pages)
    rows = [_thin_row(bench, reader) for reader in THIN_READERS]
    figures.update(whole_kb=rows[0][1], thin_kb=rows[0][3])
    for kind in HTTPCACHES:
        job, folder = bench.job("field-css", count=count), bench.folder()
        figures[f"{kind}_kb"] = _growth(folder, job, httpcache(kind, folder)) / count / 1000
    return (
        table(THIN_HEADINGS, rows)
        + f"\n\n`HTTPCACHE` takes {figures['plain_kb']:.0f} kB a page, and {figures['gzip_kb']:.0f} kB with gzip."
    )


def budget(bench: Bench, figures: dict) -> str:
    """Small pages that don't fit their budget even when they are trimmed."""
    folder = bench.folder()
    job, settings = bench.job("field-css", "small", BUDGET_PAGES), bcache(folder, BCACHE_MAX_BYTES=BUDGET_BYTES)
    job.fill(settings)
    disk, kept = du(folder), _page_count(folder)
    hits = job.count - job.crawl(settings, None).downloads
    return (
        f"{job.count:,} small pages under a budget of {BUDGET_BYTES / 1e6:.0f} MB left {disk / 1e6:.2f} MB on disk. "
        f"That kept {kept:,} of them, and the same crawl again had {hits:,} hits."
    )


def _page_count(folder: Path) -> int:
    from scrapy_bcache import Policy

    with Policy(folder / "bench") as policy:
        return policy.stats().pages


def scale(bench: Bench, figures: dict) -> str:
    """100,000 small pages, made in memory: the process's peak memory and CPU time a page. Every fifth is replayed."""
    return table(SCALE_HEADINGS, [[f"{MANY:,} pages", *_scale_row(bench, bench.job("field-css", "small", MANY), 5)]])


def hosts(bench: Bench, figures: dict) -> str:
    """The same for a tenth of the pages, all replayed: on one host, and with a host for each."""
    spread = Job(bench.server, "field-css", [f"http://h{number}.test/small/{number}" for number in range(FEW)])
    jobs = {f"{FEW:,} pages": bench.job("field-css", "small", FEW), f"{FEW:,} hosts": spread}
    uncached = spread.fill(SMALL_PAGES)
    return (
        table(SCALE_HEADINGS, ([name, *_scale_row(bench, job, 1)] for name, job in jobs.items()))
        + f"\n\nWith no cache, the crawl of {FEW:,} hosts takes {uncached.peak_mb:.0f} MB."
    )


def _scale_row(bench: Bench, job: Job, stride: int) -> list[str]:
    some = job if stride == 1 else Job(job.server, job.reader, job.urls[::stride])
    settings = bcache(bench.folder(), **SMALL_PAGES)
    runs = (job.fill(settings), job), (compact(settings)[0], job), (some.replay(settings), some)
    return [f"{run.peak_mb:.0f} MB, {run.cpu_seconds / of.count * 1000:.2f} ms" for run, of in runs]


def loops(bench: Bench, figures: dict) -> str:
    """The peak memory in MB on one page whose rows each match all the later ones."""
    rows = []
    for name, (kind, count) in LOOPS.items():
        job, settings = bench.job(f"{kind}-css", kind, 1, first=count), bcache(bench.folder())
        runs = job.fill({}), job.fill(settings), compact(settings)[0], job.replay(settings)
        rows.append([name, *(round(run.peak_mb) for run in runs)])
    return table(["Page", "No cache", "First crawl", "Compaction", "Replay"], rows)


def edits(bench: Bench, figures: dict) -> str:
    """The manual's small pages, replayed after each of eight edits to one selector. Bytes a page, by the budget."""
    from scrapy_bcache import Policy

    folder = bench.folder()
    job = bench.job("edited", "short", EDITED_PAGES)
    sizes = []
    for version in range(EDITS + 1):
        job.spider = bench.folder() / "edited.py"
        job.spider.write_text(EDITED_SPIDER.format(version=version))
        job.crawl(bcache(folder), downloads=job.count if version == 0 else 0)
        with Policy(folder / "bench") as policy:
            sizes.append(policy.stats().counted_bytes // job.count)
    return table(["Edits", *map(str, range(EDITS + 1))], [["Bytes a page", *sizes]])


MEASURES = [scale, thin_pages, hosts, later_pages, small_answers, thin_field, budget, loops, edits]
