"""What the cache knows of other packages and of parts of Scrapy. None of these imports a package that isn't Scrapy's.

| Module | Job |
|---|---|
| `playwright` | a handler for scrapy-playwright's requests; the model for a new one |
| `responses` | handlers for a download handler's own response classes, and for Zyte's sessions |
| `httpcache` | handlers for the settings of Scrapy's own cache, and for the expiry of its media pipelines |
| `values` | Python values as JSON, for what handlers keep with a page |
| `commands` | pages for `scrapy shell`, `fetch` and `parse` |
| `extractors` | tracked reads for item loaders and link extractors |
"""
