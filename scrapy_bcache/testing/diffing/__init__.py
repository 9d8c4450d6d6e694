"""`scrapy bcache diff`: replay two versions of a spider on the same cached pages, and compare what they yield.

| Module | Job |
|---|---|
| `sides` | runs the two sides, again if need be |
| `every_spider` | does that for each spider that has a cache |
| `checkout` | writes a commit's files into a folder |
| `old_code` | sees to it that the old side runs only that commit's code |
| `feeds` | takes the feed of an earlier crawl for the old side |
| `selection` | `--url`, `--callback` and `--limit` |
| `in_shares` | `-j`: runs one side in several processes |
| `comparison` | compares two replays' results |
| `findings` | what that gives, and the verdict |
| `wording` | puts it into lines |
"""
