#!/bin/sh
# Report the pages of a site whose text or links have changed. Usage: sh weekly.sh URL POLICY
#
# The first run finds every page new. All visible text counts, a date in the footer included; to watch less, have the
# spider call plain_text() and lines() on a tag, such as response.find("main"). It reads the whole <body>, so
# compaction saves little. At one request a second, 3,600 pages take an hour.
#
# For every Monday at 06:00, put the folder that holds scrapy on your crontab's PATH, and add:
#   0 6 * * 1  sh /path/to/weekly.sh https://example.org/ example
set -eu
cd "$(dirname "$0")"
url=$1
policy=$2 # gives each site a cache and a history of its own
out="reports/$policy/$(date +%F)"
mkdir -p "$out"

# Ask the server about every page, and export only those that differ from the last export.
scrapy crawl site -a url="$url" -a depth=3 -o "$out/pages.jsonl" -s BCACHE_POLICY="$policy" \
    -s BCACHE_REFRESH=True -s BCACHE_ONLY_CHANGED=True -s BCACHE_ITEM_KEY=url -s BCACHE_IGNORE_FIELDS=depth
# These exit with 1 if pages couldn't be checked or something is broken, and the report is still wanted then.
status=0
scrapy bcache changes "$policy" || status=1
scrapy bcache changes "$policy" --items --json > "$out/items.json" || status=1
scrapy bcache health "$policy" || status=1
scrapy bcache report "$policy" -o "$out/report.html"
scrapy bcache-compact "$policy"
exit $status
