"""Everything that has been learned about a cell. None of it depends on the goal."""

import zlib
from collections import deque
from collections.abc import Iterable
from typing import Final

from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.cell import blind_to_amplifier, peak_rates_bps, top_mcs
from ranwatt_xapp.policy.metering import MAX_COVERED_PERIODS, Metering
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.power import PowerModel, Usage
from ranwatt_xapp.policy.structured.rate import RateModel

_RECONSIDER_PERIODS: Final = 256
_SETTLED_PERIODS: Final = 300
_MAX_RECALL_BATCH: Final = 128


class Beliefs:
    """The two links and the power model."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        hints = setup.dl_peak_bps or setup.prbs, setup.ul_peak_bps or setup.prbs
        downlink, uplink = (
            RateModel(downlink=at == 0, peak_bps=peak_bps, top_mcs=mcs, hinted=hints[at] is not None)
            for at, (peak_bps, mcs) in enumerate(zip(peak_rates_bps(setup), top_mcs(setup), strict=True))
        )
        free = [len(levels) > 1 for levels in setup.actions.levels()]
        self.links = (
            LinkState(downlink, steerable=any(free[:3]), prbs=setup.prbs),
            LinkState(uplink, steerable=any(free[3:]), prbs=setup.prbs),
        )
        self.power = PowerModel((downlink, uplink), setup.uncontrolled.tx_power_db)
        self.blind_to_amplifier = setup.power_excludes_radio
        self.metering = Metering(setup.period_ms)
        self._usages: deque[tuple[Usage, Usage] | None] = deque(maxlen=MAX_COVERED_PERIODS)
        self.periods = 0
        self.meter_is_stale = False
        """Whether the latest period gave no new reading."""
        self._next_reconsidered = 2
        # It takes several decisions' time, so cells that attach together should not all do it together.
        self._reconsider_periods = (
            _RECONSIDER_PERIODS + zlib.crc32(setup.cell_id.encode()) % _RECONSIDER_PERIODS
        )

    def note(self, report: Report, tx_power_db: float) -> list[str]:
        """Take in a screened report, for :meth:`learn`. Return the fields that were not believed.

        :param tx_power_db: as applied or, if the report does not say, as presumed.
        """
        self.periods += 1
        applied = report.applied
        period_s = (report.duration_ms or self._setup.period_ms) / 1000
        dl_caps = (applied.dl_mcs, applied.dl_airtime) if applied else None
        ul_caps = (applied.ul_mcs, applied.ul_airtime) if applied else None
        down, down_rejected = self.links[0].observe(report.downlink, dl_caps, tx_power_db, period_s)
        up, up_rejected = self.links[1].observe(report.uplink, ul_caps, 0.0, period_s)
        self._usages.appendleft((down, up) if down and up else None)
        (meter := self.metering).observe(report)
        if report.power_w is not None:
            self.blind_to_amplifier = blind_to_amplifier(self._setup, report)
            self.power.gp.least_noise = meter.step_w / 2  # A flicker to the next step is no outlier.
            covered = [both for ago in meter.covered if (both := self._usages[ago])]
            if applied and covered:
                down, up = (Usage.mean(link) for link in zip(*covered, strict=True))
                self.power.note(applied, down, up, report.power_w)
            elif applied and down and up and meter.step_w:
                self.power.note_unmoved(applied, down, up, report.power_w, meter.step_w)
        return [f"downlink.{name}" for name in down_rejected] + [f"uplink.{name}" for name in up_rejected]

    def recall(self, reports: Iterable[Report], *, similar: bool) -> None:
        """Learn from many screened reports, in batches that grow as the model settles.

        Of a ``similar`` cell only the shapes of the rates and the power are kept, and not their levels.
        """
        batch = 0
        for report in reports:
            if report.applied is not None:
                self.note(report, report.applied.tx_power_db)
                batch += 1
            if batch > min(self.periods // 2, _MAX_RECALL_BATCH):
                self.learn()
                batch = 0
        self.learn()
        if similar:
            self.metering = Metering(self._setup.period_ms)
            self.blind_to_amplifier = self._setup.power_excludes_radio
            self.power.gp.distrust_level()
            for link in self.links:
                link.rate.gp.distrust_level()
                link.forget_traffic()

    def learn(self, expected_w: float | None = None) -> list[str]:
        """Update the GPs with what has been noted. Return the fields that they did not believe.

        :param expected_w: the power that was predicted. Once the model has settled, a period that went as
            predicted waits for a batch.
        """
        lazily = expected_w is not None and self.periods > _SETTLED_PERIODS
        rejected = [
            f"{name}.throughput_bps"
            for name, link in zip(("downlink", "uplink"), self.links, strict=True)
            if not link.rate.learn(lazily=lazily)
        ]
        if not (lazily and expected_w and self.power.can_wait(expected_w)):
            readings = self.power.gp.count
            if not self.power.learn():
                rejected.append("power_w")
            self.meter_is_stale = self.power.gp.count == readings
        if self.periods >= self._next_reconsidered:
            self._next_reconsidered = self.periods + min(self.periods // 2 + 1, self._reconsider_periods)
            for link in self.links:
                link.rate.reconsider()
            self.power.reconsider()
        return rejected
