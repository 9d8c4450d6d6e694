"""Values and rules that every other part shares. Nothing here reads a clock, a file or a database.

| Module | Says |
|---|---|
| `code` | what a function of the user's, such as a wait condition, is in a key |
| `embedded` | where the JSON is in a script |
| `excerpts` | which part of a long value is shown |
| `fields` | where the named values are in a URL, a form, JSON or a tag |
| `head` | what describes a response |
| `http` | which responses may be stored, and how they are revalidated |
| `items` | when two items are equal, and which of their fields are filled |
| `keys` | which requests may share a page |
| `notes` | what crawls have noted about a response |
| `pairing` | which member of an old list is which of a new one |
| `patterns` | what fits a pattern in a setting |
| `route` | what a request inherits from the page that made it |
| `secrets` | what is a secret |
| `timestamps` | which of a URL's parameters hold the time |
| `urls` | where a page's link leads |
"""
