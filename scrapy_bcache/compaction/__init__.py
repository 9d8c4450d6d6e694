"""Decide what a policy gives up, and rewrite its pages."""
