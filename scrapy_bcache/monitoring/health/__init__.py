"""Tell whether a spider still works, and whether its last crawl can be trusted.

1. A *check* is something that a callback usually does, such as filling a field. `checks` has its state.
2. During a crawl, `survey` makes the checks on each page, and `block_pages` looks for signs of a captcha.
3. At its end, `judging` says which checks have broken, and `verdicts` what that means for the crawl as a whole.
4. For `scrapy bcache health`, `spiders` reads each spider's state, and `alarms` puts into words what is wrong.
"""
