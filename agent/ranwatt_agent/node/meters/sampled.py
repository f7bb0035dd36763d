"""Turns an instrument's momentary power readings into a mean for each control period."""

import logging
import math
import threading
import time
from typing import Final, NamedTuple, Protocol

from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.errors import RanwattError
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

MAX_POWER_W: Final = 20_000.0


def plausible(power_w: float) -> bool:
    """Return whether a reading can be a running host's power: above 0 W, at most 20 kW, and not NaN."""
    return 0 < power_w <= MAX_POWER_W


class InstrumentReading(NamedTuple):
    """One power value, as a wall meter or a Prometheus query gave it."""

    power_w: float
    age_s: float | None = None
    """How long ago the power was measured, if the instrument can tell."""
    span_s: float | None = None
    """The length of the window over which the instrument averaged the power, if that is known."""


class Instrument(Protocol):
    """A device or server that can be asked for the present power. It reconnects by itself."""

    def sample(self) -> InstrumentReading:
        """Return the present power. Raises :class:`RanwattError` or ``OSError`` if there is no reading."""

    def close(self) -> None: ...


class PolledMeter:
    """Averages an instrument's readings. It polls in its own thread, so a slow one never delays the node.

    An instrument that updates more slowly than it is polled starts a period by repeating the previous
    period's value. Those stale samples are dropped from the mean as soon as a new value arrives.
    """

    def __init__(self, instrument: Instrument, interval_s: float, *, excludes_radio: bool = True) -> None:
        self.excludes_radio, self._lock = excludes_radio, threading.Lock()
        self._sum_w, self._count = 0.0, 0
        self._instrument, self._interval_s = instrument, interval_s
        self._closed = threading.Event()
        self._latest_w = self._carried_w = math.nan
        self._measured_s: float | None = None
        self._span_s: float | None = None
        self._problem = ProblemLog(log, "the meter gives no reading: ", "the meter is back")
        self._thread = threading.Thread(target=self._poll, name="meter", daemon=True)
        self._thread.start()

    @property
    def complaint(self) -> str | None:
        """Why the last poll of the meter gave no reading, or ``None`` if it gave one."""
        return self._problem.text

    def read(self) -> PowerReading | None:
        with self._lock:
            sum_w, count = self._sum_w, self._count
            self._sum_w, self._count, self._carried_w = 0.0, 0, self._latest_w
            if not count:
                return None
            span_ms = math.ceil(1000 * self._span_s) if self._span_s else None
            age_s = None if self._measured_s is None else max(time.monotonic() - self._measured_s, 0)
            return PowerReading(sum_w / count, None, span_ms, None if age_s is None else round(1000 * age_s))

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._instrument.close()

    def _take(self, sample: InstrumentReading) -> None:
        with self._lock:
            if sample.power_w != self._latest_w == self._carried_w:
                self._sum_w, self._count, self._carried_w = 0.0, 0, math.nan
            self._sum_w += sample.power_w
            self._count += 1
            self._latest_w, self._span_s = sample.power_w, sample.span_s
            self._measured_s = None if sample.age_s is None else time.monotonic() - sample.age_s

    def _poll(self) -> None:
        while not self._closed.is_set():
            started_s = time.monotonic()
            try:
                sample = self._instrument.sample()
                complaint = None if plausible(sample.power_w) else _implausible(sample.power_w)
                if not complaint:
                    self._take(sample)
            except (RanwattError, OSError) as error:
                complaint = str(error)
            self._problem.note(complaint, key="no reading")
            self._closed.wait(started_s + self._interval_s - time.monotonic())


def _implausible(power_w: float) -> str:
    if MAX_POWER_W < power_w < math.inf:
        return f"it reads {power_w:g} W, over {MAX_POWER_W:g}: is that an energy counter, or another unit?"
    return f"it reads {power_w:g} W"
