"""The side of browser fetching that knows Scrapy: which requests are rendered, and the handler that does it."""
