"""Connect a crawl to `monitoring/`: the `monitor` reports its pages, and the `gate` lets each item out once."""
