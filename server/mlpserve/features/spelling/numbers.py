"""Numbers as people write them: with either decimal mark, grouped thousands, signs and units.

polars runs the same patterns on whole columns, so they use only syntax that both engines have.
"""

import re
import unicodedata
from typing import Literal

DecimalMark = Literal[".", ","]

CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫₱₦฿₴]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|Rs\.?|kr"
# These are units even on one cell. Any other suffix must be on most cells, or it may be a typo.
COMMON_UNIT = (
    rf"{CURRENCY}|%|° ?[CF]?|[mk]?g|lbs?|[kcm]m[23]?|m[23]|ft[23]?|sq ?ft|m/s|km/h|mph|[kM]?Wh?"
    r"|[hkM]?Pa|m?bar|psi|[km]?V|k?Hz|rpm|pp[mb]|m[lL]|ms|min|hours?|days?|months?|years?|kcal|hp"
)
_WORD = "[A-Za-z\u00c0-\u00d6\u00d8-\u024f\u0370-\u04ff\u3040-\u9fff]+[23]?[.]?"
_UNIT = rf"(?:{CURRENCY}|[%‰\x22']|° ?[CF]?|/?{_WORD})(?:[/ ·*-]{_WORD}|/100 ?{_WORD}){{0,2}}"
# The groups: sign, currency, digits, trailing sign, unit, closing bracket.
AFFIXED = (
    rf"^([-+(]?)(?:({CURRENCY}) ?)?([-+(]?[0-9.,](?:.*?[0-9.])??(?:[eE][0-9]+)?)([-)]?)"
    rf"(?: ?({_UNIT}))?(\)?)$"
)
DASHES = "[\u2212\u2013]"
# Dashes that stand for zeros, and are no minus sign: 120.- on a bill, and an account's "$ -".
ZERO_DASHES = (r"^(.*[0-9][.,])--?([^0-9]*)$", rf"^({CURRENCY}) *-()$", rf"^()- *({CURRENCY})$")
NEGATIVE = r"^\((.*)\)$|^(.*)-$"

_MULTIPLIER = re.compile(
    r"k|mn?|mil|mio\.?|bn?|mrd\.?|t|l|cr|(thousand|million|billion|lakh|lac|crore)s?|[千万億].*",
    re.IGNORECASE,
)
_LONGEST = 100  # characters; the patterns' time grows faster than the text


def group_marks(mark: str) -> str:
    """A pattern for what may group thousands where `mark` is the decimal mark."""
    return rf"[{',' if mark == '.' else '.'} '\u2019]"


def digits_pattern(mark: str) -> str:
    point = re.escape(mark)
    # Groups of two are the Indian way, as in 1,23,456.
    groups = rf"(?:{group_marks(mark)}[0-9]{{3}})+|(?:,[0-9]{{2}})+,[0-9]{{3}}"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{groups}))"
    return rf"^[-+]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


_AFFIXED, _DASHES, _NEGATIVE = map(re.compile, (AFFIXED, DASHES, NEGATIVE))
_ZERO_DASHES = re.compile("|".join(ZERO_DASHES))
_BY_MARK = {m: (re.compile(digits_pattern(m)), re.compile(group_marks(m))) for m in ".,"}


def parse(text: str, mark: str) -> tuple[float, str | None] | None:
    """The number and its unit, or None if the text is no number."""
    cell = _DASHES.sub("-", unicodedata.normalize("NFKC", text).strip())
    if len(cell) > _LONGEST:
        return None
    if "-" in cell and (dashed := _ZERO_DASHES.match(cell)):
        cell = "0".join(part for part in dashed.groups() if part is not None)
    if not (found := _AFFIXED.match(cell)):
        return None
    early, currency, body, late, unit, last = found.groups()
    digits = _NEGATIVE.sub(r"-\1\2", early + body + late + last)
    pattern, groups = _BY_MARK[mark]
    if not pattern.match(digits) or (digits := groups.sub("", digits)).count(",") > 1:
        return None
    return float(digits.replace(",", ".")), (currency or "") + (unit or "") or None


def unit_key(unit: str) -> str:
    """One form for spellings of one unit: `CC` and `cc`, `year` and `years`, `1st` and `2nd`."""
    if re.fullmatch("[mM][A-Z][a-z]{0,2}", unit):  # mW is not MW
        return unit[0] + unit[1:].lower()
    key = re.sub("[ .]", "", unit.casefold())
    return "th" if key in ("st", "nd", "rd") else re.sub(r"^([a-z]{2,})s$", r"\1", key)


def is_common(unit: str) -> bool:
    return bool(re.fullmatch(COMMON_UNIT, unit))


def may_multiply(unit: str) -> bool:
    """Whether a bare number beside this suffix may be on another scale, as 900 is beside 1.2k."""
    return bool(_MULTIPLIER.fullmatch(re.sub(f"^(?:{CURRENCY})", "", unit)))
