"""See what an edit to a spider changes, and turn a crawl into the spider's tests.

Both jobs replay a spider and compare what it yields. They use Scrapy's signals and middlewares, and the cache's
settings, as any other extension could.

| Module | Job |
|---|---|
| `runner` | starts a replay in a process of its own, and reads its results |
| `worker`, `observer` | what runs in that process |
| `comparison` | pairs the items of two replays, and counts the differences |
| `diff` | `scrapy bcache diff`: the working tree against a commit or a feed |
| `recorder` | `scrapy bcache record` and `pytest --bcache-update` |
| `coverage`, `secrets`, `thin` | which pages a recording gets, and what is taken out of them |
| `recording` | a recording's files |
| `plugin` | the pytest plugin |

Every pytest run imports this package, so it imports nothing.
"""

MANIFEST = "bcache-recording.json"  # the file by which pytest knows a recording
