"""Run a callback once, even if its trimmed page can't answer.

| Module | Job |
|---|---|
| `refetching` | what the driver calls; start here |
| `prefetch` | whether to download a page before its callback starts, as after an edit of the code |
| `addresses` | what to fetch if the address to which a redirect has led has expired |
| `runner` | suspends a callback in the middle of a call, while its page is downloaded in place |
"""
