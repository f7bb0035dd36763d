from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import fisk, ks_2samp

from ranwatt_common.messages import Link
from ranwatt_sim.world.air import NR_20MHZ, NR_100MHZ
from ranwatt_sim.world.host import DESKTOP, SERVER, TAIL_SHAPE
from ranwatt_sim.world.slots import Interference, chance_made_late, time_slots
from ranwatt_sim.world.stacks import LinkTraffic, SlotKind, SrsenbTiming

WORK = ((500, 132.0), (300, 339.0), (120, 408.0), (80, 615.0))
PERIODS = 1500


@pytest.mark.parametrize("slower", [1.0, 1.6])
def test_a_period_is_as_if_each_slot_had_been_drawn(slower):
    host, rng = replace(DESKTOP, cpu_mhz=900.0, deadline_us=3000 / slower), np.random.default_rng(1)
    work = tuple(SlotKind(*kind, host.deadline_us) for kind in WORK)
    medians = np.repeat([us for _, us in WORK], [n for n, _ in WORK]) * (0.85 * 2600 / 900 + 0.15)
    shares = fisk.rvs(TAIL_SHAPE, scale=medians / host.deadline_us, size=(PERIODS, 1000), random_state=rng)
    calm = Interference.none(PERIODS, rng)
    drawn = [time_slots(host, calm, period, work) for period in range(PERIODS)]
    assert ks_2samp([each.processing.peak_share for each in drawn], shares.max(axis=1)).pvalue > 0.01
    assert drawn[0].processing.mean_share == pytest.approx(shares.mean(), rel=0.002)
    assert all((each.processing.peak_share > 1) == (each.made_late > 0) for each in drawn)
    late = (shares > 1).sum(axis=1)
    assert np.mean([each.made_late for each in drawn]) == pytest.approx(late.mean(), rel=0.1, abs=0.01)
    assert chance_made_late(host, calm, np.array([work]))[0] == pytest.approx((late > 0).mean(), abs=0.01)


def test_caps_bound_a_slots_work_and_the_load_sets_only_how_many_are_full():
    def downlink(airtime_cap, mcs, used):
        links = Link(airtime_used=used, mcs_used=mcs), Link(airtime_used=0.0)
        return SrsenbTiming().work(list(map(LinkTraffic, links, (airtime_cap, 1.0), ((), ()))), 1.0, 3000.0)[
            1
        ][:2]

    assert downlink(1.0, 28, 0.01) == pytest.approx((10, 339))
    assert downlink(1.0, 28, 0.5) == pytest.approx((500, 339))
    assert downlink(0.5, 28, 0.25) == pytest.approx((500, 132 + 207 / 2))
    assert downlink(1.0, 0, 0.5) == pytest.approx((500, 132 + 207 * 182 / 321))


def test_a_gnbs_links_have_their_own_slots_and_deadlines():
    def traffic(cap):
        """A tenth of the downlink's 1,400 slots hold 40 kbit each, and half of the uplink's 600 hold 30."""
        return LinkTraffic(Link(), cap, [(0.1, 56e6)]), LinkTraffic(Link(), cap, [(0.5, 18e6)])

    gnb = NR_20MHZ.stack
    empty, downlink, uplink = work = gnb.work(traffic(1.0), 1.0, 2500.0)
    assert (empty.slots, downlink.slots, uplink.slots) == (1260, 140, 300)
    assert downlink.median_us - empty.median_us == pytest.approx(40 * gnb.encode_us_per_kbit)
    assert uplink.median_us == pytest.approx(gnb.decode_us + 30 * gnb.decode_us_per_kbit)

    slots = time_slots(SERVER, Interference.none(1, np.random.default_rng(0)), 0, work)
    assert slots.latencies[6000].peak_us > slots.latencies[2500].peak_us
    assert slots.processing.peak_share == slots.latencies[2500].peak_us / 2500

    halved = NR_100MHZ.stack.work(traffic(0.5), 1.0, 2500.0)[1]
    assert halved.slots == 280
    assert halved.median_us - empty.median_us == pytest.approx(20 * gnb.encode_us_per_kbit / 4)
