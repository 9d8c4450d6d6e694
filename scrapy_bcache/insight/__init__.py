"""Look into a policy: its pages, its sizes, its changes, and a report of them all."""
