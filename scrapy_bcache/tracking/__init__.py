"""Record what is asked of a page, and answer from that record. Nothing here knows of crawls or of storage.

Start at `page`, to which selectors and tags put their questions. It answers from a `trace` or from the `document`,
whose nodes have `ids` or, where thousands are read, are only `numbered`.
`walk` follows a trace over another page, which `moves` does to go on with a download, and `carry` to store one.
`records` is the form in which reads are listed for people and for SQL.
"""
