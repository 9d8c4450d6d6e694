"""Keep one session's pages from another, by the routes that lead to them.

Cookies depend on timing, and don't show the server's state. What does repeat from run to run is the spider: this page
yields that request. So the cookies that a server sets are no part of any key, and two rules take their place:

1. A page is *in a session* if it or an ancestor had an application's cookie, or was a step. Then it is replayed only
   along a link that has led to it before.
2. A *step* is a request that may have changed the session for other branches too, such as a login. A page is replayed
   only after the steps that came before it, and never after a new one.

| Module | Job |
|---|---|
| `sessions` | what the driver calls, in the order of a request's life; start here |
| `member` | the state of a session, and of one request in it |
| `cookies`, `habits` | which cookies count, and when a new value is a change |
| `steps` | which requests are steps |
| `order` | whether a page's turn has come, given the steps so far |
| `links`, `linking` | which page a link leads to |
| `finding` | which stored page a request may be served |
| `races`, `queue` | holding a request back, so that a replay takes the same turns as the crawl that it repeats |
| `reopening`, `tokens` | sending replayed requests again, before a download needs their session |
"""
