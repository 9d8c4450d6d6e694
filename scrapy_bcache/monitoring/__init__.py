"""What a recrawl can tell: which pages and items changed, which selectors broke, and how to mend them.

Start at `watch`, which follows one crawl. It gives pages their `statuses` and counts queries in a `survey`, and
`recording` writes both down. Afterwards, `history` and `health` read them back, and `repair` suggests selectors.
"""
