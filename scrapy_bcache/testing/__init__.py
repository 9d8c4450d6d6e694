"""See what an edit to a spider changes, and turn a crawl into the spider's tests.

Both jobs replay a spider and compare what it yields. This package is a satellite: it uses Scrapy's signals and
middlewares, and the cache's settings, as any other extension could. Only `diff`, `record` and `replay`
import it.

| Module | Job |
|---|---|
| `replay/` | runs a spider, and writes down what each page yields |
| `diffing/` | `scrapy bcache diff`: the working tree against a commit or a feed |
| `sharing/` | spreads a replay over processes: `scrapy bcache replay`, and `diff -j` |
| `recordings/` | `scrapy bcache record`, and the tests that it makes |
| `scrubbing/` | keeps secrets out of a recording |
| `plugin` | the pytest plugin |
| `changes` | finds what differs between two lists of items |
| `git` | runs git |

Every pytest run imports this package, so it imports nothing.
"""

MANIFEST = "bcache-recording.json"  # the file by which pytest knows a recording
