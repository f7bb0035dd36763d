from unittest.mock import Mock

from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.wire import encode_report
from ranwatt_sim import scenarios


def test_a_reading_dated_1970_is_missing_and_its_report_can_be_sent():
    meter = Mock(excludes_radio=False)
    meter.read.side_effect = [PowerReading(20.0, power_age_ms=age_ms) for age_ms in (9000, 1798777042663)]
    cell = GuardedCell(scenarios.own_knob(0, 2).cell(), meter, simulated=True)
    assert [encode_report(cell.measure()).HasField("power_w") for _ in range(2)] == [True, False]
