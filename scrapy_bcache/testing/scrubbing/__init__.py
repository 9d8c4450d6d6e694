"""Keep secrets out of a recording, and leave everything else in it as it is.

A name or a shape alone would both miss secrets and rewrite public data, so this goes by where a value comes from. The
tests give the spider *stand-ins*, and expect what it makes of those. So nothing that it derives from a password, such
as a signature, is ever written down.

| Module | Job |
|---|---|
| `watching` | notes what a replay is given, what it sends, and which cookies it gets |
| `url_words` | finds the random words of URLs that the site hasn't given |
| `outside` | takes arguments, settings and environment variables apart |
| `looks` | says what a value's shape suggests |
| `tracked` | says what the project's files in git hold already |
| `judging` | decides which of those values are secrets |
| `stand_ins` | makes a value of the same form |
| `spellings` | lists the ways in which a secret may be written |
| `scrubber` | puts the stand-ins in the secrets' places |
| `paths` | redacts a secret in a URL's path, if it can have no stand-in |
| `leaks` | searches the finished files for the secrets |
"""
