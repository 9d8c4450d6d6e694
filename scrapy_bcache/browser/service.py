"""Starting and stopping one Selenium driver: a local one, a remote one or the user's own.

A local browser's processes are ended whatever state they are in, and however this process ends.
"""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from typing import Any

import psutil
from selenium import webdriver
from selenium.webdriver.common.proxy import Proxy, ProxyType
from selenium.webdriver.remote.client_config import ClientConfig

from .config import BrowserConfig, browser_options
from .errors import RenderFailed
from .installed import locate
from .job import is_loopback

QUIT_SECONDS = 5  # for a driver to quit when asked
EXIT_SECONDS = 5  # for processes to go when killed
COMMAND_SECONDS = 120
# A shell that waits for its input to close, which happens when this process ends, even by SIGKILL. It then kills the
# processes that it was given, and deletes their folder.
WATCHDOG = 'read _; folder=$1; shift; kill -9 "$@"; sleep 1; [ -z "$folder" ] || rm -rf -- "$folder"'


class DriverService:
    """The life of one driver. `stop` may come from any thread at any time, also while `start` runs."""

    def __init__(self, config: BrowserConfig, proxy: dict[str, Any] | None = None) -> None:
        self._config = config
        self._proxy = proxy  # for the whole browser, in WebDriver's form
        self._folder: str | None = None
        self._lock = threading.Lock()
        self._stopped = False
        self._service: Any = None
        self._processes: Processes | None = None
        self._to_quit: Any = None

    def start(self) -> Any:
        """Start the driver and its browser, and return the Selenium driver."""
        _quieten_logs()
        if self._config.factory:
            return self._adopt(self._config.factory())
        if self._config.remote:
            return self._adopt(self._connect(self._config.remote, self._config.name or "firefox"))
        name, browser, program = locate(self._config)
        return self._connect(self._start_service(name, program), name, browser)

    def stop(self) -> None:
        """End whatever has been started so far."""
        with self._lock:
            self._stopped = True
            driver = self._to_quit
            processes = self._processes
            self._to_quit = None
            self._processes = None
            if driver:
                _quit(driver)
            if processes:
                processes.kill()
            if self._service:
                self._service.stop()

    def _connect(self, url: str, name: str, browser: str | None = None) -> Any:
        options = browser_options(name, self._config)
        if browser:
            options.binary_location = browser
        if self._proxy:
            options.set_capability("proxy", self._proxy)
        if name == "firefox" and self._folder:
            # An old Firefox can't be told to refuse downloads, so any that slip through go with its folder.
            options.set_preference("browser.download.folderList", 2)
            options.set_preference("browser.download.dir", self._folder)
        route = Proxy({"proxyType": ProxyType.DIRECT if is_loopback(url) else ProxyType.SYSTEM})
        client = ClientConfig(url, proxy=route, timeout=COMMAND_SECONDS)
        return webdriver.Remote(url, options=options, client_config=client)

    def _start_service(self, name: str, program: str) -> str:
        """Start geckodriver or chromedriver, and return its URL."""
        service_class = webdriver.FirefoxService if name == "firefox" else webdriver.ChromeService
        with self._lock:
            self._check_running()
            # A snap has a /tmp of its own, and wouldn't find our folder.
            folder = None if program.startswith("/snap/") else tempfile.mkdtemp(prefix="bcache-")
            self._folder = folder
            env = {**os.environ, "TMPDIR": folder} if folder else None
            # In a session of its own, the browser finishes its page when Ctrl-C asks for a clean stop.
            self._service = service_class(program, env=env, popen_kw={"start_new_session": True})
            try:
                self._service.start()
            except BaseException:
                if folder:
                    os.rmdir(folder)
                raise
            self._processes = Processes(self._service.process.pid, folder)
        return str(self._service.service_url)

    def _adopt(self, driver: Any) -> Any:
        """Take charge of a driver that we haven't started. Only a local one has a process."""
        service = getattr(driver, "service", None)
        process = getattr(service, "process", None)
        with self._lock:
            self._to_quit = driver
            self._processes = Processes(process.pid) if process else None
        if self._stopped:
            self.stop()
        self._check_running()
        return driver

    def _check_running(self) -> None:
        if self._stopped:
            raise RenderFailed("the browser was closed while it started")


def _quit(driver: Any) -> None:
    """Ask a driver to quit, without trusting it to answer."""

    def quit_quietly() -> None:
        with contextlib.suppress(Exception):
            driver.quit()

    thread = threading.Thread(target=quit_quietly, name="bcache-browser-quit", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python 3.12 starts no thread at exit
        quit_quietly()
    else:
        thread.join(QUIT_SECONDS)


def _quieten_logs() -> None:
    """Keep Selenium from logging page source and cookies, as it does at Scrapy's default level of DEBUG."""
    selenium = logging.getLogger("selenium")
    if selenium.level == logging.NOTSET:
        selenium.setLevel(logging.INFO)
    logging.getLogger("urllib3.connectionpool").addFilter(_is_not_driver_traffic)


def _is_not_driver_traffic(record: logging.LogRecord) -> bool:
    return "/session" not in record.getMessage() and "bcache-browser" not in (record.threadName or "")


class Processes:
    """A driver program, the browser below it, and their temporary folder."""

    def __init__(self, pid: int, folder: str | None = None) -> None:
        self._folder = folder
        self._driver = psutil.Process(pid)
        self._known = [self._driver, *self._driver.children()]
        # A factory's driver may be in our own process group, which mustn't be killed.
        leads_its_group = os.name == "posix" and os.getpgid(pid) == pid
        self._group = pid if leads_its_group else None
        self._watchdog = self._watch() if os.name == "posix" else None

    def _watch(self) -> "subprocess.Popen[bytes]":
        targets = [process.pid for process in self._known]
        if self._group:
            targets = [-self._group]  # that is how `kill` is given a group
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
