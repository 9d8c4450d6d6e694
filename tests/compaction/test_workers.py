"""Trimming in other processes."""

import sys

import psutil
import pytest

from scrapy_bcache import Policy
from scrapy_bcache.compaction import plan, workers
from tests.support.door import assert_sound, download, look_up
from tests.support.pages import product


@pytest.mark.parametrize("can_start", [True, False])
def test_processes_do_the_trimming_if_they_can_start(policy, monkeypatch, can_start):
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(workers, "COUNT", 2)
    if can_start:
        monkeypatch.delattr(plan, "shrink")
    else:
        monkeypatch.setattr(sys, "executable", "/bin/false")
    children = set(psutil.Process().children())
    with Policy.create(policy) as opened:
        opened.save([download(opened, f"http://h/{n}", product(n)) for n in range(10)])
        assert opened.compact().pages_trimmed == 10
        assert [look_up(opened, f"http://h/{n}")[0] for n in range(10)] == [f"Name {n}" for n in range(10)]
        assert_sound(opened)
    assert set(psutil.Process().children()) <= children
