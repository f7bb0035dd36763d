"""The checks that ``doctor`` makes on the power meter."""

import itertools
import time
from typing import Final

from ranwatt_agent.node.config import Config
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.meters.meter import PowerMeter, PowerReading
from ranwatt_agent.node.meters.refresh import RefreshTracker
from ranwatt_agent.node.meters.sampled import PolledMeter

_TRIES: Final = 3
_ANSWER_S: Final = 5.0
"""How many seconds a polled meter gets to answer. Its own requests time out sooner, and say why."""
_LONGEST_STEP_S: Final = 1.0
_UNCHANGED_STEPS: Final = 35
"""Stop watching a meter after this many equal readings. That outlasts two of Prometheus's 15 s scrapes."""
_MOST_CHANGES: Final = 8
"""Stop watching a meter after this many changes. By then a value that only rises has been refused."""


def check_meter(config: Config, meter: PowerMeter) -> Finding:
    step_s = min(config.period_ms / 1000, _LONGEST_STEP_S)
    reading, refresh = _next_reading(meter, step_s), RefreshTracker()
    while reading and isinstance(meter, PolledMeter) and not _seen_enough(refresh):
        refresh.note(reading.power_w)
        reading = _next_reading(meter, step_s)
    complaint = getattr(meter, "complaint", None)
    if reading is None or complaint:
        return _no_reading(config, complaint)
    origin = "measured" if reading.modelled_power_w is None else "modelled"
    zones = f" in {', '.join(meter.zones)}" if hasattr(meter, "zones") else ""
    detail = f"{reading.power_w:.2f} W, {origin}{zones}"
    if isinstance(meter, PolledMeter) and (slowness := _slowness(reading, refresh, step_s, config.period_ms)):
        remedy = (
            "calibrate and the xApp hold each setting until the meter has measured it, so both take longer."
        )
        return Finding("meter", True, f"{detail}. {slowness}", remedy)
    return Finding("meter", True, detail)


def _next_reading(meter: PowerMeter, step_s: float) -> PowerReading | None:
    """Wait a few steps for a reading. A polled meter is waited for until it has answered or failed."""
    deadline_s = time.monotonic() + _ANSWER_S
    for tries in itertools.count(1):
        time.sleep(step_s)
        reading = meter.read()
        pending = isinstance(meter, PolledMeter) and not meter.complaint and time.monotonic() < deadline_s
        if reading or (tries >= _TRIES and not pending):
            break
    return reading


def _seen_enough(refresh: RefreshTracker) -> bool:
    """Return whether the meter has been watched long enough to know its update interval, or to give up."""
    return (
        (refresh.has_fallen and refresh.interval_periods is not None)
        or refresh.unchanged_periods >= _UNCHANGED_STEPS
        or len(refresh.changes) >= _MOST_CHANGES
    )


def _slowness(reading: PowerReading, refresh: RefreshTracker, step_s: float, period_ms: int) -> str | None:
    if (span_ms := reading.power_span_ms or 0) > period_ms:
        return f"The meter is slow for a period of {period_ms} ms: it gives the mean of {span_ms / 1000:g} s"
    if refresh.interval_periods is None:
        still_s = refresh.unchanged_periods * step_s
        return f"The reading did not change for {still_s:.3g} s: the meter is slow, coarse or frozen"
    if (interval_s := refresh.interval_periods * step_s) > 2 * period_ms / 1000:
        return f"The meter is slow for a period of {period_ms} ms: it changes about every {interval_s:.3g} s"
    return None


def _no_reading(config: Config, complaint: str | None) -> Finding:
    if config.meter.kind == "gnb":
        remedy = "Let the gNB read RAPL, which is root's alone, and in its YAML, from 25.04:\n"
        remedy += "metrics:\n  layers: {enable_app_usage: true}"
        return Finding("meter", False, "the gNB gives no power, or 0 W", remedy)
    if config.meter.kind == "cpu_time":
        return Finding("meter", False, f"there is not exactly one process called {config.meter.process}")
    return Finding("meter", False, complaint or "the meter gives no reading")
