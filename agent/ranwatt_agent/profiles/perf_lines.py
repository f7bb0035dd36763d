"""Parses one line of ``perf stat -I`` output, in the plain, ``-x`` or ``-j`` format."""

import csv
import json
import math
import re
from dataclasses import dataclass, replace

from ranwatt_common.text import printable

NOT_COUNTED, NOT_SUPPORTED = "<not counted>", "<not supported>"

_LOCALE = "perf wrote decimal commas, which make its fields ambiguous; record again with LC_ALL=C"
# A line of -x output that starts with a time. The lookaheads reject totals, whose second field is a unit.
_SEPARATED = re.compile(
    r"""[\s"]*\d+[.,]\d+(?:[eE][+-]\d+)?"?\ *(?P<separator>[,;|\t])
    (?![\d.,]+\ \w)(?!\ *"?[A-Za-z/]*"?(?P=separator)\ *"?[^\s\d<,;|"])""",
    re.VERBOSE,
)
_BAD_TIME = re.compile(
    r"(?!\s*summary)[^#,;]*([,;])(\d+\.?\d*|<not \w+>)\1[A-Za-z]*\1[a-zA-Z][^,;]*\1\d+\1\d"
)
_JSON = re.compile(r'\s*\{(?:.*"event"\s*:.*)?"interval"\s*:')
_FOR_PEOPLE = re.compile(r"\s*\d+\.\d{9} (?!seconds )")
_COLUMNS = re.compile(
    r"""\s*(?P<time>\d+\.\d+)\s+
    (?:(?P<scope>CPU\d+)\s+|(?P<group>[SN]\d+\S*)\s+\d+\s+)?
    (?P<value><not\ \w+>|\d(?:[\d.,'’\u00a0\u202f]|\ (?=\d{3}\b))*)
    (?:\ (?P<unit>[^\s\#]+)(?=\s+[^\s\#(\[]))?\s+
    (?P<event>[^\s\#]+)(?:\s+(?P<cgroup>[^\s\#(\[]\S*))?(?P<rest>.*)""",
    re.VERBOSE,
)
# A thread's name is any 15 characters, which perf does not quote, and then its id. What follows tells it
# from an event that ends in a number: a count with its unit and event, or the blanks before a metric.
# In columns, a number and two spaces are a count already.
_THREAD = re.compile(
    r"""\s*\d+\.\d{9}(?:(?P<separator>[,;|\t])|\ ++)
    (?P<cut>(?P<thread>(?:(?![\d.,]+\ \ ).{0,15}|[^\s,;|]+)-\d+)(?(separator)(?P=separator)|\ +))
    (?=(?(separator)
        (?:(?:\d+(?:[.,]\d+)?|<not\ \w+>)(?P=separator)[A-Za-z]*(?P=separator)[A-Za-z]
            |(?P=separator){3}|(?P=separator)[\d.]+%?(?P=separator))
        |(?:[\d<]|(?:[A-Za-z]\w*(?:\ \(\w+\))?\ +)?\#\ )
    ))""",
    re.VERBOSE,
)
# A row without a count: a metric, a group of metrics such as ``TopdownL1 (cpu_core)``, or their percentage.
_NO_COUNT = re.compile(
    r"""\s*\S+\s+(?:(?:CPU\d+|[SN]\d\S*\s+\d+)(?!\S)\s*)?
    (?:[A-Za-z][\w.-]*(?:\ \(\w+\))?\s*)?(?:\#|\(\ *[\d.,]+%\)|$)""",
    re.VERBOSE,
)
_DECIMAL = r"\d+([.,]\d+)?([eE][+-]?\d+)?"
_NAME = re.compile(r"^(?!-?(nan|inf)%?$|[\d.,]+[eE][+-]?\d+$).*[A-Za-z]")
"""A field that holds a word, and not a number."""
_GROUP_OF_CPUS = re.compile(r"[SN]\d+(-\w+)*")
_CPU_OR_THREAD = re.compile(r"CPU\d+|.+-\d+")
_JSON_SCOPES = ("cpu", "core", "cache", "cluster", "die", "socket", "node", "thread")


@dataclass(frozen=True, slots=True)
class PerfReading:
    """One event's count over one interval."""

    time_s: float
    scope: str  #: the CPU, core or thread that was counted; empty for a total
    event: str  #: the name, followed by ``@cgroup`` if perf counted by cgroup
    unit: str
    value: float | str  #: or NOT_COUNTED or NOT_SUPPORTED
    percent_running: float | None  #: None where the line does not say


def parse_line(line: str) -> PerfReading | None:
    """Return a line's reading, or None for comments, derived metrics, totals and the workload's own output.

    Raises:
        ValueError: if the line starts as a reading and cannot be understood.
    """
    if _JSON.match(line):
        return _parse_json(line)
    if match := _THREAD.match(line):  # A thread's name can look like any other field, so remove it first.
        reading = _parse_text(line[: match.start("cut")] + line[match.end("cut") :])
        return reading and replace(reading, scope=match["thread"])
    return _parse_text(line)


def is_metrics_only(line: str) -> bool:
    """Tell whether a line is an interval's row that names no event, as ``--metric-only`` writes them."""
    if _JSON.match(line):
        return '"counter-value"' not in line
    timed = re.match(r"\s*\d+\.\d{9}[\s,;|]+(?:(?:CPU|[SN])\d\S*?[\s,;|])?", line)
    return timed is not None and not any(map(_NAME.search, re.split(r"[\s,;|]+", line[timed.end() :])))


def _parse_text(line: str) -> PerfReading | None:
    if match := _SEPARATED.match(line):
        return _parse_separated(line.strip("\r\n "), match["separator"])
    if _FOR_PEOPLE.match(line):
        return _parse_columns(line)
    if _BAD_TIME.match(line):
        raise ValueError("it does not start with a time")
    return None


def _parse_json(line: str) -> PerfReading | None:
    if re.search(r'"pcnt-running" *: *\d+,\d', line):
        raise ValueError(_LOCALE)
    if '"event"' not in line and '"counter-value"' not in line and line.rstrip().endswith("}"):
        return None  # A metric. perf does not always write these as valid JSON.
    fields = json.loads(line)
    if not fields.get("event"):
        return None
    if "counter-value" not in fields:
        raise ValueError("it has no counter-value")
    percent = fields.get("pcnt-running")
    return PerfReading(
        float(str(fields["interval"])),
        "/".join(str(fields[key]) for key in _JSON_SCOPES if key in fields),
        _in_cgroup(str(fields["event"]), fields.get("cgroup")),
        str(fields.get("unit", "")),
        _value(str(fields["counter-value"])),
        None if percent is None else float(str(percent)),
    )


def _parse_separated(line: str, separator: str) -> PerfReading | None:
    """Parse ``time,[scope,[cpus,]]value,unit,event,[cgroup,][variance,][run_ns,percent,[metric,unit]]``."""
    time, *fields = (
        field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    )
    scope = ""
    if _GROUP_OF_CPUS.fullmatch(fields[0]):
        scope, fields = fields[0], fields[2:]
    elif _CPU_OR_THREAD.fullmatch(fields[0]):
        scope, fields = fields[0], fields[1:]
    if len(fields) < 3:
        raise ValueError("it is cut short")
    value, unit, event, *rest = fields
    # A metric's row has no count. An event's row whose count was deleted still has a run time after its name.
    if not value and not (_NAME.search(event) and rest and rest[0].isdigit()):
        return None
    if not any(map(_NAME.search, fields)):
        raise ValueError("it names no event")
    while event.count("/") == 1 and rest:  # The terms of cpu/event=0x3c,umask=0/ are not quoted.
        event += separator + rest.pop(0)
    if rest and not re.fullmatch(rf"({_DECIMAL})?%?|[\d.,\s]*", rest[0]):
        event = _in_cgroup(event, rest.pop(0))
    rest = [field for field in rest if not field.endswith("%") and field]
    if separator == "," and (
        unit.isdigit() or (len(rest) > 2 and re.fullmatch(r"\d+,\d\d", ",".join(rest[1:3])))
    ):
        raise ValueError(_LOCALE)
    if re.fullmatch(r"\d{1,3},\d{3}", value):
        raise ValueError(f"{value!r} could be a fraction or thousands")
    if not event or not all(re.fullmatch(_DECIMAL, field) for field in rest[:2]):
        raise ValueError("its fields are not a count, a unit, an event, a run time and a percentage")
    percent = float(rest[1].replace(",", ".")) if len(rest) > 1 else None
    unit = "" if unit == "n/a" else unit
    return PerfReading(
        float(time.replace(",", ".")), scope, event, unit, _value(value.replace(",", ".")), percent
    )


def _parse_columns(line: str) -> PerfReading | None:
    if _NO_COUNT.match(line):
        return None
    if not (match := _COLUMNS.match(line)) or not _NAME.search(match["event"]):
        raise ValueError("it is not a time, a count and an event")
    # perf never prints three decimals, so a mark before three last digits groups them, in any locale.
    value = match["value"]
    if number := re.fullmatch(r"(\d.*?)(?:[.,](\d{1,2}|\d{4,}))?", value):
        value = re.sub(r"\D", "", number[1]) + "." + (number[2] or "0")
    percent = re.search(r"[(\[] *(\d+[.,]\d+)%[)\]]\s*$", match["rest"])
    return PerfReading(
        float(match["time"]),
        match["scope"] or match["group"] or "",
        _in_cgroup(match["event"], match["cgroup"]),
        match["unit"] or ("msec" if match["rest"].startswith(" (msec)") else ""),
        _value(value),
        float(percent[1].replace(",", ".")) if percent else None,
    )


def _in_cgroup(event: str, cgroup: str | None) -> str:
    return printable(f"{event}@{cgroup}" if cgroup else event)


def _value(text: str) -> float | str:
    if text in (NOT_COUNTED, NOT_SUPPORTED):
        return text
    if not re.fullmatch(r"\d+\.?\d*([eE][+-]?\d+)?", text) or not math.isfinite(float(text)):
        raise ValueError(f"{text[:40]!r} is not a count")
    return float(text)
