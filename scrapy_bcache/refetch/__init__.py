"""Run a callback once, even if its trimmed page can't answer.

`prefetch` downloads a page before its callback starts, when the code has been edited. If a miss happens all the same,
the `runner` suspends the callback while `misses` downloads the page in place. `plugin` attaches both to a crawl, from
the moment that it may meet a trimmed page.
"""
