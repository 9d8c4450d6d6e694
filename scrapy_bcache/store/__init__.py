"""A policy's database and files, and all the SQL. docs/storage.md describes the format.

`store.Store` is an open policy. `index` reads its rows, and `edits` changes them through a `write`, which keeps the
books. Bodies are `blobs`. Nothing here parses a page.
"""
