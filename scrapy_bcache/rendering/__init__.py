"""The side of browser fetching that knows Scrapy: which requests are rendered, and the handler that does it.

Start at `handler`, which passes the requests that `settings` picks to `renderer.Rendering`. The cache calls that too,
for keys and hits, from `crawl/adapters/selenium.py`.
"""
