"""Where the example project is, and how to run it without writing into it."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2] / "example_project"


def environment(**changes):
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8", **changes}
