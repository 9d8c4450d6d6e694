"""The Scrapy components, and the whole way of a request that hits the cache.

Read the modules in this order:

1. `addon` registers the components, and `options` reads the settings.
2. `coordinator` begins an exchange for each request that enters the downloader.
3. `exchange` takes that request from its lookup to its save. It finds the entry with `lookup`, asks `decide` what to
   do, and makes a `response`.
4. `guard` runs the callback, and gives the requests that it yields their `route`. Items pass the `pipeline`.
5. `writer` stores pages and traces in a thread of its own.

Everything else, such as sessions, refetching and browsers, is a `plugin`, which is imported when a request needs it.
"""
