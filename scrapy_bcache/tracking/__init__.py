"""Traces of what is asked of a page, tracked selectors and tags, and trimming."""
