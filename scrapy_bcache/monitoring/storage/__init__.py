"""What a policy remembers of its crawls, in tables of its own. Unlike pages, none of it is evicted."""
