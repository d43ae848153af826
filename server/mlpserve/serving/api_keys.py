"""API keys."""

import hashlib
import hmac
import os
from collections.abc import Iterable, Mapping

from mlpserve.errors import InvalidInput, Unauthenticated
from mlpserve.serving.settings import API_KEYS_VARIABLE, Settings


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        # Digests are all one length, so a comparison does not even reveal the key's.
        self._digests = [_digest(key.encode()) for key in keys]
        self.required = bool(self._digests)

    @classmethod
    def read(cls, settings: Settings) -> "Keys":
        """A source that is named but holds no key is an error, never an open server."""
        sources = {}
        if API_KEYS_VARIABLE in os.environ:
            sources[API_KEYS_VARIABLE] = os.environ[API_KEYS_VARIABLE].split(",")
        if path := settings.api_keys_file:
            try:
                sources[str(path)] = path.read_text("utf-8-sig").splitlines()
            except (OSError, UnicodeError) as error:
                raise InvalidInput(f"cannot read the API keys in {path}: {error}") from None
        keys = []
        for source, lines in sources.items():
            found = [key for line in lines if (key := line.strip()) and not key.startswith("#")]
            if not found:
                raise InvalidInput(f"{source} holds no API key")
            keys += found
        return cls(keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keys) and self._digests == other._digests

    def admit(self, headers: Mapping[bytes, bytes]) -> bool:
        try:
            self.check(headers)
        except Unauthenticated:
            return False
        return True

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        if not self.required:
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = headers.get(b"x-api-key") or (token if scheme.lower() == b"bearer" else b"")
        if not offered:
            raise Unauthenticated("an API key is required: send `Authorization: Bearer KEY`")
        digest = _digest(offered.strip())
        if not sum(hmac.compare_digest(digest, known) for known in self._digests):
            raise Unauthenticated("the API key is not valid")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
