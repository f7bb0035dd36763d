from dataclasses import replace

import pytest

from ranwatt_common.errors import InputError
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import ScriptedPolicy
from ranwatt_sim.episode import run_episode
from ranwatt_xapp.policy import Save


@pytest.mark.parametrize(
    ("knob", "level"), [("tx_power_db", 20.0), ("dl_airtime", 0.55), ("ul_airtime", float("nan"))]
)
def test_an_action_that_the_cell_cannot_set_is_refused(knob, level):
    scenario = scenarios.inelastic_day(0, periods=5)
    baseline = scenario.setup.uncontrolled
    with pytest.raises(InputError, match=f"in period 2 .*{knob}={level}.* cannot set"):
        run_episode(scenario, ScriptedPolicy(Save(), [baseline, replace(baseline, **{knob: level})]))
