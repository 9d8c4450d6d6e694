"""A script's HTTP client. It is imported at the first download, so that a replay doesn't load `requests`."""

import requests
from requests.adapters import HTTPAdapter

TIMEOUT_SECONDS = 180


class Client(requests.Session):
    """Holds the cookies of one chain of redirects, and takes its connections from a pool that all chains share."""

    def __init__(self, connections: HTTPAdapter) -> None:
        super().__init__()
        self.mount("http://", connections)
        self.mount("https://", connections)
        # Or it would send a login from ~/.netrc. That isn't in the key, so the user's page would pass for anybody's.
        self.trust_env = False
        self._follows_redirects = False

    def download(self, url: str, follow: bool) -> requests.Response:
        """GET a URL, with the proxies and the certificates that the environment names."""
        self._follows_redirects = follow
        environment = requests.Session().merge_environment_settings(url, {}, stream=None, verify=None, cert=None)
        return self.get(url, timeout=TIMEOUT_SECONDS, proxies=environment["proxies"], verify=environment["verify"])

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        # With only `allow_redirects=False`, requests would still parse the Location, and fail if it isn't UTF-8.
        return super().get_redirect_target(resp) if self._follows_redirects else None
