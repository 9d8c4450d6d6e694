"""What all the parts of one crawl share. Nothing here knows the driver.

| Module | Job |
|---|---|
| `outcome` | the values in which the driver tells the others about a request; start here |
| `context`, `options`, `expiration` | one crawl's policies and counts, and its settings |
| `lookup`, `decide` | find a request's stored page, and say whether it is served |
| `handler` | the one plug-in |
| `response`, `callbacks` | what a spider gets, and what a trace notes of its code |
| `writer`, `scratch` | writing to policies in a thread, and a crawl's own notes |
| `summary`, `advice` | the lines that end a crawl's log |
| `scheduling`, `waiting` | hearing of scheduled requests, and waiting under any reactor |
"""
