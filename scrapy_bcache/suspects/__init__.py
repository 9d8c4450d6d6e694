"""Keep a bad moment, such as a block page with status 200, from passing for the page.

Nothing in a page's shape says for sure that it is one. But the spider fails on it, and it isn't made like the site's
own pages. Such a download is a *suspect*. It is stored beside the good copy, which offline runs keep getting, and every
online crawl asks for it again. No page speaks for another.

| Module | Job |
|---|---|
| `judging` | the rule, as one pure function; start here |
| `suspects` | what the driver calls: gathers the facts, and stores a suspect beside the good copy |
| `output` | whether a callback has succeeded on a page, given what it usually finds |
| `pages` | a page's text and template |
| `likeness` | whether a download still shows what was read of its good copy |
| `staleness` | asks again for the pages above downloads that have failed |
"""
