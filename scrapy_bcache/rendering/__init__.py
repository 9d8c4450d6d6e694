"""The side of browser fetching that knows Scrapy: which requests are rendered, and the handler that does it.

Start at `renderer.Rendering`. The `handler` module calls it for downloads, and the cache for keys and hits.
"""
