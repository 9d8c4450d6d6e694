"""Values and rules that every other part shares. Nothing here reads a clock, a file or a database.

| Module | Says |
|---|---|
| `embedded` | where the JSON is in a script |
| `fields` | where the named values are in a URL, a form, JSON or a tag |
| `head` | what describes a response |
| `http` | which responses may be stored, and how they are revalidated |
| `items` | when two items are equal, and which of their fields are filled |
| `keys` | which requests may share a page |
| `pairing` | which member of an old list is which of a new one |
| `route` | what a request inherits from the page that made it |
| `secrets` | what is a secret |
| `timestamps` | which of a URL's parameters hold the time |
"""
