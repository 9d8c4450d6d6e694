"""What a test does when a program is missing."""

import os

import pytest


def need(present, reason):
    """Skip for a user who lacks something, and fail in CI, which installs everything."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
