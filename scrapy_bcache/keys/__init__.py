"""Who a page belongs to. These rules go by the shape of a crawl, never by words, and touch no storage.

- `request` hashes what a request asks for.
- `trail` follows the steps and cookies that led to it.
- `conditions` decides whether a stored page was fetched under the same cookies and headers.
- `repeats` ranks a request among those that are equal to it.
"""
