"""Replay a spider, and write down what each page yields. `diff` and recordings are both built on this.

A replay is a real crawl by Scrapy's own engine. It attaches as any extension could: as an add-on, two middlewares
and some signal handlers.

| Module | Job |
|---|---|
| `job` | says what to replay, and what else to do on the way |
| `planning` | gives a job its spider's module, and the time of its crawl |
| `workers`, `worker` | run a job in a process of its own |
| `in_process` | runs a job in this process, where a debugger can see it |
| `crawling` | what both have in common: the project, the crawler and its results |
| `spiders` | finds one spider without importing all the others |
| `isolation` | the settings that keep a replay from touching anything |
| `not_run`, `definitions` | sum up the pipelines, extensions and feeds that don't run, to notice an edit of them |
| `observer` | follows each request, and writes down what comes of it |
| `results` | the tables in which that is written |
| `requests` | when two requests are the same, and how one is shown |
| `clock` | gives the spider the time of the crawl |
| `variables` | changes the environment for the length of a replay |
| `stored` | what the cache knows of the crawl: what its pages led to, and which raised |
| `ending` | whether a replay that was closed early has stopped short of the crawl |
| `leaves` | which pages can be skipped |
"""
