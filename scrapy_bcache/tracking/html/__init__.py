"""What is particular to HTML: its trees, the queries on them, tracked selectors and tags, and trimming.

A spider holds a `selector` (parsel's) or a `tag` (Beautiful Soup's), and each puts its queries to a `Page`. Those run
on a `tree`. `trim` cuts a page down to what was read, `writer` serialises the result, and the `layout` says what is
left of it. `locality` decides whether a new query on that rest would give the whole page's answer.
"""
