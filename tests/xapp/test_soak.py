import math

import numpy as np
import pytest

from benchmarks.soak import FAULTS, soak


@pytest.mark.parametrize("clocks", [True, False])
def test_a_short_soak_keeps_the_cap_stores_each_report_once_and_leaves_no_clock_capped(clocks):
    outcome = soak(periods=300, kills=1, fault_share=0.1, seed=0, clocks=clocks)
    assert (outcome.capped_periods > 0, outcome.left_capped) == (clocks, 0)
    assert set(outcome.faults) == {"kill", *FAULTS}
    assert (outcome.stored_twice, outcome.policy_failures) == (0, 0)
    assert outcome.stored + len(outcome.lost_ages_s) == len(outcome.faulty_power)
    assert math.inf not in outcome.lost_ages_s, "a report was lost without a kill"
    if not clocks:
        calm, rough = (
            np.mean(np.array(power) > 1) for power in (outcome.fault_free_power, outcome.faulty_power)
        )
        assert rough <= calm + 0.01
