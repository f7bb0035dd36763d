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
        ("human_hybrid_notcounted.txt", "instructions", "cpu_core/instructions/", 1),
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


TIME = "     1.000100000"
PLAIN, COMMAS = (
    "   310000000      instructions   #  1.10  insn per cycle",
    ",310000000,,instructions,995,100.00,,",
)
JSON = '{"interval" : 1.000100000, %s}'


@pytest.mark.parametrize(
    ("count", "metric"),
    [
        (COMMAS, ",,99500000,100.00,,,,TopdownL1"),
        (COMMAS, ",,99500000,100.00,,,40.0,%  tma_backend_bound"),
        (COMMAS, ",,0.12%,99500000,49.50,,,,TopdownL1 (cpu_core)"),
        (COMMAS, ",,,,,TopdownL1"),
        (COMMAS.replace(",", ";"), ";;99500000;100,00;;;;TopdownL1 (cpu_atom)"),
        (COMMAS.replace(",", "\t"), "\t\t99500000\t100.00\t\t\t40.0\t%  tma_retiring"),
        (",CPU3" + COMMAS, ",CPU3,,99500000,100.00,,,,TopdownL1"),
        (",S0,4" + COMMAS, ",S0,4,,99500000,100.00,,,,TopdownL1"),
        (",rx,tx-77" + COMMAS, ",rx,tx-77,,99500000,100.00,,,,TopdownL1"),
        (PLAIN, "          TopdownL1          #     40.0 %  tma_backend_bound"),
        (PLAIN, "          TopdownL1 (cpu_core)    #  40.0 %  tma_backend_bound    (49.50%)"),
        (PLAIN, "          TopdownL1 (cpu_atom)            (0.00%)"),
        (PLAIN, "          TopdownL1   "),
        (" CPU3" + PLAIN, " CPU3          TopdownL1     #     40.0 %  tma_backend_bound"),
        (" S0    4" + PLAIN, " S0    4          TopdownL1     #     40.0 %  tma_backend_bound"),
        ("  rx tx-77" + PLAIN, "  rx tx-77         TopdownL1     #     40.0 %  tma_backend_bound"),
    ],
)
def test_rows_of_metrics_and_their_groups_are_passed_over(tmp_path, count, metric):
    text = "".join(f"{TIME}{row}\n" for row in (metric, count, metric))
    assert columns(saved(tmp_path, text)) == {"instructions": [310e6]}


def test_a_group_of_metrics_in_json_is_passed_over(tmp_path):
    rows = (
        '"event-runtime" : 9, "pcnt-running" : 100.00, "metricgroup" : "TopdownL1"',
        '"counter-value" : "7", "event" : "cycles"',
        '"event-runtime" : 9, "pcnt-running" : 100.00, ',
    )
    assert columns(saved(tmp_path, "\n".join(JSON % row for row in rows))) == {"cycles": [7]}


@pytest.mark.parametrize(
    "text",
    [
        f" time,insn per cycle,\n{TIME},1.10,\n",
        f"{TIME},1.10,3,25.0,nan,\n",
        f"{TIME},CPU0,,0.5,2.0,\n",
        f"#   time  insn per cycle  branch-misses of all branches\n{TIME}      1.10     0.31%\n",
        JSON % '"insn per cycle" : "1.10"',
    ],
)
def test_a_file_of_metrics_alone_is_named(tmp_path, text):
    with pytest.raises(InputError, match="as `--metric-only` writes them"):
        import_perf_stat([saved(tmp_path, text)])


def test_a_count_that_was_deleted_is_not_taken_for_a_metric(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*'' is not a count"):
        import_perf_stat([saved(tmp_path, "1.0,5,,cycles,9,100.00\n2.0,,,cycles,9,100.00\n")])


def hybrid(tmp_path, events, *intervals):
    """Save intervals that each give a count and a percentage for every event. ``None`` is not counted."""
    rows = (
        f"{time_s}.0,{'<not counted>' if count is None else count},,{event},9,{percent:.2f},,\n"
        for time_s, interval in enumerate(intervals, 1)
        for event, (count, percent) in zip(events, interval, strict=True)
    )
    return saved(tmp_path, "".join(rows))


@pytest.mark.parametrize(
    "events",
    [
        ("cpu_atom/instructions/", "cpu_core/instructions/"),
        ("cpu_atom/instructions/u", "cpu_core/instructions/u"),
        ("cpu_atom/instructions:u/", "cpu_core/instructions:u/"),
        ("armv8_cortex_a55/instructions/", "armv8_cortex_a76/instructions/"),
    ],
)
def test_a_program_s_counts_on_two_types_of_core_are_joined(tmp_path, events):
    path = hybrid(
        tmp_path,
        events,
        [(None, 0), (3.2e9, 100)],
        [(1e9, 2), (3.25e9, 97)],
        [(1.1e9, 100), (None, 0)],
        [(1e9, 10), (3e9, 40)],  # Multiplexed half the time, and a fifth of the time on the small cores.
        [(None, 100), (None, 100)],  # Asleep.
        [(None, 0), (None, 0)],  # Multiplexed out.
    )
    expected = [3.2e9, 3.1725e9, 1.1e9, 2.6e9, 0, np.nan]
    assert columns(path) == {"instructions": pytest.approx(expected, nan_ok=True)}
    assert import_perf_stat([path]).runs[0].running_ratio[:4].tolist() == [1, 1, 1, 0.5]


def test_an_event_of_one_type_of_core_counts_only_the_time_spent_there(tmp_path):
    events = "cpu_atom/cycles/", "cpu_core/cycles/", "cpu_core/slots/"
    path = hybrid(tmp_path, events, [(8, 75), (8, 25), (400, 25)], [(8, 100), (None, 0), (None, 0)])
    assert columns(path) == {"cycles": [8, 8], "cpu_core_slots": [100, 0]}


def test_counts_of_whole_cpus_are_added_up(tmp_path):
    events = "cpu_atom/cycles/", "cpu_core/cycles/"
    assert columns(hybrid(tmp_path, events, [(10, 100), (30, 100)], [(10, 50), (30, 50)])) == {
        "cycles": [40, 40]
    }
    by_cpu = "1.0,CPU0,30,,cpu_core/cycles/,9,50.00\n1.0,CPU8,10,,cpu_atom/cycles/,9,50.00\n"
    assert columns(saved(tmp_path, by_cpu)) == {"cycles": [40]}


def test_a_file_without_a_newline_is_refused(tmp_path):
    with (tmp_path / "perf.csv").open("w") as file:
        file.truncate(20 * 2**20)
    with pytest.raises(InputError, match="has a line of over"):
        import_perf_stat([tmp_path / "perf.csv"])
