"""Keep one session's pages from another, by the routes that lead to them.

Cookies depend on timing, and don't show the server's state. What does repeat from run to run is the spider: this page
yields that request. So cookies aren't part of any key. A page is *in a session* if it or an ancestor was sent or given
cookies, or was a step, and then it is replayed only along a link that has led to it before.

A *step* is a request that may have changed the session, such as a login or a search. An *era* is the pages that one
cookie jar downloaded in one crawl. They share their links' pages, as the dupe filter picks among them by chance.

- `links` says which page a link leads to.
- `steps` keeps a page from being served before the steps of other branches that it came after, or after any others.
- `queue` holds requests back until the link or the step that they wait for has come.
- `reopening` sends replayed requests again before a download needs their session, and `tokens` renews what they gave.
- `plugin` applies all that to a crawl, and `older` finds the pages that were stored without routes.
"""
