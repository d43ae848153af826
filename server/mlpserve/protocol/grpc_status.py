"""The one table from error to gRPC status."""

import orjson
from grpc import StatusCode

from mlpserve import errors

ERROR_KEY = "mlpserve-error"  # the error's class: two of them share RESOURCE_EXHAUSTED
DETAILS_KEY = "mlpserve-details-bin"

CODES: dict[type[errors.MlpserveError], StatusCode] = {
    errors.InvalidInput: StatusCode.INVALID_ARGUMENT,
    errors.Unsupported: StatusCode.UNIMPLEMENTED,
    errors.Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.Forbidden: StatusCode.PERMISSION_DENIED,
    errors.ModelNotFound: StatusCode.NOT_FOUND,
    errors.TooLarge: StatusCode.RESOURCE_EXHAUSTED,
    errors.Overloaded: StatusCode.RESOURCE_EXHAUSTED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.DeadlineExceeded: StatusCode.DEADLINE_EXCEEDED,
}
# Clients drop a reply whose trailers pass 8 KiB, and both parts grow as they are encoded.
_MAX_MESSAGE_BYTES = 1000
_MAX_DETAILS_BYTES = 3000

Trailers = list[tuple[str, str | bytes]]


def status_of(error: errors.MlpserveError) -> tuple[StatusCode, str, Trailers]:
    trailers: Trailers = [(ERROR_KEY, type(error).__name__)]
    details = [*error.details]
    while details and len(encoded := orjson.dumps(details)) > _MAX_DETAILS_BYTES:
        details.pop()
    if details:
        trailers.append((DETAILS_KEY, encoded))
    message = str(error).encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    return CODES.get(type(error), StatusCode.INTERNAL), message, trailers
