"""The Scrapy components. Start at `visit`, which takes one request from its lookup to its save.

`downloader`, `guard` and `pipeline` are the places at which Scrapy calls us, and `visits` and `context` hold what they
share. Each subpackage has one concern, which a reader of the main path can leave for later.
"""
