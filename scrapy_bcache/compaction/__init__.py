"""Keep a policy within its budget, by trimming pages to what was read and deleting the oldest.

`compact.compact` runs a compaction with a policy's `settings`. It has `plan` decide what becomes of each page, with no
I/O and on several `workers`, and applies that to one of the `targets`: the store or, for a dry run, memory.
"""
