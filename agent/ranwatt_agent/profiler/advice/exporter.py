"""Exports a running process's counters, and the band that a model predicts for them, to Prometheus."""

import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ranwatt_agent.profiler.advice.band import LEVELS
from ranwatt_agent.profiler.counters.marks import MarksLostError
from ranwatt_agent.profiler.counters.sampler import CountedProcess, CounterSample

log = logging.getLogger(__name__)

WINDOW_S: Final = 15.0
_MAX_CYCLES: Final = 100_000


class Exporter(Collector):
    """A Prometheus collector of observed and predicted counts per interval. Unknown values are omitted."""

    def __init__(
        self, cell: str, counters: Sequence[str], band: NDArray[np.float64], interval_s: float
    ) -> None:
        self._cell, self._counters, self._band, self._interval_s = cell, counters, band, interval_s
        self._limits = band[[0, -1]].T.tolist()
        self._lock = threading.Lock()
        self._up = False
        self._recent: deque[list[float]] = deque(maxlen=round(WINDOW_S / interval_s))
        self._cycles: deque[tuple[int, int]] = deque(maxlen=_MAX_CYCLES)
        self._events = [0.0] * len(counters)
        self._samples = dict.fromkeys(
            ((c, w) for c in counters for w in ("below", "inside", "above", "missing")), 0
        )

    def follow(self, watch: CountedProcess, stop: threading.Event) -> None:
        """Sample a process into the metrics, until it ends or ``stop`` is set."""
        try:
            while not (stop.is_set() or watch.ended(0)):
                previous_ns = watch.restart()
                try:
                    for sample in watch.samples(previous_ns, self._interval_s, stop):
                        self.add(sample, (sample.time_ns - previous_ns) / 1e9)
                        previous_ns = sample.time_ns
                except MarksLostError as error:
                    log.warning("%s", error)
        finally:
            with self._lock:
                self._up = False
                self._recent.clear()
                self._cycles.clear()

    def add(self, sample: CounterSample, elapsed_s: float) -> None:
        """Add one sample to the metrics. It avoids NumPy, which is slow when called 100 times a second."""
        counts = [count * self._interval_s / elapsed_s for count in sample.interval.counts]
        with self._lock:
            self._up = True
            self._recent.append(counts)
            self._cycles.extend(sample.cycles_ns)
            while self._cycles and self._cycles[0][1] < sample.time_ns - WINDOW_S * 1e9:
                self._cycles.popleft()
            for index, (count, (low, high)) in enumerate(zip(counts, self._limits, strict=True)):
                known = count == count
                where = (
                    "below" if count < low else "above" if count > high else "inside" if known else "missing"
                )
                self._samples[self._counters[index], where] += 1
                self._events[index] += sample.interval.counts[index] if known else 0

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            up, events, samples = self._up, list(self._events), dict(self._samples)
            recent_rows, cycle_rows = list(self._recent), list(self._cycles)
        recent = np.array(recent_rows).reshape(-1, len(self._counters))
        cell, levels = self._cell, [f"{100 * level:g}" for level in LEVELS]

        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"ranwatt_workload_{name}", text, labels=["cell", *labels])

        def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"ranwatt_workload_{name}", text, labels=["cell", *labels])

        alive = gauge("up", "1 while the watched process is being sampled.")
        interval = gauge("interval_seconds", "The sampling interval of the observed and predicted counts.")
        predicted = gauge("predicted_events", "Predicted events per interval.", "counter", "percentile")
        observed = gauge("observed_events", "Events per interval in the last 15 s.", "counter", "percentile")
        cycles = gauge("cycle_seconds", "Control cycle times, over the last 15 s.", "percentile")
        totals = counter("events", "Events counted since watching began.", "counter")
        places = counter("samples", "Samples below, in or above the predicted 90 % band.", "counter", "band")
        alive.add_metric([cell], up)
        interval.add_metric([cell], self._interval_s)
        for index, name in enumerate(self._counters):
            totals.add_metric([cell, name], events[index])
            for level, count in zip(levels, self._band[:, index], strict=True):
                predicted.add_metric([cell, name, level], count)
            if len(known := recent[np.isfinite(recent[:, index]), index]):
                for level, count in zip(levels, np.quantile(known, LEVELS), strict=True):
                    observed.add_metric([cell, name, level], count)
        for (name, where), number in samples.items():
            places.add_metric([cell, name, where], number)
        if times_s := [(end_ns - begin_ns) / 1e9 for begin_ns, end_ns in cycle_rows]:
            for share in (0.5, 0.99, 1):
                cycles.add_metric([cell, f"{100 * share:g}"], float(np.quantile(times_s, share)))
        yield from (alive, interval, predicted, observed, cycles, totals, places)
