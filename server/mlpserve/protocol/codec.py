"""What the codecs have in common. Each has a server's half and a caller's half."""

from collections.abc import Callable
from typing import Any, Protocol

from google.protobuf.message import DecodeError

from mlpserve.features.validator import Rows, Validator
from mlpserve.prediction import Prediction
from mlpserve.protocol.fast_json import NamedRows

# What reading a reply raises when it is not in the codec's dialect.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, DecodeError)


class Model(Protocol):
    """What a decoder needs to know about the version that will answer."""

    name: str
    outputs: tuple[str, ...]
    validator: Validator
    named_rows: NamedRows


Encode = Callable[[Prediction], Any]
# A request's rows, the function that writes its reply, and its timeout in seconds if it has one.
Decoded = tuple[Rows, Encode, float | None]
# Takes the request's payload. It may run on any thread.
Decode = Callable[[Any, Model], Decoded]
