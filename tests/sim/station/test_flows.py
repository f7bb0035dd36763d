import numpy as np
import pytest

from ranwatt_sim.station.flows import WINDOW_BITS, SharedLink


def test_two_ues_share_the_airtime_by_hand():
    # UE 0 has half of its 4 Mbit after 0.25 s, and the rest at half speed. By then UE 1 has 1 Mbit.
    link = SharedLink()
    bits, users = link.run(1.0, [(0.0, 0), (0.25, 1)], [8e6, 4e6])
    assert bits == pytest.approx([4e6, 2e6])
    assert users.speeds_bps == pytest.approx({0: 4e6 / 0.75})
    assert link.queued_bits == WINDOW_BITS
    assert link.run(1.0, [], [8e6, 4e6])[1].speeds_bps == pytest.approx({1: 4e6 / 1.25})


def test_a_packet_waits_behind_its_own_ues_window():
    _, users = SharedLink().run(1.0, [(0.0, 0)], [1e6, 1e6])
    assert users.delay_s == pytest.approx(0.005 + 0.524288 / 2)


def test_a_user_without_a_link_takes_no_airtime_and_gives_up():
    link = SharedLink()
    _, users = link.run(9.0, [(0.0, 0), (0.0, 1)], [0.0, 8e6])
    assert users.speeds_bps == pytest.approx({0: 0, 1: 8e6})
    assert link.queued_bits == 0
    assert link.run(1.0, [], [0.0, 0.0])[1].delay_s is None


def test_the_mean_duration_is_that_of_queueing_theory():
    # With many UEs it is M/D/1 under processor sharing: size / (capacity − load).
    rng = np.random.default_rng(0)
    arrivals = [(at_s, int(rng.integers(500))) for at_s in np.sort(rng.uniform(0, 2000, 10_000)).tolist()]
    _, users = SharedLink().run(2010.0, arrivals, [40e6] * 500)
    assert np.mean([4e6 / bps for bps in users.speeds_bps.values()]) == pytest.approx(4 / (40 - 20), rel=0.05)
