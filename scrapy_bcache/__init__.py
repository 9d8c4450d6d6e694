"""A Scrapy page cache that compacts pages down to what your spiders read."""
