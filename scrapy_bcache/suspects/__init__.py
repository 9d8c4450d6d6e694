"""Keep a bad moment, such as a block page with status 200, from passing for the page.

Nothing in a page's shape says that it is one, but the spider does: its callback raises, or its selectors fail. Such a
download is a *suspect*. It is stored beside the good copy, and the next crawl asks the server about it again.

`judging` says which downloads are suspects, by comparing `pages` and by what each callback `usual`ly finds. `plugin`
stores them, and has one of each group asked about again.
"""
