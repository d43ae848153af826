"""The ids by which callers later send each row's actual value. 7 and "7" are the same id."""

from typing import Any

from mlpserve.errors import InvalidInput, Remark, quote

MAX_ID_CHARACTERS = 256


def read_ids(sent: Any, rows: int) -> list[str]:
    """One id for each row, as text. Raises `InvalidInput`."""
    if type(sent) is not list:
        raise InvalidInput(f"the ids must be a list with one for each row, not {quote(sent)}")
    if len(sent) != rows:
        raise InvalidInput(f"the ids must be one for each row, but {len(sent):,} came for {rows:,}")
    ids: list[str] = []
    for one in sent:
        if type(one) is int:
            one = str(one)
        if type(one) is not str or not 0 < len(one) <= MAX_ID_CHARACTERS:
            wanted = f"an integer, or text of 1 to {MAX_ID_CHARACTERS} characters"
            shown = repr(one) if type(one) is float else quote(one)
            raise InvalidInput.of([Remark(len(ids), None, f"the id {shown} is not {wanted}")])
        ids.append(one)
    return ids
