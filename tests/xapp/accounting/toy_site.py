"""A site of three unlike cells on one meter, whose saving and speed can be worked out by hand."""

import random
from dataclasses import dataclass, field, replace

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup, Site
from ranwatt_common.radio.carrier import Carrier
from ranwatt_xapp.policy import Decision, Mode, Save
from ranwatt_xapp.store.records import PeriodPlan, PeriodRecord, Regime, SleepRule
from ranwatt_xapp.store.schema import to_row

PEAK_BPS = Carrier.lte().downlink.peak_bps
FIXED_W, FULL_W = {"a": 50, "b": 40, "c": 30}, {"a": 60, "b": 90, "c": 20}
OWN_SHARE = {"a": 0.5, "b": 0.3, "c": 0.2}
SPACE = ActionSpace((0.0,), (28,), (1.0,), (23,), (1.0,), more={"awake": (0, 1)})
IDLE = Link(15.0, 0.0, 0.0, 0.0, airtime_used=0.0)


def declared(cell_id, site_id="roof"):
    site = Site(site_id, None if cell_id == "a" else "a") if site_id else None
    return Setup(cell_id, SPACE, 1000, prbs=50, run_id="run", site=site)


@dataclass
class ToySite:
    """100 W, and for each cell that is awake a fixed power and a power in proportion to its airtime."""

    cells: str = "abc"
    site_id: str | None = "roof"
    readers: str = "a"
    load: float = 0.4
    """The site's mean traffic, as a share of what one cell can carry."""
    cqi: float = 15.0
    """The CQI that is reported. Under 15, the cells carry more than the table gives."""
    saved_j: float = 0.0
    used_j: float = 0.0
    records: list = field(default_factory=list)
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    period: int = 0

    def run(self, periods, asleep="", waking="", rule=SleepRule.LOAD, regime=Regime.CONTROLLED, group=None):
        for _ in range(periods):
            self.period += 1
            own = {cell: self.load * OWN_SHARE[cell] * self.rng.uniform(0.5, 1.5) for cell in self.cells}
            off = asleep + waking
            airtime = {cell: 0.0 if cell in off else own[cell] for cell in self.cells}
            if "a" in airtime:
                airtime["a"] = 0.0 if "a" in off else own["a"] + sum(own[cell] for cell in off)
            if "a" in off or "a" not in airtime:  # A cell without a cover sleeps only when it has no users.
                own = airtime
            power_w = 100 + sum(FIXED_W[c] + FULL_W[c] * airtime[c] for c in self.cells if c not in asleep)
            self.saved_j += 100 + sum(FIXED_W[c] + FULL_W[c] * own[c] for c in self.cells) - power_w
            self.used_j += power_w
            for cell in self.cells:
                rate_bps = airtime[cell] * PEAK_BPS
                links = Link(self.cqi, 0.0, rate_bps, rate_bps, airtime_used=airtime[cell]), IDLE
                applied, asked = (
                    SPACE.highest.with_levels({"awake": cell not in each}) for each in (off, asleep)
                )
                reading_w = power_w + self.rng.gauss(0, 0.5) if cell in self.readers else None
                report = Report(self.period, applied, *(() if cell in off else links), power_w=reading_w)
                decision = Decision(asked, SPACE.highest, Mode.EXPLOIT, "")
                plan = PeriodPlan(asked, regime, Save(), decision, group, rule)
                received_ms = 1_700_000_000_000 + 1000 * self.period
                setup = declared(cell, self.site_id)
                self.records.append(PeriodRecord(setup, report, plan, "", received_ms, None, self.period))
        return self

    def night(self, periods=60):
        return self.run(periods).run(periods, "c").run(periods, "bc").run(5, "c", "b").run(periods, "c")

    def change(self, cells, **changes):
        """Replace fields of these cells' Reports. A function gives a field's value from the Report."""
        for index, each in enumerate(self.records):
            if each.setup.cell_id in cells:
                values = {name: new(each.report) if callable(new) else new for name, new in changes.items()}
                self.records[index] = replace(each, report=replace(each.report, **values))
        return self

    def page(self, cell_id):
        own = [(index, each) for index, each in enumerate(self.records) if each.setup.cell_id == cell_id]
        rows = [to_row(each) | {"id": index} for index, each in own]
        return {name: [row[name] for row in rows] for name in rows[0]}, own[-1][1].setup
