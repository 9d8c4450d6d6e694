"""Which browser to run, and how."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import ConfigError

NAMES = ("firefox", "chromium", "chrome")
PROFILE_OPTIONS = ("user-data-dir", "profile")
OLDEST_FIREFOX = 140
FULL_FIREFOX = 149  # the first that has every command; older ones are worked around
OLDEST_CHROMIUM = 150  # that has been tested; an older one is refused only if it lacks a command
CHROMIUM_ARGUMENTS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--disable-breakpad",
    "--no-pings",
    "--no-first-run",
    "--disable-dev-shm-usage",
    "--disable-features=AutofillServerCommunication,OptimizationHints,MediaRouter,Translate,"
    "NetworkTimeServiceQuerying,BackForwardCache,HttpsUpgrades,"
    # These cost processor time on every page, for a window that nobody sees.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,RenderDocument",
)
# geckodriver already turns off updates, telemetry and safe browsing.
FIREFOX_PREFERENCES = {
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.prefetch-next": False,
    "network.http.speculative-parallel-limit": 0,
    "dom.push.connection.enabled": False,
    "browser.region.update.enabled": False,
    "browser.region.network.url": "",
    "media.gmp-manager.updateEnabled": False,
    "extensions.systemAddon.update.enabled": False,
    "browser.sessionhistory.max_total_viewers": 0,
    "dom.security.https_first": False,
    "browser.chrome.site_icons": False,
    # These cost processor time on every page, for a window that nobody sees.
    "fission.bfcacheInParent": False,
    "places.history.enabled": False,
    "browser.cache.disk.enable": False,
    "browser.newtab.preload": False,
    "browser.pagethumbnails.capturing_disabled": True,
    "browser.translations.enable": False,
    "reader.parse-on-load.enabled": False,
    "ui.prefersReducedMotion": 1,
    # The default asks a server that hangs up ten times per try.
    "network.http.request.max-attempts": 2,
    # A request's proxy must not be bypassed, for this machine's addresses or when it is down.
    "network.proxy.allow_hijacking_localhost": True,
    "network.proxy.failover_direct": False,
}


@dataclass(frozen=True)
class BrowserConfig:
    """The user's choice of a browser: a local one, one on a Selenium server, or one that a factory makes."""

    name: str | None = None  # None takes the first one installed
    driver_path: str | None = None
    browser_path: str | None = None
    arguments: tuple[str, ...] = ()
    remote: str | None = None
    factory: Callable[[], Any] | None = None
    headless: bool = True
    verify_certificates: bool = True

    def check(self) -> None:
        """Raise `ConfigError` for a choice that can't work."""
        if self.name not in (None, *NAMES):
            raise ConfigError(
                f"the browser is {self.name!r}; use firefox, chromium or chrome, or give a driver factory"
            )
        for option in PROFILE_OPTIONS:
            if self.has_option(option):
                raise ConfigError(
                    f"the browser argument --{option} can't apply, as pages load in private sessions; "
                    "remove it, and put any login cookies in the request"
                )

    def has_option(self, name: str) -> bool:
        """Return whether the user's arguments include this option, with any dashes and any value."""
        for argument in self.arguments:
            option, _, _value = argument.lstrip("-").partition("=")
            if option == name:
                return True
        return False


def browser_options(name: str, config: BrowserConfig) -> Any:
    """Return the Selenium options that the named browser starts with."""
    options = _firefox(config) if name == "firefox" else _chromium(config)
    for argument in config.arguments:
        options.add_argument(argument)
    options.enable_bidi = True
    options.accept_insecure_certs = not config.verify_certificates
    options.unhandled_prompt_behavior = "dismiss"
    return options


def _firefox(config: BrowserConfig) -> Any:
    from selenium.webdriver.firefox.options import Options

    options = Options()
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)  # type: ignore[arg-type]
    if config.headless and not config.has_option("headless"):
        options.add_argument("-headless")
    return options


def _chromium(config: BrowserConfig) -> Any:
    from selenium.webdriver.chrome.options import Options

    options = Options()
    for argument in CHROMIUM_ARGUMENTS:
        options.add_argument(argument)
    if config.headless and not config.has_option("headless"):
        options.add_argument("--headless=new")
    # Chromium refuses to start as root with its sandbox on.
    if not config.remote and os.name == "posix" and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return options
