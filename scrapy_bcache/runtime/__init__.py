"""What the parts of a running crawl share: its settings, its open policies, its counts and its clocks.

Sessions, suspects, refetching, the handlers and the satellites all stand on this. It knows none of them, nor the driver
in `crawl/`.
"""
