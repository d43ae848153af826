"""Object stores: S3, Google Cloud Storage and Azure. Importing this loads no library for them."""

import os
from pathlib import Path

from mlpserve.base import extras
from mlpserve.bundles.store import Store


def is_url(location: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(location)


def open_store(models: str | os.PathLike[str]) -> Store:
    """The models in a folder, or in the bucket that a URL names."""
    if not is_url(models):
        return Store(Path(models))
    extras.require("buckets")
    from mlpserve.buckets.store import BucketStore

    return BucketStore(os.fspath(models))
