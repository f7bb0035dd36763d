import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ranwatt_agent.profiles import Profile, Run, metadata_path, read_profile, read_profiles, write_profile
from ranwatt_common.errors import InputError

V1 = Path(__file__).parent / "data/v1.csv"


def saved(tmp_path, text, name="profile.csv", **metadata):
    path = tmp_path / name
    path.write_text(text)
    if metadata:
        metadata_path(path).write_text(
            json.dumps({"format": "ranwatt-profile", "version": 1, "metadata": metadata})
        )
    return path


def test_a_version_1_profile_opens_whole():
    profile = read_profile(V1)
    first, second = profile.runs
    assert profile.counters == ("page_faults", "task_clock")
    assert profile.metadata == {"interval_s": 0.01, "cpu": "example"}
    assert (first.context, second.context) == ("allocation=2MB,input=a", "=b")
    assert first.time_s.tolist() == [0.0101, 0.02]
    np.testing.assert_array_equal(first.counts, [[52, 9.9e6], [np.nan, 9.8e6]])
    assert first.cycles_s.tolist() == [[0.001, 0.004], [0.005, 0.0085]]
    assert first.running_ratio.tolist() == [1, 0.5]


def test_what_is_read_is_written_back_unchanged(tmp_path):
    write_profile(tmp_path / "v1.csv", read_profile(V1))
    assert (tmp_path / "v1.csv").read_text() == V1.read_text()
    assert (tmp_path / "v1.csv.json").read_text() == metadata_path(V1).read_text().replace(": 1,", ": 2,")


def test_a_kilohertz_controllers_marks_are_exact(tmp_path):
    cycles_s = np.arange(35)[:, None] / 1000 + np.sort(np.random.default_rng(0).random((35, 2))) / 1000
    run = Run("0", np.array([0.01, 0.02, 0.03]), np.ones((3, 1)), cycles_s=cycles_s)
    write_profile(tmp_path / "p.csv", Profile(("page-faults",), [run]))
    np.testing.assert_array_equal(read_profile(tmp_path / "p.csv").runs[0].cycles_s, cycles_s)


def test_a_plain_table_in_any_order_with_remarks(tmp_path):
    text = "Run,context-switches,Time (s),remark\nb,4,0.02,\na,1,0.01,cold start\nb,3,0.01,\n"
    profile = read_profile(saved(tmp_path, text))
    assert profile.counters == ("context_switches",)
    assert {run.name: run.counts.ravel().tolist() for run in profile.runs} == {"a": [1], "b": [3, 4]}


def test_typed_contexts_ignore_case_and_recorded_ones_do_not(tmp_path):
    text = "time_s,run,n,context\n1,0,1,Small\n1,1,1,small\n"
    assert list(read_profile(saved(tmp_path, text)).by_context()) == ["Small"]
    assert list(read_profile(saved(tmp_path, text, interval_s=1)).by_context()) == ["Small", "small"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,run,n\n1,0,5\n2,0,five\n", "row 3, column n: 'five' is not a plain number"),
        ("time_s,run,n\n1,0,5 k\n", "row 2, column n: '5 k' is not a plain number"),
        ("time_s,run,n\n1,0,-5\n", "row 2, column n: '-5' is not a count"),
        ("time_s,run,n\n-1,0,5\n", "row 2, column time_s"),
        ("time_s,run,n\n1,,5\n", "row 2, column run: the name is missing"),
        ("time_s,run,n,context\n1,0,5,a\n2,0,5,\n", "row 3, column context: the name is missing"),
        ("time_s,run,n\n1,0,5\n1,0,6\n", "row 3, column time_s: run 0 has this time in row 2"),
        ("time_s,run,n,cycle_starts_s,cycle_ends_s\n1,0,5,0.1 0.3,0.2\n", "row 2, column cycle_ends_s"),
        ("time_s,run,n,cycle_starts_s,cycle_ends_s\n1,0,5,0.3,0.2\n", "end no earlier"),
        ("time_s,run\n1,0\n", "no column of counts"),
        ("time_s,run,n\n", "no samples"),
    ],
)
def test_a_wrong_cell_is_refused_by_row_and_column(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_profile(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ('{"format": "ranwatt-profile", "version": 3}', "version 3.*upgrade"),
        ("[", "not a profile's metadata"),
    ],
)
def test_newer_or_damaged_metadata_is_refused(tmp_path, metadata, message):
    path = saved(tmp_path, "time_s,run,n\n1,0,5\n")
    metadata_path(path).write_text(metadata)
    with pytest.raises(InputError, match=message):
        read_profile(path)


def test_a_failed_write_leaves_the_old_profile(tmp_path):
    path, profile = tmp_path / "p.csv", read_profile(V1)
    write_profile(path, profile)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="zip"):
        write_profile(path, Profile(profile.counters, [replace(profile.runs[0], time_s=np.zeros(1))]))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_tables_merge_by_counter_name_and_keep_every_failure(tmp_path):
    a = saved(tmp_path, "time_s,run,x,y\n1,0,1,2\n", "a.csv", failed_runs=[1], allocations={"s": 1})
    b = saved(
        tmp_path, "time_s,run,y,x\n1,0,4,3\n", "b.csv", failed_runs=[2], allocations={"l": 2}, synthetic=True
    )
    profile = read_profiles([a, b])
    assert [run.counts.tolist() for run in profile.runs] == [[[1, 2]], [[3, 4]]]
    assert profile.metadata == {"failed_runs": [1, 2], "allocations": {"s": 1, "l": 2}, "synthetic": True}


@pytest.mark.parametrize(
    ("counter", "metadata", "message"),
    [
        ("y", {}, "counts y"),
        ("x", {"interval_s": 2}, "sampled every 2 s"),
        ("x", {"allocations": {"s": 2}}, "allocation s means one thing"),
        ("x", {"cpu": "EPYC"}, "another CPU, EPYC"),
        ("x", {"events": [{"name": "x", "kernel": True}]}, "counted x with another code or --kernel"),
    ],
)
def test_tables_that_mean_different_things_do_not_merge(tmp_path, counter, metadata, message):
    host = {"cpu": "Xeon", "events": [{"name": "x", "kernel": False}]}
    a = saved(tmp_path, "time_s,run,x\n1,0,1\n", "a.csv", interval_s=1, allocations={"s": 1}, **host)
    with pytest.raises(InputError, match=message):
        read_profiles([a, saved(tmp_path, f"time_s,run,{counter}\n1,0,1\n", "b.csv", **metadata)])


def test_a_copy_of_a_table_is_not_more_evidence():
    with pytest.raises(InputError, match="repeats runs"):
        read_profiles([V1, V1])


def test_one_context_keeps_only_its_own_failures(tmp_path):
    failures = [{"context": "a"}, {"context": "b"}]
    path = saved(tmp_path, "time_s,run,x,context\n1,0,1,a\n1,0,2,b\n", "p.csv", failed_runs=failures)
    only = read_profile(path).only("b")
    assert ([run.counts.item() for run in only.runs], only.metadata["failed_runs"]) == ([2], failures[1:])


def test_version_2_keeps_a_runs_energy_and_unfinished_cycle(tmp_path):
    profile = read_profile(V1.with_name("v2.csv"))
    first, second = profile.runs
    assert (profile.counters, first.energy_j, first.unfinished_s) == (("instructions",), 1.5, 0.25)
    assert np.isnan([second.energy_j, second.unfinished_s]).all()
    write_profile(tmp_path / "again.csv", profile)
    assert (tmp_path / "again.csv").read_text() == V1.with_name("v2.csv").read_text()


def test_a_run_that_lasted_its_whole_duration_was_stopped(tmp_path):
    profile = read_profile(V1.with_name("v2.csv"))
    write_profile(tmp_path / "p.csv", Profile(profile.counters, profile.runs, {"duration_s": 0.04}))
    assert [run.stopped for run in read_profile(tmp_path / "p.csv").runs] == [True, False]


def test_huge_metadata_is_refused_unread(tmp_path):
    (tmp_path / "p.csv").write_text("time_s,run,n\n0.01,0,5\n")
    with (tmp_path / "p.csv.json").open("w") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(InputError, match="larger than 64 MiB"):
        read_profile(tmp_path / "p.csv")
