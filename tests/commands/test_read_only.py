"""With BCACHE_READ_ONLY, a command that only looks at a policy changes none of it, not even its format."""

import shutil

import pytest

from tests.store import old_formats
from tests.support import peek


@pytest.mark.parametrize("fixture", old_formats.FIXTURES, ids=lambda path: path.name)
def test_looking_at_an_older_policy_leaves_every_byte(fixture, policy, bcache, tmp_path):
    shutil.copytree(fixture, policy)
    read_only = ["-s", "BCACHE_READ_ONLY=True"]
    url = bcache("list", "test", "--json", *read_only).json[0]["url"]
    commands = [
        ["stats"],
        ["stats", "test"],
        ["show", "test", url, "--reads"],
        ["select", "test", "h1::text"],
        ["check", "test"],
        ["history", "test"],
        ["changes", "test"],
        ["health"],
        ["health", "test"],
        ["report", "test", "-o", tmp_path / "report.html"],
        ["export", "test", tmp_path / "pages.warc.gz"],
        ["copy", "test", tmp_path / "copy"],
    ]
    for command in commands:
        assert "error:" not in bcache(*command, *read_only).err, command
        assert peek.contents(policy) == peek.contents(fixture), command
