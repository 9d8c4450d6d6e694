"""Spread a replay over processes. Each runs every page that leads on, and its share of the leaves.

Every page has one *owner* among the shares, and only the owner's items count. They are put by until all processes have
ended and are known to have seen one and the same crawl. If they haven't, the replay starts again with less sharing.

| Module | Job |
|---|---|
| `shares` | gives each request its owner, and skips the leaves of others; start here |
| `spider_state` | notices that a callback has changed the spider |
| `rivals` | notices that it matters which link to a page wins |
| `rounds` | runs the shares, and again until they fit together |
| `exporting` | `scrapy bcache replay` from end to end, and its report |
| `worker` | that command's process for one share |
| `spool` | the file in which such a process puts its items by |
| `delivery` | takes those items through the project's pipelines and feeds |
| `component` | what `worker` and `delivery` have in common |
"""
