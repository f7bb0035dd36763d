"""Meters that give instantaneous readings, which are averaged over the period."""

import logging
import math
import threading
import time
from dataclasses import replace
from typing import Final, NamedTuple, Protocol

from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.errors import RanwattError
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

MAX_POWER_W: Final = 20_000.0


def plausible(power_w: float) -> bool:
    """A running host draws power, so zero is a meter that has failed. NaN fails the comparison too."""
    return 0 < power_w <= MAX_POWER_W


class PushedMeter:
    """The mean of the readings that were handed to :meth:`add`, from any thread."""

    def __init__(self, *, excludes_radio: bool = True) -> None:
        self.excludes_radio = excludes_radio
        self._lock = threading.RLock()
        self._sum_w, self._count = 0.0, 0

    def add(self, power_w: float) -> None:
        if plausible(power_w):
            with self._lock:
                self._sum_w += power_w
                self._count += 1

    def read(self) -> PowerReading | None:
        with self._lock:
            sum_w, count = self._sum_w, self._count
            self._sum_w, self._count = 0.0, 0
        return PowerReading(sum_w / count) if count else None

    def close(self) -> None:
        pass


class InstrumentReading(NamedTuple):
    """One answer of an instrument."""

    power_w: float
    age_s: float | None = None
    """How long ago it was measured, if the instrument can tell."""
    span_s: float | None = None
    """The length of the time over which the instrument averaged it, if that is known."""


class Instrument(Protocol):
    """Something that can be asked for the power now. It reconnects by itself."""

    def sample(self) -> InstrumentReading:
        """:raises RanwattError, OSError: if there is no reading."""

    def close(self) -> None: ...


class PolledMeter(PushedMeter):
    """Asks an instrument from a thread of its own, so that a slow or dead one never delays the loop.

    An instrument that is slower than the polls repeats itself. A period's first answers may so be those of
    the period before, and they are left out of its mean once a new one comes.
    """

    def __init__(self, instrument: Instrument, interval_s: float, *, excludes_radio: bool = True) -> None:
        super().__init__(excludes_radio=excludes_radio)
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
            self._carried_w, reading = self._latest_w, super().read()
            if reading and self._span_s:
                reading = replace(reading, power_span_ms=math.ceil(1000 * self._span_s))
            if reading is None or self._measured_s is None:
                return reading
            return replace(reading, power_age_ms=max(round(1000 * (time.monotonic() - self._measured_s)), 0))

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._instrument.close()

    def _take(self, sample: InstrumentReading) -> None:
        with self._lock:
            if sample.power_w != self._latest_w == self._carried_w:
                self._sum_w, self._count, self._carried_w = 0.0, 0, math.nan
            self.add(sample.power_w)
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
