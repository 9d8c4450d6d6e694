"""Adapters to other packages, one module each."""
