"""The objects below one URL. Only this module calls obstore, which finds its own credentials."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import obstore
from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from mlpserve.buckets.entry import Entry
from mlpserve.errors import InvalidInput, Unavailable

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode, UpdateVersion

_STORES: dict[str, Any] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_URL = re.compile(r"(s3|gs|az)://([A-Za-z0-9._-]+)((?:/(?!\.\.?(?:/|$))[^/?#\x00-\x1f]+)*)/?")
_PLACES = re.compile(r"(AWS|AZURE|AZURE_STORAGE)_(ENDPOINT(_URL(_S3)?)?|ACCOUNT_NAME)")
# The library's own default keeps trying for three minutes.
_RETRIES = {"max_retries": 4, "retry_timeout": timedelta(seconds=20)}
_RANGE_BYTES = 1 << 24  # each request must end within the library's time limit
# The library's messages quote replies and URLs, which can hold keys and tokens. Only these parts
# of one are ever repeated.
_HARMLESS = re.compile(
    r"(?<=<Code>)[A-Za-z]{1,40}(?=</Code>)|(?<=status code: )[0-9]{3}"
    r"|Connection refused|Connection reset|dns error|TimedOut|BadScheme|InvalidCertificate"
    r"|Account must be specified|Received redirect without LOCATION|latest/api/token"
    r"|InvalidUri|InvalidHeaderValue"
)
_PLAINER = {
    "InvalidUri": "the endpoint is not a URL such as https://HOST:PORT",
    "InvalidHeaderValue": "a credential holds a line break or another control character",
    "TimedOut": "timed out",
    "BadScheme": "an http:// endpoint needs AWS_ALLOW_HTTP=true",
    "Account must be specified": "AZURE_STORAGE_ACCOUNT_NAME is not set",
    "Received redirect without LOCATION": "the bucket is not in AWS_REGION",
    "latest/api/token": "no credentials were found",
}
_FAILURES = (exceptions.BaseError, OSError, ValueError)
_PANIC = "PanicException"  # a Rust library's, which cannot be imported and is no `Exception`


@dataclass(frozen=True)
class Revision:
    """An object's content, with the proof of it that `Bucket.replace` needs."""

    content: bytes
    entry: Entry
    proof: "UpdateVersion"


class Bucket:
    """Keys are relative to the URL. Any failure is `Unavailable`. Only the URL is pickled."""

    def __init__(self, url: str) -> None:
        if not (match := _URL.fullmatch(url)):
            # Not quoted, since a URL of another form may hold a password or a signature.
            raise InvalidInput(
                "a bucket's URL is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or "
                "az://CONTAINER/PREFIX; credentials and endpoints come from the environment"
            )
        self._scheme, self._name, self._prefix = match[1], match[2], match[3][1:]
        self.url = url.removesuffix("/")

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[type["Bucket"], tuple[str]]:
        return Bucket, (self.url,)

    @property
    def identity(self) -> str:
        """Tells apart buckets of one name on different servers."""
        places = sorted(os.environ[name] for name in os.environ if _PLACES.fullmatch(name))
        return " ".join([self.url, *places])

    def entries(self) -> dict[str, Entry]:
        with self._explained("list"):
            found = {meta["path"]: _entry(meta) for meta in obstore.list(self._store).collect()}
        # Consoles and Hadoop stand in for a folder with an empty object.
        folders = {key[:at] for key in found for at, mark in enumerate(key) if mark == "/"} | {""}
        return {key: entry for key, entry in found.items() if entry.size or key not in folders}

    def entry(self, key: str) -> Entry | None:
        with self._explained("read", key), suppress(FileNotFoundError):
            return _entry(obstore.head(self._store, key))
        return None

    def revision(self, key: str) -> Revision | None:
        with self._explained("read", key), suppress(FileNotFoundError):
            found = obstore.get(self._store, key)
            meta = found.meta
            proof: UpdateVersion = {"e_tag": meta["e_tag"]}
            if meta["version"]:  # Google's store compares this instead
                proof["version"] = meta["version"]
            return Revision(bytes(found.bytes()), _entry(meta), proof)
        return None

    def read(self, key: str) -> bytes | None:
        found = self.revision(key)
        return None if found is None else found.content

    def download(self, key: str, entry: Entry, path: Path, span: range | None = None) -> None:
        """Copy the object, or a span of its bytes, to the same place in a local file.

        Fails if the object is no longer the one that `entry` describes.
        """
        span = range(entry.size) if span is None else span
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(span.start)
            for start in span[::_RANGE_BYTES]:
                wanted = (start, min(start + _RANGE_BYTES, span.stop))
                with self._explained("read", key):
                    found = obstore.get(self._store, key, options={"range": wanted})
                    unchanged, content = _entry(found.meta) == entry, found.bytes()
                if not unchanged:
                    raise Unavailable(f"{self}/{key} changed while it was being read")
                file.write(content)

    def write(self, key: str, content: bytes | Path) -> None:
        """The object appears whole, or not at all."""
        with self._explained("write", key):
            obstore.put(self._store, key, content)

    def replace(self, key: str, content: bytes, before: Revision | None) -> bool:
        """Write only if the object is still `before`, or still absent. Says whether it was."""
        mode: PutMode = "create" if before is None else before.proof
        lost = (exceptions.AlreadyExistsError, exceptions.PreconditionError)
        with self._explained("write", key), suppress(*lost):
            obstore.put(self._store, key, content, mode=mode)
            return True
        # A request that succeeded, but whose reply was lost, is sent again and then refused.
        return self.read(key) == content

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._explained("delete", key), suppress(FileNotFoundError):
                obstore.delete(self._store, key)

    @cached_property
    def _store(self) -> Any:
        return _STORES[self._scheme](self._name, prefix=self._prefix or None, retry_config=_RETRIES)

    @contextmanager
    def _explained(self, action: str, key: str = "") -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not isinstance(error, _FAILURES) and type(error).__name__ != _PANIC:
                raise
            parts = (_PLAINER.get(part, part) for part in _HARMLESS.findall(str(error)))
            cause = ", ".join(dict.fromkeys(parts)) or type(error).__name__
            raise Unavailable(f"cannot {action} {self}/{key}: {cause}") from None


def _entry(meta: "ObjectMeta") -> Entry:
    return Entry(meta["size"], (meta["e_tag"] or str(meta["last_modified"])).strip('"'))
