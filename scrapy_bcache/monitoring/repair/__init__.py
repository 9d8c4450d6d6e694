"""Suggest a selector in the place of a broken one, by finding its old values in the new pages.

Say that `p.price::text` gave "£7.49" last night, and gives nothing now.

1. During the crawl, `lost` takes "£7.49" from the trace of the page's old copy, which is about to be replaced.
2. Later, `hosts` finds the elements of the new page in which that value stands.
3. `candidates` writes selectors for each of those, with a cost that says how brittle each is.
4. `voting` tries the best few on every page that broke, and suggests the cheapest one that gives the old values.
   `pages` says what one selector gives back on one page.
"""
