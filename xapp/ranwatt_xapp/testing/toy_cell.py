"""A toy cell for tests, whose Reports are simple enough to check by hand."""

import random
from dataclasses import replace
from typing import Any, Final

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.carrier import Carrier

SPACE: Final = ActionSpace((-6.0, -3.0, 0.0), (8, 16, 28), (0.2, 0.6, 1.0), (8, 16, 23), (0.2, 0.6, 1.0))
CHOICE: Final = Action(-3.0, 16, 0.6, 16, 0.6)
_CARRIER: Final = Carrier.lte()


def setup(cell_id: str = "cell", **changes: Any) -> Setup:
    return replace(Setup(cell_id, SPACE, period_ms=1000, run_id="run"), **changes)


def report(sequence: int, applied: Action | None = CHOICE, **changes: Any) -> Report:
    """Return a Report of a 13 W cell with a steady load, whose noise depends on the sequence alone."""
    noise = random.Random(sequence)
    action = applied or CHOICE

    def link(arrivals_bps: float, rate_bps: float, airtime: float) -> tuple[Link, float]:
        throughput_bps = min(arrivals_bps, airtime * rate_bps)
        used = throughput_bps / rate_bps
        return Link(13.0, 0.5, arrivals_bps, throughput_bps, airtime_used=used), used

    downlink, dl_used = link(
        noise.uniform(5e6, 6e6), float(_CARRIER.downlink.rate_bps(action.dl_mcs)), action.dl_airtime
    )
    uplink, ul_used = link(
        noise.uniform(2e6, 3e6), float(_CARRIER.uplink.rate_bps(action.ul_mcs)), action.ul_airtime
    )
    amplifier_w = 8 * 10 ** (action.tx_power_db / 10) * (0.2 + dl_used)
    power_w = 10 + amplifier_w + 2 * ul_used + noise.gauss(0, 0.02)
    return replace(Report(sequence, applied, downlink, uplink, power_w, ue_count=2), **changes)
