"""A recording's files: damage gets a message with its place, and a write is all or nothing."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from scrapy_bcache.errors import BCacheError, ConfigError
from scrapy_bcache.testing.recordings import files
from scrapy_bcache.testing.recordings.folder import replace_files

MANIFEST = "bcache-recording.json"


@pytest.fixture
def folder(tmp_path):
    """A recording in the present format."""
    recording = files.read(Path(__file__).parent.parent / "fixtures/recording-1/recorded")
    replace_files(tmp_path / "recorded", files.files_of(recording))
    return tmp_path / "recorded"


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (MANIFEST, '"format": 2', '"format": 3', "was written by a later version"),
        (MANIFEST, '"format": 2,', '"format": 2', "line 3, column 3: Expecting ',' delimiter"),
        (MANIFEST, '  "spider":', '<<<<<<< HEAD\n  "spider":', "line 3: a merge conflict"),
        (MANIFEST, '"items"', '"item"', 'page "api-api": "item" means nothing here'),
        (MANIFEST, '"items": [', '"items": [7,', 'page "api-api": number 1 of "items" must be an object'),
        (MANIFEST, '"callback": "home",', "", 'page "home-login": "callback" is missing'),
        (MANIFEST, '"parent": "start"', '"parent": "begin"', 'page "parse-login": its parent "begin" is no page'),
        (MANIFEST, '"time": "', '"time": "about ', '"time" must be a time'),
        (MANIFEST, '"name": "api-api"', '"name": "../api"', 'page 4: "../api" is no name'),
        (MANIFEST, '"north"', "7", '"arguments": "shop" must be a text'),
        ("pages/book-book-2.html", "<html>", "<html>\n<<<<<<< HEAD\n", "line 2: a merge conflict"),
        ("pages/api-api.response.json", "200", '"OK"', '"status" must be a whole number'),
        ("pages/book-book-2.response.json", '"nodes"', '"node"', '"thin" is damaged'),
    ],
)
def test_damage_is_named_with_its_file_and_place(folder, file, old, new, message):
    text = (folder / file).read_text(encoding="utf-8")
    (folder / file).write_text(text.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(BCacheError) as raised:
        files.read(folder)
    assert str(raised.value).startswith(str(folder / file)) and message in str(raised.value)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_write_that_stops_at_any_step_leaves_the_old_recording_or_the_new(folder, tmp_path, monkeypatch, error):
    old = files.files_of(recording := files.read(folder))
    recording.pages.pop()
    for page in recording.pages[1:]:
        page.response = page.response._replace(meta={"changed": True})
    new = files.files_of(recording)

    def failing(original):
        def step(*arguments):
            nonlocal steps_left
            steps_left -= 1
            if steps_left < 0:
                raise error
            return original(*arguments)

        return step

    found = []
    for steps in range(12):
        steps_left = steps
        copy = shutil.copytree(folder, tmp_path / str(steps))
        with monkeypatch.context() as patch:
            for owner, name in (os, "fsync"), (Path, "rename"), (Path, "replace"):
                patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                replace_files(copy, new)
            except (Killed, ConfigError):
                assert steps_left < 0
        found.append([old, new].index(files.files_of(files.read(copy))))
        replace_files(copy, new)
        assert {path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()} == set(new)
    assert found == sorted(found) and set(found) == {0, 1}
