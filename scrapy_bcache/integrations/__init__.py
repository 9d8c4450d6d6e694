"""Plugins for other packages and for parts of Scrapy. None of them imports a package that isn't Scrapy's own."""
