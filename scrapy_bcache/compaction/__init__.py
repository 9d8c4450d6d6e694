"""Keep a policy within its budget, by trimming pages to what was read and deleting the oldest.

`compact.compact` compacts a policy by its `settings`, and gives a `result`. From the top down:

- `run` chooses the records to give up, in the order of the priority, until the policy fits.
- `rewriting` takes their pages a batch at a time, and counts what became of them.
- `plan` decides what becomes of each page, with no I/O and on several `workers`.
- The plans take effect in one of the `targets`: the store or, for a dry run, memory.
"""
