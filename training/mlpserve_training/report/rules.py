"""The report's section on a recipe's rules, bounds and limits, as sentences."""

from mlpserve_training.recipe.data_section import Condition, Value
from mlpserve_training.recipe.sections import Limits, Serving

_COMPARISONS = {
    "equals": "is",
    "differs": "is not",
    "above": "is above",
    "at_least": "is at least",
    "below": "is below",
    "at_most": "is at most",
}


def sentences(serving: Serving) -> list[str]:
    """The rules in the order that they are tried, then the bounds and the limits."""
    found = [
        f"{'Otherwise, if' if index else 'If'} {' and '.join(map(_condition, rule.when))}, "
        f"the answer is {_value(rule.predict)}."
        for index, rule in enumerate(serving.rules)
    ]
    if bounds := _range(serving.bounds):
        found.append(f"The network's answer is clipped to {bounds}.")
    return found + [
        f"A request is refused unless {name} is {allowed}."
        for name, limits in serving.limits.items()
        if (allowed := _range(limits))
    ]


def _condition(condition: Condition) -> str:
    tests = [
        f"{words} {_value(value)}"
        for key, words in _COMPARISONS.items()
        if (value := getattr(condition, key)) is not None
    ]
    if condition.among is not None:
        tests.append(f"is one of ({', '.join(map(_value, condition.among))})")
    if condition.missing is not None:
        tests.append("is missing" if condition.missing else "is not missing")
    return f"{condition.column} {' and '.join(tests)}"


def _range(limits: Limits) -> str:
    ends = {"at least": limits.minimum, "at most": limits.maximum}
    return " and ".join(f"{words} {_value(end)}" for words, end in ends.items() if end is not None)


def _value(value: Value) -> str:
    """A threshold keeps all of its digits, unlike a score."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f'"{value}"'
    return f"{value:,.15g}" if abs(value) >= 10_000 else f"{value:.15g}"  # A year has no comma.
