"""Spiders in the styles that Scrapy offers. Each has a file of its own, so that a run imports only what it uses."""
