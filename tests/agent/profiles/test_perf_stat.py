import re
from pathlib import Path

import numpy as np
import pytest

from ranwatt_agent.profiles.perf_stat import import_perf_stat, is_perf_stat
from ranwatt_common.errors import InputError

RECORDED = Path(__file__).parent / "data/perf-stat"


def columns(path):
    profile = import_perf_stat([path])
    (run,) = profile.runs
    return dict(zip(profile.counters, run.counts.T.tolist(), strict=True))


def saved(tmp_path, text):
    (tmp_path / "perf.csv").write_text(text)
    return tmp_path / "perf.csv"


def test_sleep_is_zero_and_unsupported_events_are_left_out(caplog):
    assert columns(RECORDED / "6.3-interval.csv") == {
        "task_clock_msec": [0.72, 0, 0.06],
        "page_faults": [57, 0, 1],
    }
    assert "left out: instructions, cache-references, cache-misses" in caplog.text


@pytest.mark.parametrize(
    ("name", "counter", "start", "samples"),
    [
        ("6.1-interval.csv", "page_faults", [609, 137], 7),
        ("6.1-interval.jsonl", "task_clock_msec", [5.124331, 7.005291], 8),
        ("6.1-interval-unprivileged.csv", "page_faults", [72], 1),
    ],
)
def test_recorded_files(name, counter, start, samples):
    values = columns(RECORDED / name)[counter]
    assert (values[:2], len(values)) == (start, samples)
    assert is_perf_stat(RECORDED / name)


def test_threads_with_a_space_in_their_name_are_summed():
    assert columns(RECORDED / "per-thread.txt") == {
        "task_clock_msec": [2.21, 2.38, 2.5],
        "context_switches": [35, 39, 38],
    }


@pytest.mark.parametrize("name", ["6.1-interval-de_DE.csv", "6.1-interval-de_DE.jsonl"])
def test_a_german_locale_is_refused_with_the_remedy(name):
    with pytest.raises(InputError, match=r"line 3.*decimal commas.*LC_ALL=C"):
        import_perf_stat([RECORDED / name])


def test_a_table_with_nanosecond_times_is_not_perfs(tmp_path):
    assert not is_perf_stat(saved(tmp_path, "Time (s),run,n\n0.010093733,0,5\n"))


def test_files_and_appended_output_are_runs(tmp_path):
    once = RECORDED / "6.3-interval.csv"
    profile = import_perf_stat([saved(tmp_path, once.read_text() * 2), once], "small")
    assert [(run.name, run.context, len(run.time_s)) for run in profile.runs] == [
        (n, "small", 3) for n in "012"
    ]
    assert profile.metadata["interval_s"] == 0.01


def test_a_multiplexed_out_or_cut_off_count_is_missing(tmp_path):
    text = """\
1.0,CPU0,1,,cycles,9,50.00\n1.0,CPU1,2,,cycles,9,100.00
2.0,CPU0,1,,cycles,9,100.00\n2.0,CPU1,<not counted>,,cycles,0,0.00
3.0,CPU0,1,,cycles,9,100.00\n"""
    (run,) = import_perf_stat([saved(tmp_path, text)]).runs
    np.testing.assert_array_equal(run.counts.ravel(), [3, np.nan, np.nan])
    assert run.running_ratio[0] == 0.5


def test_without_a_percentage_only_a_wholly_uncounted_interval_is_sleep(tmp_path):
    text = "1.0,1,,a\n1.0,2,,b\n2.0,<not counted>,,a\n2.0,5,,b\n3.0,<not counted>,,a\n3.0,<not counted>,,b\n"
    np.testing.assert_array_equal(columns(saved(tmp_path, text))["a"], [1, np.nan, 0])


def test_modifiers_stay_only_to_tell_events_apart(tmp_path):
    text = "1.0,1,,cycles:u\n1.0,2,,cycles:k\n1.0,3,,cs:u\n"
    assert columns(saved(tmp_path, text)) == {"cycles_u": [1], "cycles_k": [2], "cs": [3]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" Performance counter stats for 'true':\n\n   49   page-faults\n", "totals only"),
        ("1.06,msec,task-clock,1058634,100.00,0.191,CPUs utilized\n", "no intervals"),
        ("1.0,<not supported>,,cycles,0,100.00,,\n", "did not support or never counted cycles"),
        ("1.0,1,,page-faults\n2.0,1,,page-f", "page-f at 2.0 s is not in the first interval"),
        ("2.0,1,,a\n1.0,1,,b\n", "different events: a, b"),
    ],
)
def test_what_holds_no_profile_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        import_perf_stat([saved(tmp_path, text)])


@pytest.mark.parametrize(
    ("name", "counter", "event", "field"),
    [
        ("csv_old_4field.csv", "power_energy_pkg_joules", "power/energy-pkg/", 1),
        ("csv_percpu.csv", "instructions", ",instructions,", 2),
        ("csv_rapl_duplicate_event.csv", "cache_misses", "cache-misses", 1),
        ("human_hybrid_notcounted.txt", "cpu_core_instructions", "cpu_core/instructions/", 1),
        ("human_indian_grouping.txt", "cycles", " cycles ", 1),
        ("human_multiplexed_user.txt", "instructions", "instructions:u", 1),
    ],
)
def test_public_files_add_up_to_their_lines(shared_data, name, counter, event, field):
    path = shared_data / "perf-stat-public" / name
    lines = [line for line in path.read_text().splitlines() if event in line]
    rows = [line.split(",") if name.endswith(".csv") else line.replace(",", "").split() for line in lines]
    values = columns(path)[counter]
    assert len(values) == len({row[0] for row in rows})
    assert sum(values) == pytest.approx(sum(float(row[field]) for row in rows), rel=1e-12)


def test_a_public_event_listed_twice_is_kept_apart(shared_data):
    counts = columns(shared_data / "perf-stat-public/csv_rapl_duplicate_event.csv")
    assert (counts["cycles"][0], counts["cycles_2"][0]) == (8412993, 8382205)


def test_public_totals_are_refused_by_name(shared_data):
    path = shared_data / "perf-stat-public/NOT_interval_decimal_comma_hybrid.txt"
    with pytest.raises(InputError, match=re.escape(f"{path} holds totals only")):
        import_perf_stat([path])


@pytest.mark.parametrize(
    "line",
    [
        '"     0.010359730","609","","page-faults","4429079","100.00"',
        '{"counter-value": "609", "event": "page-faults", "interval": 0.01035973}',
        "0.010359730,6.09E+02,,page-faults,4.43E+06,1.00E+02",
        "the workload says: time spent 3 s\n0.010359730,609,,page-faults,4429079,100.00",
    ],
)
def test_another_tools_spelling_and_the_workloads_own_output_change_nothing(tmp_path, line):
    (path := tmp_path / "perf.csv").write_text(f"# started on Thu\n{line}\n")
    profile = import_perf_stat([path])
    assert (is_perf_stat(path), profile.counters, profile.runs[0].counts.item()) == (
        True,
        ("page_faults",),
        609,
    )


@pytest.mark.parametrize(
    ("gaps_ms", "interval_s"),
    [([20.1, *[31.5] * 30], 0.02), ([125.1] * 3, 0.125), ([1001.03, 1013.4], 1), ([10.7, 10.9], 0.01)],
)
def test_the_interval_is_the_one_asked_for_however_late_perf_woke(tmp_path, gaps_ms, interval_s):
    times_s = np.cumsum([*gaps_ms, 2]) / 1000
    (path := tmp_path / "perf.csv").write_text("".join(f"{t:.9f},1,,cycles,9,100.00\n" for t in times_s))
    assert import_perf_stat([path]).metadata["interval_s"] == interval_s
