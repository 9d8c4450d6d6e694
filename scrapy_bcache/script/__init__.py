"""The cache for plain scripts."""
