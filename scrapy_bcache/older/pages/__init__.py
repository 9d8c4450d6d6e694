"""Find the pages that earlier releases, or an import, have stored under keys of their own.

Their keys can't be migrated, since a key is a salted hash of a request that isn't stored. So a request that has no page
of today's is looked up again as those releases would have. Once the server has been asked for such a page, it is stored
like any other.

Each release had its own idea of a *link*, which is what a request inherits from its page. So `before_routes.Link` and
`release_0_3.Link` travel in `Route.older`, beside today's `sessions.links.Link`.

| Module | Job |
|---|---|
| `finder` | what the driver calls; start here |
| `release_0_3` | pages in a session of release 0.3.0 |
| `before_routes` | pages of releases up to 0.2.0, and imported ones |
| `headers` | the headers and the proxy that those releases kept out of their keys |
"""
