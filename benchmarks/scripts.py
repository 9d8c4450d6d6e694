"""Read small pages as a plain script would: `python scripts.py ours|theirs FOLDER SERVER COUNT` prints a digest."""

import hashlib
import sys

who, folder, server, count = sys.argv[1:]
if who == "ours":
    from scrapy_bcache import BeautifulCache

    def open_page(url):
        return BeautifulCache(url, folder, render=False)
else:
    from bs4 import BeautifulSoup
    from requests_cache import CachedSession

    session = CachedSession(f"{folder}/cache")

    def open_page(url):
        return BeautifulSoup(session.get(url).text, "lxml")


digest = hashlib.sha256()
for number in range(int(count)):
    soup = open_page(f"{server}/small/{number}")
    digest.update(f"{soup.find('title').text} {soup.find('h1').text}".encode())
print(digest.hexdigest())
