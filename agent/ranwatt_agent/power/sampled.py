"""Meters that give instantaneous readings, which are averaged over the period."""

import logging
import threading
import time
from typing import Final, Protocol

from ranwatt_agent.power.meter import PowerReading
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

MAX_POWER_W: Final = 20_000.0


def plausible(power_w: float) -> bool:
    """A running host draws power, so zero is a meter that has failed. NaN fails the comparison too."""
    return 0 < power_w <= MAX_POWER_W


class PushedMeter:
    """The mean of the readings that were handed to :meth:`add`, from any thread."""

    def __init__(self, *, excludes_radio: bool = True) -> None:
        self.excludes_radio = excludes_radio
        self._lock = threading.Lock()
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


class Instrument(Protocol):
    """Something that can be asked for the power now. It reconnects by itself."""

    def sample_w(self) -> float:
        """:raises RanwattError, OSError: if there is no reading."""

    def close(self) -> None: ...


class PolledMeter(PushedMeter):
    """Asks an instrument from a thread of its own, so that a slow or dead one never delays the loop."""

    def __init__(self, instrument: Instrument, interval_s: float, *, excludes_radio: bool = True) -> None:
        super().__init__(excludes_radio=excludes_radio)
        self._instrument, self._interval_s = instrument, interval_s
        self._closed = threading.Event()
        self.complaint: str | None = None
        """Why the last attempt gave no reading."""
        self._thread = threading.Thread(target=self._poll, name="meter", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._instrument.close()

    def _poll(self) -> None:
        while not self._closed.is_set():
            started_s = time.monotonic()
            try:
                power_w = self._instrument.sample_w()
                complaint = None if plausible(power_w) else f"it reads {power_w:g} W"
                self.add(power_w)
            except (RanwattError, OSError) as error:
                complaint = str(error)
            if complaint and not self.complaint:
                log.warning("the meter gives no reading: %s", complaint)
            elif self.complaint and not complaint:
                log.info("the meter is back")
            self.complaint = complaint
            self._closed.wait(started_s + self._interval_s - time.monotonic())
