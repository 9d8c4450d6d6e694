"""What a recrawl can tell: which pages and items changed, whether the crawl can be trusted, and how to mend a spider.

The core never imports this package. It hears of a crawl by signal:

1. `extension` loads the `observer` once there is something to watch, and that gives each request a `watcher`.
2. The watcher has `changes` compare the page with its old copy, sums up the callback's `output`, and has `health` make
   its checks. `delivery` lets each item out once.
3. What they find is counted in a `tally`, and the `recorder` writes it to `storage` on the writer's thread.

The commands read it back through `history`, `health` and `report`. For a broken selector `repair` suggests another, and
for a broken field `json_data` suggests a JMESPath.
"""
