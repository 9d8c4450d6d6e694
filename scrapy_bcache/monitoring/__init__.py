"""What a recrawl can tell: which pages and items changed, which selectors broke, and how to mend them."""
