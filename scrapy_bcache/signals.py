"""The signals that the cache sends. Connect to them as to Scrapy's own, with `crawler.signals.connect`.

An `exchange` is one request with its response, as an `Outcome`. Its `request`, its `entry` (None unless it was served
from the cache or is to be stored) and its `traces` are for anybody to read.
"""

#: A trimmed page couldn't answer a query. Arguments: `request`, `question`.
page_missed = object()
#: A response has been through the spider, or a request has ended without one. Argument: `exchange`.
exchange_finished = object()
#: No more of the spider's code will run for a request, cached or not. Argument: `request`.
callback_ended = object()
#: The spider takes no more requests. The scheduler is still open, and `spider_closed` has yet to be sent.
spider_stopping = object()
#: An item pipeline has raised in `close_spider`, so the items that it held may be lost.
pipeline_failed_to_close = object()
#: The crawl is about to write for the last time. Argument: `reason`, which is None if no spider has been closed.
cache_closing = object()
#: It has written everything.
cache_closed = object()

# A handler of one of the following may return a coroutine, which the crawl awaits.

#: A policy is ready for the crawl's first lookup in it. Argument: `store`.
policy_opened = object()
#: The crawl's first request that is no hit is about to be announced. It is sent once.
downloads_began = object()
#: It is decided whether a request is served from the cache. Argument: `outcome`. A handler may return a `Watcher`.
request_looked_up = object()
