"""Recordings: a few pages of a crawl with what the spider yields on each, which pytest runs as tests.

| Module | Job |
|---|---|
| `recording` | what a recording is |
| `files`, `folder` | what its files hold, and how they are replaced at one stroke |
| `format_1` | how release 0.3.0 wrote items and requests |
| `lines` | writes a request as the line by which a test knows it |
| `player`, `outcomes` | run a spider on a recording, and say how that differs from what is expected |
| `collection`, `trial` | make a test of each page, and run the spider where a debugger can see it |
| `capture` | keeps the responses of a replay |
| `features`, `coverage` | choose the pages |
| `cutting`, `emptying`, `thin` | decide how much of a response is kept |
| `draft` | takes the secrets out of a recording that is about to be written |
| `recorder` | `scrapy bcache record` |
| `updater`, `refill` | `pytest --bcache-update` |
"""
