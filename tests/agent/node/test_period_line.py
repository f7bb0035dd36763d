import pytest

from ranwatt_agent.node.loop import Period
from ranwatt_agent.node.period_line import period_line
from ranwatt_common.messages import ActionSource, Link, Processing, Report
from tests.agent.node.rigs import BASELINE

ASKED = BASELINE.with_levels({"cpu_mhz": 800.0})


def line(report, in_force=None, source=ActionSource.XAPP):
    return period_line(Period(report, None, ASKED, source), ["cpu_mhz"], in_force)


def test_traffic_that_was_only_admitted_is_not_called_the_offered_traffic():
    full = Link(12, 0, 8e6, 8e6, 3_600_000, arrivals_admitted_only=True, delay_ms=450)
    report = Report(7, None, full, Link(9, 0, 1.2e6, 1e6, 0), 12.3, ue_count=1, ues_lost=1)
    assert line(report) == (
        "7: 1 UE, 1 lost | DL CQI 12.0, 8.0 Mbit/s carried, offered unknown, 450.0 kB queued, delay 450 ms"
        " | UL CQI 9.0, 1.0 Mbit/s carried, 1.2 offered | 12.3 W | would set cpu_mhz=800 (xapp)"
    )


@pytest.mark.parametrize(
    ("level", "shown"), [(800, "800"), (3000, "3000 [asked for 800]"), (None, "? [asked for 800]")]
)
def test_the_level_that_holds_is_printed(level, shown):
    printed = line(Report(1, processing=Processing(0.55, 0.2, 3)), {"cpu_mhz": level}, ActionSource.GUARD)
    assert printed.endswith(f"slowest slot 55%, 3 late slot(s) | set cpu_mhz={shown} (guard)")
