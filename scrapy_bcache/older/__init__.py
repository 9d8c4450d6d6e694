"""All that knows the storage formats of earlier releases. It runs only for an older policy or an import.

`migration` brings a policy to today's format when it is opened, with `format_1` and `format_2` to move the pages of
those formats. `stand_in` serves a reader that mustn't write, by migrating a temporary copy. `heads` reads what earlier
releases have noted of a page, and `pages` finds such pages in a crawl.
"""
