"""The work behind `Policy`'s methods for people, and so behind the commands.

`matching` finds the pages that a URL or a pattern means. `pages` describes them, `deleting` removes them and `export`
writes them to an archive. `stats` sums a policy up, with the `cures` for pages that stay whole.
"""
