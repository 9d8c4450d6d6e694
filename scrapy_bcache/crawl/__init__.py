"""The Scrapy components, and the driver that they hand everything to.

| Module | Job |
|---|---|
| `driver` | the whole way of a request, top to bottom; start here |
| `addon` | registers the components |
| `downloader`, `guard`, `pipeline` | the middlewares and the pipeline, which only call the driver |
| `handlers` | which handler is for which requests |
| `routes` | what a new request inherits from the one that has led to it |
| `downloads` | a download as an entry |
| `disguise` | headers that only the server is to see |
| `savings` | spares Scrapy work whose result is known |
| `leftovers`, `late_reads` | selectors that outlive their callback |
"""
