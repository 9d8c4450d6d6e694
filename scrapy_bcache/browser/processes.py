"""Ending a browser's processes, whatever state they are in and however this process ends."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import psutil

# Its input closes when this process ends, even by SIGKILL.
WATCHDOG = 'read _; folder=$1; shift; kill -9 "$@"; sleep 1; [ -z "$folder" ] || rm -rf -- "$folder"'
EXIT_SECONDS = 5


class Processes:
    """A driver program, the browser below it, and their temporary folder."""

    def __init__(self, pid: int, folder: str | None = None) -> None:
        self._folder = folder
        self._driver = psutil.Process(pid)
        self._known = [self._driver, *self._driver.children()]
        self._group = pid if os.name == "posix" and os.getpgid(pid) == pid else None
        self._watchdog = self._watch() if os.name == "posix" else None

    def _watch(self) -> "subprocess.Popen[bytes]":
        targets = [-self._group] if self._group else [process.pid for process in self._known]
        command = ["/bin/sh", "-c", WATCHDOG, "bcache-watchdog", self._folder or "", *map(str, targets)]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)

    def kill(self) -> None:
        """Kill the driver and everything below it, wait for them to go, and delete their folder."""
        doomed = self._family()
        if self._group:
            with contextlib.suppress(OSError):
                os.killpg(self._group, signal.SIGKILL)
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + EXIT_SECONDS
        while any(map(_runs, doomed)) and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._watchdog:
            self._watchdog.kill()
            self._watchdog.communicate()

    def _family(self) -> set[psutil.Process]:
        family = set(self._known)
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                family.update(process.children(recursive=True))
        return family


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
