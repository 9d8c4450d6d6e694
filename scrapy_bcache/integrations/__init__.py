"""Plugins for other packages and for parts of Scrapy. None of them imports a package that isn't Scrapy's own.

An exchange attaches one when its request calls for it: `playwright` by the meta, `responses` by the response's class,
`httpcache` by the settings, and `commands` under `scrapy shell` and the like.
`extractors` is installed once, at the start.
"""
