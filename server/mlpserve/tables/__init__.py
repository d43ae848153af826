"""Reading and writing users' tables. Training, `evaluate` and `predict` share this one reader."""

import importlib
from typing import TYPE_CHECKING, Any

from mlpserve.tables.options import ReadOptions

if TYPE_CHECKING:
    from mlpserve.tables.source import Source
    from mlpserve.tables.table import Table
    from mlpserve.tables.whole import read_table

__all__ = ["ReadOptions", "Source", "Table", "read_table"]

# Imported on first use: the command line declares the options without loading polars.
_HOMES = {"Source": "source", "read_table": "whole", "Table": "table"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
