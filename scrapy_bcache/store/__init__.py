"""A policy's database and files, and all the SQL. docs/storage.md describes the format. Nothing here parses a page.

`opening.open_store` gives a `store.Store`, which does all that a replay needs in plain SQL: it finds entries and
touches their traces. Everything else is built with SQLAlchemy, and imported when it is first wanted: `index` has the
other queries, and `edits` changes rows inside a `writing.WriteTransaction`. `bases` decides how pages are compressed.
"""
