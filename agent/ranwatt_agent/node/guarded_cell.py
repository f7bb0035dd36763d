"""Joins a base station, its power meter and its guard into one source of complete Reports."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Final

from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.meter import PowerMeter
from ranwatt_agent.node.stations.base_station import BaseStation, SelfVerifying
from ranwatt_common.guard import Guard
from ranwatt_common.messages import Report, Setup
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

_MAX_WIRE_MS: Final = 2**32 - 1
"""The longest age or span of a power reading, in ms, that fits in a Report. Longer readings are dropped."""


class GuardedCell:
    """A base station with its meter and the :attr:`guard` that sets it. The caller closes station and meter.

    :param simulated: whether the meter's window always matches the station's period, even in the first.
    """

    def __init__(
        self,
        station: BaseStation,
        meter: PowerMeter,
        *,
        amplifier: Amplifier | None = None,
        observe: bool = False,
        protect: bool = True,
        simulated: bool = False,
        before_change: Callable[[], None] | None = None,
    ) -> None:
        self._station, self._meter, self._amplifier = station, meter, amplifier
        self._simulated = self._in_step = simulated
        self._seen_at_work = station.seen_at_work if isinstance(station, SelfVerifying) else tuple
        self._sequence = 0
        self.metered: bool | None = None
        """Whether the meter gave a reading for the latest period. ``None`` before its first whole period."""
        self.unmetered_periods = 0
        declared = station.setup()
        self._meter_problem = ProblemLog(log, f"{declared.cell_id}: ")
        self.setup = replace(
            declared,
            observe_only=observe or declared.observe_only,
            power_excludes_radio=meter.excludes_radio and amplifier is None,
            run_id=uuid.uuid4().hex,
        )
        if self.setup.power_excludes_radio and len(declared.actions.tx_power_db) > 1:
            log.info("%s: the meter cannot see the amplifier, so TX power is left alone", declared.cell_id)
            self.setup = _without_tx_power(self.setup)
        self.guard = Guard(self.setup, station.apply, protect=protect, before_change=before_change)

    def measure(self) -> Report | None:
        """Wait for the period to end and return its Report, or ``None`` if the stack sent no metrics."""
        report = self._station.measure()
        reading = self._meter.read()
        if reading and max(reading.power_age_ms or 0, reading.power_span_ms or 0) > _MAX_WIRE_MS:
            reading = None
        if report is None:
            self._in_step = self._simulated
            self.guard.review_silence()
            return None
        if not self._in_step:  # The meter's window did not begin with this period.
            self._in_step, reading = True, None
        else:
            self._note_meter(reading is not None)
        self._sequence += 1
        report = replace(report, sequence=self._sequence, power_w=None, modelled_power_w=None)
        if reading:
            report = replace(report, **asdict(reading))
        report = self.guard.review(report, self._seen_at_work())
        return self._amplifier.add_to(report, self.setup) if self._amplifier else report

    def _note_meter(self, metered: bool) -> None:
        self._meter_problem.note(None if metered else "no power reading, so nothing is learned about power")
        self.metered = metered
        self.unmetered_periods += not metered


def _without_tx_power(setup: Setup) -> Setup:
    power_db = setup.uncontrolled.tx_power_db
    return replace(
        setup,
        actions=replace(setup.actions, tx_power_db=(power_db,)),
        initial_safe=tuple(replace(action, tx_power_db=power_db) for action in setup.initial_safe),
    )
