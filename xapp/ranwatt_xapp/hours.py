"""The hours of the week in which a cell may sleep, by the local clock."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from ranwatt_common.errors import InputError

_DAYS: Final = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY_MINUTES: Final = 24 * 60
_WEEK_MINUTES: Final = 7 * _DAY_MINUTES
_MINUTE_MS: Final = 60_000
_TIME: Final = r"((?:[01]?\d|2[0-3]):[0-5]\d|24:00)"
_DAY: Final = f"({'|'.join(_DAYS)})"
_SPAN: Final = re.compile(rf"(?:{_DAY}(?:\s*[-–]\s*{_DAY})?\s+)?{_TIME}\s*[-–]\s*{_TIME}")


class _Span(NamedTuple):
    start_minute: int
    """The minutes from Monday's 00:00 to the span's start."""
    minutes: int


class Hours:
    """Spans of local time that recur each week. They follow the wall clock through daylight saving.

    :param spans: such as ``22:00-06:00`` or ``Sat-Sun 00:00-24:00``. A span starts on each day that it names.
    :param time_zone: a name such as ``Europe/Dublin``. The default is the host's time zone.
    """

    def __init__(self, spans: Iterable[str], time_zone: str | None = None) -> None:
        self._spans = [span for text in spans for span in _parse(text)]
        try:
            self._zone = None if time_zone is None else ZoneInfo(time_zone)
        except (KeyError, ValueError, OSError):
            raise InputError(
                f"time_zone must be a name such as Europe/Dublin, and is {time_zone!r}"
            ) from None

    def __bool__(self) -> bool:
        return bool(self._spans)

    def __contains__(self, unix_ms: int) -> bool:
        try:
            time = datetime.fromtimestamp(unix_ms // 1000, self._zone)
        except (ValueError, OverflowError):  # A simulated cell's clock may run past the year 9999.
            return False
        minute = time.weekday() * _DAY_MINUTES + time.hour * 60 + time.minute
        return any((minute - span.start_minute) % _WEEK_MINUTES < span.minutes for span in self._spans)

    def end_unix_ms(self, from_unix_ms: int, within_ms: int = _WEEK_MINUTES * _MINUTE_MS) -> int | None:
        """Return the first moment from ``from_unix_ms`` on that is outside the hours, if it comes so soon."""
        next_minute_ms = from_unix_ms - from_unix_ms % _MINUTE_MS + _MINUTE_MS
        moments = (from_unix_ms, *range(next_minute_ms, from_unix_ms + within_ms + 1, _MINUTE_MS))
        return next((moment for moment in moments if moment not in self), None)


def _parse(text: str) -> list[_Span]:
    if not (match := _SPAN.fullmatch(text.strip().lower())):
        raise InputError(
            f"sleep_hours takes spans such as 22:00-06:00 or 'Sat-Sun 00:00-24:00', and has {text!r}"
        )
    first_day, last_day, *times = match.groups()
    start, end = (60 * int(time[:-3]) + int(time[-2:]) for time in times)
    if not (minutes := end - start if end > start else (end - start) % _DAY_MINUTES):
        raise InputError(f"sleep_hours has {text!r}, which ends when it starts; a whole day is 00:00-24:00")
    first = _DAYS.index(first_day or "mon")
    days = (_DAYS.index(last_day or first_day or "sun") - first) % 7 + 1
    return [_Span((first + day) * _DAY_MINUTES + start, minutes) for day in range(days)]
