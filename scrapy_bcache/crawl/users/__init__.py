"""Keep one user's pages from another: apply the rules of `keys/` to a running crawl.

Each request carries a `ticket`, which `lineage` writes. The `asker` turns it into a key, and `repeats` tells equal
requests apart by the notes in `scratch`. `sessions` and `forms` open a replayed session again before a download
needs it.
"""
