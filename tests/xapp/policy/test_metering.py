import itertools
import random
from dataclasses import replace

import pytest

from ranwatt_common.messages import Link
from ranwatt_xapp.policy.readings.metering import Metering
from tests.xapp.toys import CHOICE, SPACE, report


def follow(readings_w, **fields):
    """Return the meter's account after each reading of a cell that keeps its action."""
    meter, covered = Metering(1000), []
    for sequence, power_w in enumerate(readings_w, 1):
        meter.observe(report(sequence, power_w=power_w, **fields))
        covered.append(meter.window)
    return meter, covered


def noisy(count, seed=0):
    noise = random.Random(seed)
    return [noise.gauss(12.3, 0.3) for _ in range(count)]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("pace", [1, 2, 15, 60])
def test_each_reading_of_a_slow_meter_counts_once_for_the_periods_since_the_last(pace, seed):
    meter, covered = follow([each for each in noisy(12, seed) for _ in range(pace)][seed % pace :])
    assert meter.update_periods == pace
    assert covered[-3 * pace :] == [range(pace), *[range(0)] * (pace - 1)] * 3


def test_a_slow_meter_is_recognised_while_the_traffic_stands_still():
    meter, still = Metering(1000), Link(throughput_bps=0.0)
    for sequence, power_w in enumerate([each for each in noisy(3) for _ in range(15)], 1):
        meter.observe(replace(report(sequence, power_w=power_w), downlink=still, uplink=still))
    assert meter.update_periods == 15
    assert meter.stale


def test_a_node_that_averages_a_slow_meter_does_not_hide_its_update_interval():
    samples = noisy(9)
    readings = [w for a, b in itertools.pairwise(samples) for w in (*[a] * 14, (a + b) / 2)]
    assert follow(readings)[0].update_periods == 14


@pytest.mark.parametrize("seed", range(10))
def test_a_coarse_meter_is_told_from_a_slow_one(seed):
    meter, covered = follow([float(round(each)) for each in noisy(300, seed)])
    assert meter.step_w == 1
    assert covered[100:].count(range(1)) > 120
    meter, _ = follow([float(round(each)) for each in noisy(60, seed) for _ in range(15)])
    assert (meter.step_w, meter.update_periods % 15, meter.rounding_w) == (
        1,
        0,
        pytest.approx(0.289, abs=1e-3),
    )


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_a_frozen_meter_soon_teaches_nothing_and_is_then_overdue(digits):
    meter, covered = follow([round(each, digits) for each in noisy(50)] + [11.0] * 40)
    assert not any(covered[58:])
    assert meter.frozen and not meter.waiting


def test_a_modelled_amplifier_does_not_hide_a_frozen_meter():
    meter = Metering(1000)
    for sequence, modelled_w in enumerate(noisy(40), 1):
        meter.observe(report(sequence, power_w=11.437 + modelled_w, modelled_power_w=modelled_w))
    assert meter.frozen


def test_a_reading_counts_for_the_span_that_the_node_gives_if_that_had_one_action():
    meter, covered = follow(noisy(6), power_age_ms=1100, power_span_ms=3000)
    assert covered == [range(0)] * 3 + [range(1, 4)] * 3
    other = replace(CHOICE, tx_power_db=SPACE.tx_power_db[0])
    meter.observe(report(7, other, power_age_ms=1100, power_span_ms=3000))
    assert meter.waiting and not meter.window


def test_a_slow_meter_still_teaches_while_the_action_keeps_changing():
    other, meter, covered = replace(CHOICE, tx_power_db=SPACE.tx_power_db[0]), Metering(1000), []
    for sequence, power_w in enumerate((w for w in noisy(21) for _ in range(5)), 1):
        meter.observe(report(sequence, (CHOICE, other)[sequence % 2], power_w=power_w))
        covered.append(meter.window)
    assert [window for window in covered[-50:] if window] == [range(5)] * 5


@pytest.mark.parametrize(
    ("rounds", "moved", "counts"), [(5, False, True), (5, True, False), (15, True, True)]
)
def test_a_coarse_meters_repeat_under_a_new_action_counts_only_after_many_readings(rounds, moved, counts):
    meter, _ = follow([11.0, 11.1, 11.1, 11.2] * rounds + [11.3])
    action = replace(CHOICE, tx_power_db=SPACE.tx_power_db[0]) if moved else CHOICE
    meter.observe(report(4 * rounds + 2, action, power_w=11.3))
    assert meter.window == range(counts)
