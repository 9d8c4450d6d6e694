import os

# Otherwise Selenium looks for drivers, and Scrapy's cookie middleware for a list of domains, on the internet.
os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true", TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS="")
# No test leaves this machine, and loading its certificates would take a third of each small crawl's time.
os.environ["SSL_CERT_FILE"] = os.devnull
