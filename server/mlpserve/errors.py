"""The error family. Each edge (command line, REST, gRPC) has one table from these to a status."""

import difflib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

_LIKENESS = 0.65  # below this, an unknown name is not taken for a misspelling


@dataclass(frozen=True, slots=True)
class Remark:
    """A fault or a warning about one place in the input. Rows count from 0."""

    row: int | None
    feature: str | None
    message: str

    def __str__(self) -> str:
        place = [] if self.row is None else [f"row {self.row}"]
        if self.feature is not None:
            place.append(f"feature {quote(self.feature)}")
        return f"{', '.join(place)}: {self.message}" if place else self.message


@dataclass(frozen=True, slots=True)
class Unlisted(Remark):
    """Ends a list of warnings that was cut short."""

    count: int

    @classmethod
    def of(cls, count: int) -> Self:
        return cls(None, None, f"{count:,} more warnings are not listed", count)


class MlpserveError(Exception):
    """Anything that mlpserve raises on purpose. The message is fit to show to a user."""

    def __init__(self, message: str, details: Sequence[Remark] = ()) -> None:
        super().__init__(message)
        self.details = tuple(details)

    @classmethod
    def of(cls, faults: Sequence[Remark], total: int = 1) -> Self:
        """Report the first of `total` faults, with those in `faults` as details."""
        more = f" (and {total - 1:,} more)" if total > 1 else ""
        return cls(f"{faults[0]}{more}", faults)


class InvalidInput(MlpserveError):
    """Rows, a table, a recipe or an option cannot be used as given."""


class ModelNotFound(MlpserveError):
    """No model or version goes by that name."""


class InvalidBundle(MlpserveError):
    """A bundle is incomplete, damaged or of a newer format."""


class DeviceUnavailable(MlpserveError):
    """The device that was asked for cannot run the model."""


class MissingExtra(MlpserveError):
    """An optional dependency is not installed."""


class TrainingFailed(MlpserveError):
    """Training diverged, or the exports disagree. Nothing was published."""


class ModelFault(MlpserveError):
    """The model failed on valid rows, or returned something other than finite numbers."""


class DeviceFault(ModelFault):
    """The GPU failed a batch. Nothing moves to the CPU because of it."""


class Unauthenticated(MlpserveError):
    """The API key is missing or wrong."""


class Forbidden(MlpserveError):
    """The request may come from another site's web page, and the server has no API key."""


class Unsupported(MlpserveError):
    """The request uses a part of a protocol that mlpserve does not implement."""


class TooLarge(MlpserveError):
    """The request is beyond a stated limit of size."""


class Overloaded(MlpserveError):
    """The queue is full. The request was not run, and may be sent again."""


class Unavailable(MlpserveError):
    """The server or the model cannot take requests at present."""


class DeadlineExceeded(MlpserveError):
    """The caller's deadline passed first."""


class InputWarning(UserWarning):
    """A prediction was made from an unusual value, or was cut off at a bound."""


def quote(value: object, limit: int = 60) -> str:
    """Show a user's value inside a message: on one line, as JSON would spell it, and cut short."""
    if isinstance(value, str):
        text = json.dumps(value[: limit + 1], ensure_ascii=False)
        # A lone surrogate could not be encoded in a reply.
        text = text.encode(errors="replace").decode()
    elif isinstance(value, float):
        text = f"{value:.12g}"
    elif value is None or isinstance(value, bool):
        text = json.dumps(value)
    elif isinstance(value, list | tuple | dict):
        text = "an object" if isinstance(value, dict) else "a list"
    else:
        text = str(value)
    return text if len(text) <= limit + 2 else f"{text[:limit]}..."


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: `; did you mean "x"?`, if one is near it."""
    wanted, folded = name[:200].casefold(), {one.casefold(): one for one in known}
    match = difflib.get_close_matches(wanted, folded, n=1, cutoff=_LIKENESS)
    match += [one for one in folded if len(wanted) > 3 and wanted in one]
    return f"; did you mean {quote(folded[match[0]])}?" if match else ""
