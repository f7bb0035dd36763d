"""Inspects the text of a PromQL query, to find what it reads and over what time window."""

import re
from typing import Final

_STRING: Final = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""
_LABELS: Final = rf"""\{{(?:{_STRING}|[^}}"'`])*\}}"""
_GROUPING: Final = r"\b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)"
_LABELS_AND_COMMENTS: Final = re.compile(rf"{_LABELS}|{_STRING}|\#.*|{_GROUPING}")
_TOKEN: Final = re.compile(
    rf"""{_STRING} | \#.* | \[[^\]]*\] | \d[\w.]* | {_GROUPING}
    | [a-z_][\w:]*(?=\s*(?:\(|(?:by|without)\s*\())
    | \b(?:and|or|unless|bool|offset|atan2|group_left|group_right|inf|nan)(?![\w:])
    | (?P<selector>[a-z_:][\w:]*(?:\s*{_LABELS})? | {_LABELS})""",
    re.VERBOSE | re.IGNORECASE,
)
"""Matches PromQL's tokens. Only the group ``selector`` is used: the other branches skip all else."""
_SECONDS: Final = {"ms": 1e-3, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_ENERGY_UNIT: Final = re.compile(r"joules?|watt_?(hours?|seconds?)|(\b|_)k?wh(\b|_)")
_POWER: Final = re.compile(r"watt|power|(\b|[_:])i?rate|per_second")


def energy_counter(query: str) -> str | None:
    """Return the name of an energy counter that the query uses without taking its rate, if any.

    Such a name ends in a unit of energy or in ``_total``. Some exporters also call a sum of watts ``_total``.
    """
    text = _LABELS_AND_COMMENTS.sub(" ", query)
    if re.search(r"\[|\boffset\b", text):  # The query compares values at different times.
        return None
    for name in re.findall(r"[A-Za-z_][\w:]*", text):
        *before_unit, ending = _ENERGY_UNIT.sub("#", name.lower()).split("#")
        if (before_unit or ending.endswith("_total")) and not _POWER.search(ending):
            return str(name)
    return None


def window_s(query: str) -> float | None:
    """Return the query's longest time range in seconds, such as 60 for ``rate(joules_total[1m])``."""
    ranges = re.findall(r"\[([^\]:]*)", _LABELS_AND_COMMENTS.sub(" ", query))
    parts = (re.findall(r"(\d+(?:\.\d+)?)(ms|[smhdwy]?)", text) for text in ranges)
    return max((sum(float(count) * _SECONDS[unit] for count, unit in part) for part in parts), default=None)


def selectors(query: str) -> list[str]:
    """Return the query's series selectors, such as ``watts{outlet="3"}``."""
    return [token["selector"] for token in _TOKEN.finditer(query) if token["selector"]]


def matchers(selector: str) -> list[tuple[str, str, str]]:
    """Return a selector's (label, operator, value) conditions, sorted, with its metric as ``__name__``."""
    found = re.findall(rf"(\w+)\s*(=~|!~|!=|=)\s*({_STRING})", selector)
    conditions = [(label, operator, quoted[1:-1]) for label, operator, quoted in found]
    if name := selector.partition("{")[0].strip():
        conditions.append(("__name__", "=", name))
    return sorted(conditions)
