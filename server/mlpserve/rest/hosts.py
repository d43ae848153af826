"""Keeping other sites' web pages away from a server that has no API key.

A page can post to loopback from its visitor's browser, which then sends a foreign `Origin`. It can
also point its own name at loopback, and the browser then sends a foreign `Host`.
"""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from mlpserve.errors import Forbidden, quote
from mlpserve.serving.settings import Settings


class Hosts:
    def __init__(self, settings: Settings, keyed: bool) -> None:
        self._allowed = {_name(host) for host in settings.allow_host} - {""}
        local = (address := _address(settings.host)) is not None and address.is_loopback
        self._applies = not keyed and (local or bool(self._allowed))

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        if not self._applies:
            return
        host = headers.get(b"host", b"localhost").decode("latin-1").strip().lower()
        name = _name(host)
        if not (name in self._allowed or name.rpartition(".")[2] == "localhost" or _address(name)):
            raise _refusal("Host", host)
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").lower()
            if origin.partition("://")[2] != host and _name(origin) not in self._allowed:
                raise _refusal("Origin", origin)


def _name(place: str) -> str:
    """The host name in a URL, or in `name:port`."""
    try:
        return (urlsplit(place if "://" in place else f"//{place}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _refusal(header: str, value: str) -> Forbidden:
    return Forbidden(
        f"the {header} {quote(value)} is not this server's; "
        "to accept it, start the server with --allow-host NAME, or with an API key"
    )
