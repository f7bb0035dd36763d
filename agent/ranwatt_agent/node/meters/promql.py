"""Inspects the text of a PromQL query, to find what it reads and over what time window."""

import re
from typing import Final

_LABELS_AND_COMMENTS: Final = re.compile(
    r"""\{(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^}"'])*\}|"(?:\\.|[^"\\])*"|\#.*"""
    r"|\b(?:by|without|on|ignoring)\s*\([^)]*\)"
)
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
