import numpy as np
import pytest

from ranwatt_xapp.policy import Cap, Save
from tests.xapp.policy.unfamiliar import Cell, steep_decoder


@pytest.mark.parametrize("quiet_periods", [0, 50])
@pytest.mark.parametrize(
    ("cell", "cap_w"),
    [(Cell(10, 10, 0), 13), (Cell(20, 5, 280), 60), (Cell(100, 30, 200), 160)],
    ids=["cpu", "amplifier", "server"],
)
def test_the_cap_holds_where_work_costs_far_more_than_idling(cell, cap_w, quiet_periods):
    powers_w, shares = cell.run(Cap(cap_w), [0.005] * quiet_periods + [0.8] * 60)
    assert powers_w.max() < 1.03 * cap_w
    assert shares[-20:].mean() > 0.15


def test_a_frozen_meter_does_not_make_work_look_free():
    powers_w, _ = Cell(meter_freezes_at=10).run(Cap(11.5), [0.9] * 100)
    assert powers_w.max() < 11.5


def test_a_ue_that_the_initial_safe_action_cannot_reach_is_found():
    _, shares = Cell(snr_db=10).run(Cap(20), [0.2] * 40)
    assert not shares[0].any()
    assert shares[-10:].mean() > 0.19


def test_a_loose_cap_does_not_starve_a_node_that_counts_only_what_it_admitted():
    _, shares = Cell(admitted_only=True).run(Cap(20), [0.3] * 100)
    assert shares[-50:].mean() > 0.28


def test_save_serves_its_share_of_the_bits_when_they_come_in_bursts():
    loads = np.tile([0.5] * 2 + [0.002] * 8, 40)
    _, shares = Cell().run(Save(), loads)
    assert shares[200:].mean() > 0.985 * loads.mean()


def test_save_follows_a_step_that_no_field_reveals():
    _, shares = Cell(admitted_only=True).run(Save(), [0.05] * 55 + [0.5] * 100)
    assert shares[58:].mean() > 0.495


def test_the_cap_holds_where_decoding_climbs_steeply_near_the_waterfall():
    runs = [steep_decoder(seed, periods=200) for seed in range(3)]
    assert np.mean([over for over, _ in runs]) <= 0.005
    assert np.mean([served for _, served in runs]) > 0.2
