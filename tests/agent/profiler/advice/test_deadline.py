import numpy as np
import pytest

from ranwatt_agent.profiler.advice import deadline
from ranwatt_agent.profiler.advice.bound import Requirement
from ranwatt_agent.profiler.advice.deadline import Verdict
from ranwatt_agent.profiles import Run
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError

SMALL, LARGE = "cpus=2,cache_ways=2", "cpus=2,cache_ways=10"
ONE_SECOND = Requirement(1.0, probability=0.9)


def advise(times_s, *arguments):
    return deadline.advise({label: Timing(each) for label, each in times_s.items()}, *arguments)


def runs(on_time, late=0):
    """Runs of three cycles, with the late runs spread evenly among the others."""
    times_s = np.full((on_time + late, 3), 0.5)
    times_s[((np.arange(late) + 0.5) * len(times_s) / max(late, 1)).astype(int)] = 1.5
    return times_s


def test_a_probability_beyond_the_runs_is_refused_however_many_cycles_they_have():
    with pytest.raises(InputError, match=r"takes 299 runs.*298 runs can show 0\.9899 at most"):
        advise({SMALL: np.full((298, 1000), 0.5)}, {}, Requirement(1.0))
    assert advise({SMALL: runs(299)}, {}, Requirement(1.0)).choice.name == SMALL


def test_the_smallest_that_meets_it_is_chosen_and_the_baseline_comes_last():
    advice = advise({"": runs(50), LARGE: runs(50), SMALL: runs(40, 10)}, {}, ONE_SECOND)
    assert [(each.name, each.verdict) for each in advice.assessments] == [
        (SMALL, Verdict.MISSES),
        (LARGE, Verdict.MEETS),
        ("baseline", Verdict.MEETS),
    ]
    assert advice.choice.name == LARGE


def test_a_share_that_may_be_luck_is_not_enough():
    advice = advise({SMALL: runs(46, 4)}, {}, ONE_SECOND)
    assert (advice.choice, advice.assessments[0].verdict, advice.assessments[0].on_time) == (
        None,
        "unproven",
        0.92,
    )


def test_the_hardest_input_decides_unless_one_is_named():
    times_s = {f"{SMALL},input=easy": runs(500), f"{SMALL},input=hard": runs(20, 20)}
    assert advise(times_s, {}, ONE_SECOND).assessments[0].input == "hard"
    assert advise(times_s, {}, ONE_SECOND).choice is None
    assert advise(times_s, {}, ONE_SECOND, "easy").choice.name == SMALL
    with pytest.raises(InputError, match="has: easy, hard"):
        advise(times_s, {}, ONE_SECOND, "other")


def test_an_input_that_was_never_run_is_not_taken_as_met():
    times_s = {f"{SMALL},input=a": runs(50), f"{LARGE},input=a": runs(50), f"{LARGE},input=b": runs(50)}
    small, large = advise(times_s, {}, ONE_SECOND).assessments
    assert (small.verdict, small.on_time, large.verdict) == (Verdict.TOO_FEW_RUNS, None, Verdict.MEETS)


def test_runs_that_timed_out_are_misses():
    metadata = {"failed_runs": [{"context": SMALL, "timed_out": True}] * 50}
    assert advise({SMALL: runs(50)}, metadata, ONE_SECOND).assessments[0].on_time == 0.5
    assert advise({LARGE: runs(50)}, metadata, ONE_SECOND).assessments[0].verdict is Verdict.MISSES


def test_padding_is_neither_a_hit_nor_a_miss():
    times_s = np.array([[0.5, np.nan]] * 30 + [[0.5, 1.5]] * 10 + [[np.nan, np.nan]])
    (assessment,) = advise({SMALL: times_s}, {}, ONE_SECOND).assessments
    assert (assessment.runs, assessment.on_time, assessment.slowest_s) == (40, 0.875, 1.5)


def test_a_profile_without_cycles_says_how_to_get_them():
    with pytest.raises(InputError, match=r"ranwatt\.h"):
        advise({"": np.empty((50, 0))}, {}, ONE_SECOND)


@pytest.mark.parametrize("arguments", [(0,), (np.nan,), (1, 1), (1, 99), (1, 0.9, 1)])
def test_an_impossible_requirement_is_refused(arguments):
    with pytest.raises(InputError):
        Requirement(*arguments)


def test_an_input_on_which_every_run_crashed_is_not_forgotten():
    crashed = {"failed_runs": [{"context": f"{SMALL},input=b", "timed_out": False}]}
    times_s = {f"{SMALL},input=a": runs(50)}
    with pytest.raises(InputError, match="0 runs of input b"):
        advise(times_s, crashed, ONE_SECOND)
    assert advise(times_s, crashed, ONE_SECOND, "a").choice.runs == 50


@pytest.mark.parametrize(
    "labels",
    [
        ("ways=2,input=a", "ways=20,input=a"),
        ("cpus=2,ways=2", "cpus=2,ways=20"),
        ("small", "large"),
        ("cpus=2,3", "cpus=2,4"),
        ("cpus=2,cpus=3", "cpus=4"),
    ],
)
def test_contexts_that_name_no_known_allocation_are_not_merged_into_one(labels):
    keys = "allocation, input, cpus, cache_ways, mba_percent, mba_mibps, memguard_mibps"
    with pytest.raises(InputError, match=f"{labels[0]}.*The keys are {keys}"):
        advise(dict.fromkeys(labels, runs(50)), {}, ONE_SECOND)


def test_keys_are_read_in_any_letter_case():
    times_s = {"CPUs=2, Cache_Ways=2": runs(0, 50), "CPUs=2, Cache_Ways=10": runs(50), "Baseline": runs(50)}
    assert [each.name for each in advise(times_s, {}, ONE_SECOND).assessments] == [SMALL, LARGE, "baseline"]


def test_one_spelling_of_a_context_does_not_hide_anothers_misses():
    with pytest.raises(InputError, match="mean the same"):
        advise({"cache_ways=2,cpus=2": runs(0, 50), SMALL: runs(50)}, {}, ONE_SECOND)


def timed(length_s, cycles_s=(), count=40, **fields):
    run = Run("", np.array([length_s]), np.ones((1, 1)), cycles_s=np.reshape(cycles_s, (-1, 2)), **fields)
    return Timing.of([run] * count, whole=True)


def test_without_marks_a_whole_run_is_the_cycle_unless_it_was_stopped():
    advice = deadline.advise({SMALL: timed(1.2), LARGE: timed(0.8)}, {"duration_s": None}, ONE_SECOND)
    assert [(each.verdict, each.slowest_s) for each in advice.assessments] == [
        ("misses", 1.2),
        ("meets", 0.8),
    ]
    with pytest.raises(InputError, match="neither control cycles nor whole runs"):
        deadline.advise({SMALL: timed(0.5, stopped=True)}, {}, ONE_SECOND)


@pytest.mark.parametrize(
    ("length_s", "stopped", "on_time"),
    [(7.9, True, 1), (8.4, True, 3 / 4), (16.5, True, 3 / 7), (16.5, False, 1)],
    ids=["not yet late", "late", "four held up", "ended by itself"],
)
def test_an_unfinished_cycle_misses_once_it_is_late(length_s, stopped, on_time):
    timing = timed(length_s, [(1, 1.5), (3, 3.5), (5, 5.5)], stopped=stopped)  # The next starts at 7 s.
    assert deadline.advise({SMALL: timing}, {}, ONE_SECOND).assessments[0].on_time == pytest.approx(on_time)


def test_a_run_that_never_finished_a_cycle_is_a_miss():
    timings = {SMALL: timed(5.0, stopped=True), LARGE: timed(5.0, [(4, 4.5)], stopped=True)}
    assert [each.on_time for each in deadline.advise(timings, {}, ONE_SECOND).assessments] == [0, 1]


def test_the_least_energy_is_chosen_among_those_that_meet_it():
    timings = {SMALL: timed(0.9, energy_j=30), LARGE: timed(0.5, energy_j=20), "": timed(2.0, energy_j=10)}
    assert deadline.advise(timings, {"duration_s": None}, ONE_SECOND).choice.name == SMALL
    assert deadline.advise(timings, {"duration_s": None}, ONE_SECOND, least_energy=True).choice.energy_j == 20
    with pytest.raises(InputError, match="energy of cpus=2,cache_ways=2 was not measured"):
        deadline.advise(timings | {SMALL: timed(0.9)}, {"duration_s": None}, ONE_SECOND, least_energy=True)


def test_a_table_need_not_name_its_cpus():
    assert (
        advise({"cache_ways=4,memguard_mibps=288": runs(50)}, {}, ONE_SECOND).choice.allocation.cache_ways
        == 4
    )


def test_an_unproven_claim_says_why_and_how_many_more_runs_would_prove_it():
    drifting = 0.9 + 0.08 * np.sin(np.arange(60) / 8)
    (each,) = advise({SMALL: drifting[:, None]}, {}, ONE_SECOND).assessments
    assert (each.verdict, each.on_time, each.drifting) == ("unproven", 1, True)
    assert each.shortest_deadline_s > 1
    assert (
        f"run times drift, so later runs are allowed to be {100 * each.slowdown - 100:.0f} %"
        in each.why_unproven()
    )
    assert f"at least {each.runs_to_prove - 60:,} more runs" in each.why_unproven()


def test_a_smaller_predicted_allocation_is_named_for_confirming():
    def times_s(amounts):
        return {f"cpus=2,memguard_mibps={each}": np.full((50, 1), 0.5 + 300 / each) for each in amounts}

    profiled = [200, 300, 500, 900, 1400]
    advice = advise(times_s(profiled), {}, ONE_SECOND)
    assert advice.choice.allocation.memguard_mibps == 900
    assert 600 <= (suggested := advice.worth_confirming.memguard_mibps) <= 700  # 600 is the least that does.
    assert (
        advise(times_s([*profiled, suggested]), {}, ONE_SECOND).choice.allocation == advice.worth_confirming
    )
    assert advise(times_s(profiled), {}, Requirement(9, 0.9)).worth_confirming is None
