"""The side of browser fetching that knows Scrapy: which requests are rendered, and how their pages are cached.

Start at `handler`, the download handler. It passes the requests that `settings` picks to `downloads`, which has
`renderer` turn them into `jobs` for the browsers. `caching` keys those pages and restores their hits. `drivers` lends
callbacks a live driver, and `auto` finds out which pages need no browser, with `reads` and `decisions`.
"""
