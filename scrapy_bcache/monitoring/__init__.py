"""What a recrawl can tell: which pages and items changed, what broke, and how to mend it.

1. `monitor` follows a crawl through the cache's signals, and calls the rest.
2. `status` compares a page with its old copy, and `diff` lists the values that differ.
3. `output` sums up what a callback yielded. `delivery` lets each item out once.
4. `survey` counts how often each selector matches, each field is filled, and so on. `health` judges those counts.
5. `repair` suggests a selector in the place of a broken one, and `json_data` a JMESPath.
6. `recorder` writes the findings down, and `history` reads them back for `scrapy bcache changes` and `history`.
"""
