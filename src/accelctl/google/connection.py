"""HTTP connections, through the proxy and with the certificates that gcloud would use."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from accelctl.google.config import GcloudConfig
from accelctl.model.errors import BadInput, Unreachable

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

_CONNECT_SECONDS = 10
_READ_SECONDS = 60


class NoReply(Unreachable):
    def __init__(self, host: str, cause: object, maybe_sent: bool) -> None:
        super().__init__(f"cannot reach {host} ({cause}). Check the network and any proxy.")
        self.maybe_sent = maybe_sent


def proxy_for(url: SplitResult, config: GcloudConfig) -> str | None:
    def variable(name: str) -> str:
        return config.environment.get(name) or config.environment.get(name.upper(), "")

    exempt = [each.strip().lstrip(".").lower() for each in variable("no_proxy").split(",") if each.strip()]
    if any(each in ("*", url.netloc) or f".{url.hostname}".endswith(f".{each}") for each in exempt):
        return None
    if address := config.get("proxy/address"):
        user, password = (quote(config.get(f"proxy/{each}") or "", safe="") for each in ("username", "password"))
        login = f"{user}:{password}@" if user else ""
        return f"{config.get('proxy/type') or 'http'}://{login}{address}:{config.get('proxy/port') or 80}"
    proxy = variable(f"{url.scheme}_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


class Connections:
    """Safe to share among threads."""

    def __init__(self, config: GcloudConfig) -> None:
        self._config = config
        self._pools: dict[str | None, PoolManager] = {}
        self._lock = threading.Lock()

    def _new_pool(self, proxy: str | None) -> "PoolManager":
        import urllib3

        settings: dict[str, Any] = {"maxsize": 32, "ca_certs": self._config.get("core/custom_ca_certs_file")}
        if not proxy:
            return urllib3.PoolManager(**settings)
        parts = urlsplit(proxy)
        if parts.scheme not in ("http", "https"):
            raise BadInput(f"a proxy of type {parts.scheme} cannot be used. Set https_proxy to an HTTP proxy.")
        login, _, address = parts.netloc.rpartition("@")
        headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
        return urllib3.ProxyManager(f"{parts.scheme}://{address}", proxy_headers=headers, **settings)

    def exchange(
        self,
        method: str,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
        *,
        direct: bool = False,
        stream: bool = False,
    ) -> "BaseHTTPResponse":
        """One try, following no redirect. `direct` goes round any proxy."""
        from urllib3 import Timeout, exceptions

        parts = urlsplit(url)
        proxy = None if direct else proxy_for(parts, self._config)
        with self._lock:
            pool = self._pools[proxy] = self._pools[proxy] if proxy in self._pools else self._new_pool(proxy)
        timeout = Timeout(connect=_CONNECT_SECONDS, read=_READ_SECONDS)
        try:
            return pool.request(
                method, url, body, headers=headers, retries=False, timeout=timeout, preload_content=not stream
            )
        except exceptions.HTTPError as error:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            never_left = isinstance(error, exceptions.ConnectTimeoutError) or hasattr(cause, "verify_code")
            raise NoReply(parts.netloc, getattr(cause, "strerror", None) or cause, not never_left) from None
