"""Finding browsers and their drivers on this machine. Nothing is downloaded."""

import os
from shutil import which
from typing import NamedTuple

from .config import NAMES, BrowserConfig
from .errors import BrowserUnavailable

DRIVERS = {"firefox": "geckodriver", "chromium": "chromedriver", "chrome": "chromedriver"}
PROGRAMS = {
    "firefox": (
        # The `firefox` on Ubuntu's PATH is a launcher that geckodriver rejects.
        "/snap/firefox/current/usr/lib/firefox/firefox",
        "firefox-esr",
        "firefox",
        "/Applications/Firefox.app/Contents/MacOS/firefox",
        r"C:\Program Files\Mozilla Firefox\firefox.exe",
    ),
    "chromium": ("chromium", "chromium-browser", "/Applications/Chromium.app/Contents/MacOS/Chromium"),
    "chrome": (
        "google-chrome",
        "google-chrome-stable",
        "chrome",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
        r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    ),
}
# scrapy-selenium calls both of them "chrome".
ALTERNATIVES = {"firefox": ("firefox",), "chromium": ("chromium", "chrome"), "chrome": ("chrome", "chromium")}
FIREFOX = "Firefox and geckodriver (https://github.com/mozilla/geckodriver/releases)"
CHROMIUM = "Chromium or Chrome and chromedriver (on Debian: apt install chromium chromium-driver)"


class Installation(NamedTuple):
    """A browser's name, and the paths of its program and of its driver."""

    name: str
    browser: str
    driver: str


def installed_browsers() -> list[str]:
    """Return the names of the browsers that are here together with their driver, the default one first."""
    return [name for name in NAMES if _find(name, BrowserConfig())]


def locate(config: BrowserConfig) -> Installation:
    """Find the browser that `config` asks for, or raise an error that says what to install."""
    for path in (config.driver_path, config.browser_path):
        if path and not which(path):
            raise BrowserUnavailable(f"{path} is not a program; correct the path of the browser or driver")
    names = _candidates(config)
    for name in names:
        if found := _find(name, config):
            return found
    wanted = dict.fromkeys(FIREFOX if name == "firefox" else CHROMIUM for name in names)
    raise BrowserUnavailable(f"no browser with its driver is on PATH; install {', or '.join(wanted)}")


def _candidates(config: BrowserConfig) -> tuple[str, ...]:
    if config.name:
        return ALTERNATIVES[config.name]
    # A path such as /opt/geckodriver says which browser is meant.
    hint = os.path.basename(config.driver_path or config.browser_path or "").lower()
    if "chrom" in hint:
        return ALTERNATIVES["chromium"]
    if "gecko" in hint or "firefox" in hint:
        return ALTERNATIVES["firefox"]
    return NAMES


def _find(name: str, config: BrowserConfig) -> Installation | None:
    programs = (config.browser_path,) if config.browser_path else PROGRAMS[name]
    browser = next(filter(None, map(which, programs)), None)
    driver = which(config.driver_path or DRIVERS[name])
    return Installation(name, browser, driver) if browser and driver else None
