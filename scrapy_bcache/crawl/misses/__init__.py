"""Run a callback once, even if its trimmed page can't answer.

`trust` downloads a page ahead when `callbacks` shows that the code has been edited. If a miss happens all the same,
`turns` suspends the callback while `refetch` downloads the page in place.
"""
