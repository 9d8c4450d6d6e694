"""What is particular to HTML: its trees, the queries on them, tracked selectors and tags, and trimming."""
