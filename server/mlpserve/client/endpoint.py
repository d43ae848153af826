"""A server's address, and the credentials with which to call it."""

import os
import re
import ssl
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote as percent_encode
from urllib.parse import urlsplit

from mlpserve.errors import DeadlineExceeded, InvalidInput, MlpserveError, Unavailable, quote

File = str | os.PathLike[str]

_PORTS = {"http": 80, "https": 443, "grpc": 8001, "grpcs": 443}
_ROUTE = re.compile(r"/v[12]/models/[^/]+(:predict|:regress|/infer)$")


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    prefix: str  # the path under which a proxy offers the REST routes
    headers: dict[str, str] = field(repr=False)
    ca: File | None
    cert: File | None
    key: File | None

    @classmethod
    def of(
        cls, url: str, api_key: str | None, ca: File | None, cert: File | None, key: File | None
    ) -> Self:
        if "@" in url:
            raise InvalidInput("the URL must hold no user or password; pass api_key")
        try:
            parts = urlsplit(url.strip())
            scheme, host = parts.scheme, (parts.hostname or "").encode("idna").decode()
            prefix = percent_encode(parts.path.rstrip("/"), safe="/%:")
            port = _PORTS[scheme] if parts.port is None else parts.port
            if scheme not in _PORTS or not host or parts.query or (prefix and "grpc" in scheme):
                raise ValueError
        except (ValueError, KeyError):
            raise InvalidInput(
                f"{quote(url)} is not a server's URL, such as http://localhost:8000 or "
                "grpc://localhost:8001 (https and grpcs use TLS)"
            ) from None
        if route := _ROUTE.search(prefix):
            raise InvalidInput(f"give the server's URL without the route {quote(route[0])}")
        if (ca or cert or key) and not scheme.endswith("s"):
            raise InvalidInput(f"the TLS files would go unused: write {scheme}s://")
        if bool(cert) != bool(key):
            raise InvalidInput("tls_cert and tls_key go together")
        token = (api_key or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("the API key must be one line of ASCII text")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return cls(scheme, host, port, prefix, headers, ca, cert, key)

    @property
    def grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}{self.prefix}"

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.scheme.endswith("s"):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            files = ", ".join(str(file) for file in (self.ca, self.cert, self.key) if file)
            raise InvalidInput(f"cannot use the TLS files {files}: {error}") from None
        return context

    def unreachable(self, cause: object) -> Unavailable:
        return Unavailable(f"cannot reach {self}: {cause}")

    def timed_out(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"{self} did not answer within the timeout")

    def unreadable_reply(self) -> MlpserveError:
        return MlpserveError(
            f"the reply from {self} is not one that this mlpserve can read; "
            "by default, http:// goes with port 8000 and grpc:// with port 8001"
        )
