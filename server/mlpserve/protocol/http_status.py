"""The one table from error to HTTP status. The client reads it backwards."""

from mlpserve import errors

STATUSES: dict[type[errors.MlpserveError], int] = {
    errors.InvalidInput: 400,
    errors.Unsupported: 400,  # not 501: a proxy would count it against the server, and retry it
    errors.Unauthenticated: 401,
    errors.ModelNotFound: 404,
    errors.TooLarge: 413,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.DeadlineExceeded: 504,
}
