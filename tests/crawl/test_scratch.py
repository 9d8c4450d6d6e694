"""A crawl keeps a note for each request. It takes a million requests to see their memory, so these use no crawl."""

import subprocess
import sys

import pytest

# It prints by how many kB its peak memory grows while it notes 20 MB more.
NOTING = """
import hashlib, re
from scrapy_bcache.runtime import scratch

def peak_after(numbers):
    for number in numbers:
        notes.put(hashlib.sha256(b"%d" % number).digest(), "x" * 200)
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

scratch.NOTES_IN_MEMORY = 10_000
notes = scratch.Scratch(None)
before = peak_after(range(30_000))
print(peak_after(range(30_000, 130_000)) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_memory_does_not_grow_with_the_notes():
    assert int(subprocess.check_output([sys.executable, "-c", NOTING])) < 5000
