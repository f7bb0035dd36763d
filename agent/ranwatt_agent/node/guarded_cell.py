"""Joins a base station, its power meter and its guard into one source of complete Reports."""

import logging
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Final

from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.meter import OtherNodesMeter, PowerMeter, PowerReading
from ranwatt_agent.node.stations.base_station import BaseStation, SelfVerifying
from ranwatt_common.guard import Guard
from ranwatt_common.guard.slack import SlotReading
from ranwatt_common.messages import Report, Setup
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.radio.carrier import Carrier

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
        self._radio_w = amplifier.idle_w if amplifier else None
        """The amplifier's power in the latest period in which that was known."""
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
        if amplifier and not Carrier.of(declared).downlink.peak_is_known:
            log.warning(
                "%s: where the gNB counts no PRBs, [amplifier] assumes 30 kHz, the default TDD pattern and "
                "one layer. Add [station.nr], which `ranwatt-agent init` prints",
                declared.cell_id,
            )
        self.guard = Guard(self.setup, station.apply, protect=protect, before_change=before_change)

    def measure(self) -> Report | None:
        """Wait for the period to end and return its Report, or ``None`` if the stack sent no metrics."""
        return self.measure_with(())[0]

    def measure_with(self, others: Sequence["GuardedCell"]) -> list[Report | None]:
        """Return one period's Reports of this cell and of ``others``, which share its meter and its clocks.

        The first cell that reports carries the meter's reading. Each cell adds its own amplifier's power.
        """
        cells = [self, *others]
        reports = [cell._station.measure() for cell in cells]
        reading = self._read_meter(in_period=any(reports))
        reviewed = [cell._review(report) for cell, report in zip(others, reports[1:], strict=True)]
        slots = [cell.guard.slots(report) for cell, report in zip(others, reports[1:], strict=True)]
        reports = [self._review(reports[0], slots), *reviewed]
        reporting = {cell: report for cell, report in zip(cells, reports, strict=True) if report}
        radios_w = {
            cell: cell._amplifier.period_w(report, cell.setup)
            for cell, report in reporting.items()
            if cell._amplifier
        }
        if None in radios_w.values():
            reading = None  # The sum would be too low.
        for cell, report in reporting.items():
            # Another node's reading cannot be withheld, so the amplifier's last known power stands in.
            if (radio_w := radios_w.get(cell)) is not None:
                cell._radio_w = radio_w
            if reading:
                report, reading = replace(report, **asdict(reading)), None
                report = cell._amplifier.add_to(report, cell.setup) if cell._amplifier else report
            elif cell is not self or isinstance(self._meter, OtherNodesMeter):
                report = replace(report, modelled_power_w=cell._radio_w)
            reporting[cell] = report
        return [reporting.get(cell) for cell in cells]

    def _read_meter(self, *, in_period: bool) -> PowerReading | None:
        """Read the meter. Return nothing unless its window matches a period that some cell has reported."""
        reading = self._meter.read()
        if reading and max(reading.power_age_ms or 0, reading.power_span_ms or 0) > _MAX_WIRE_MS:
            reading = None
        in_step, self._in_step = self._in_step, in_period or self._simulated
        if not (in_step and in_period) or isinstance(self._meter, OtherNodesMeter):
            return None
        self._meter_problem.note(None if reading else "no power reading, so nothing is learned about power")
        self.metered = reading is not None
        self.unmetered_periods += not self.metered
        return reading

    def _review(self, report: Report | None, others: Sequence[SlotReading | None] = ()) -> Report | None:
        if report is None:
            self.guard.review_silence()
            return None
        self._sequence += 1
        report = replace(report, sequence=self._sequence, power_w=None, modelled_power_w=None)
        return self.guard.review(report, self._seen_at_work(), others)


def _without_tx_power(setup: Setup) -> Setup:
    power_db = setup.uncontrolled.tx_power_db
    return replace(
        setup,
        actions=replace(setup.actions, tx_power_db=(power_db,)),
        initial_safe=tuple(replace(action, tx_power_db=power_db) for action in setup.initial_safe),
    )
