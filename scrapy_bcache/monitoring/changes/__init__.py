"""Tell which pages and items have changed since a spider last saw them.

1. `comparison` gives a page its status. `diff` and `json_diff` list the values that differ, and `urls` says which
   parts of an address don't count.
2. `noise` finds the values that change on every page, and `masking` keeps tokens out of the history.
3. `pages` and `items` write a crawl's lists of changes.
"""
