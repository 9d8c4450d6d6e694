ADDONS = {"scrapy_bcache.Addon": 100}  # the only line that the cache needs

BOT_NAME = "league"
SPIDER_MODULES = ["league.spiders"]
LOG_LEVEL = "WARNING"  # `-L INFO` adds the stats, such as bcache/hit and bcache/miss
FEED_MODE = "append"  # as `-o` has always done; Scrapy 2.20 warns unless that is said

# These crawls are short, so they need no console listening on a port.
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False

# Where `python serve.py` serves the bundled site.
LEAGUE_URL = "http://127.0.0.1:8765/"
