"""What an output folder holds: parts, a receipt for each, and a marker once all are whole."""

import re
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from mlpserve.scoring.parts.places import Place
from mlpserve.scoring.scorer import ScoringSummary
from mlpserve.tables.spellings import Aspect

MARKER = "_SUCCESS"  # empty, as Spark and Hadoop write it

# A part, its receipt, the marker, or a killed task's draft of one of them. Nothing else is deleted.
_OURS = re.compile(r"(_receipts/)?\.?(part-[0-9]{5,}-[0-9a-f]{16}\.[a-z0-9.]+|_SUCCESS(\..+)?)")


@dataclass(frozen=True)
class Receipt:
    """Written after its part, so that a rerun can skip the part and still report its rows."""

    size: int
    summary: ScoringSummary
    spellings: tuple[tuple[tuple[str, Aspect], str], ...]  # with which its rows were read

    def write(self, place: Place, part: str) -> None:
        place.write(receipt_of(part), _JSON.dump_json(self))

    @staticmethod
    def read(place: Place, part: str) -> "Receipt | None":
        try:
            return _JSON.validate_json(place.read(receipt_of(part)) or b"")
        except ValidationError:
            return None


_JSON = TypeAdapter(Receipt)


def receipt_of(part: str) -> str:
    return f"_receipts/{part}.json"


def is_ours(key: str) -> bool:
    return bool(_OURS.fullmatch(key))
