"""Words with a fixed meaning, and the forms in which text is compared."""

import unicodedata

# In lower case. Among categories only the first few mean missing: "None" and "-" are often levels.
MISSING_TEXT = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
MISSING = (*MISSING_TEXT, "n.a.", "n.a", "none", "nil", "nat", "missing", ".", "-", "--", "\u2013",
           "\u2014")  # fmt: skip

# Each pair is true, then false.
TRUTH_WORDS = (("true", "false"), ("yes", "no"), ("wahr", "falsch"), ("vrai", "faux"),
               ("verdadero", "falso"), ("ja", "nein"), ("oui", "non"))  # fmt: skip
TRUTH_SIGNS = (("1", "0"), ("1.0", "0.0"), ("y", "n"), ("t", "f"))
_TRUTHS = {word: not at for pair in TRUTH_WORDS + TRUTH_SIGNS for at, word in enumerate(pair)}


def truth(value: object) -> bool | None:
    """What a value means in a true-or-false column, or None if it is neither."""
    return _TRUTHS.get(caseless(str(value)))


def trimmed(text: str) -> str:
    """Without padding, and with each accented letter in its composed form."""
    return unicodedata.normalize("NFC", text.strip("\0").strip())


def caseless(text: str) -> str:
    """One form for all that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
