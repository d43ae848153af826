"""Keeping a records folder within its age and size. Several processes may do so at once."""

from contextlib import suppress
from pathlib import Path

from mlpserve.records.layout import DRAFT, Segment, names_in, partition, recorded_models

_ABANDONED_SECONDS = 3600


def sweep(root: Path, max_seconds: float, max_bytes: float, now: float) -> None:
    """Remove the oldest files, and what killed writers left. No other file is ever touched."""
    kept: list[tuple[Segment, int]] = []
    for folder in (folder for model in recorded_models(root) for folder in model.folders()):
        current, replaced = partition(folder)
        for segment in replaced:
            segment.path.unlink(missing_ok=True)
        for segment in current:
            with suppress(FileNotFoundError):
                kept.append((segment, segment.path.stat().st_size))
        for draft in filter(None, map(DRAFT.fullmatch, names_in(folder))):
            if int(draft[2]) / 1e6 < now - _ABANDONED_SECONDS:
                (folder / draft[0]).unlink(missing_ok=True)
    excess = sum(size for _, size in kept) - max_bytes
    for segment, size in sorted(kept):
        if excess <= 0 and segment.first / 1e6 >= now - max_seconds:
            break
        segment.path.unlink(missing_ok=True)
        excess -= size
