"""Decide what a policy gives up, and rewrite its pages. `plan` decides with no I/O, and `compact` carries that out."""
