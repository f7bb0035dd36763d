import pytest

from ranwatt_agent.linux.events import HARDWARE, SOFTWARE, Event
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.models import Model, fit_model
from ranwatt_agent.profiler.advice.events import events_of
from ranwatt_agent.profiles.perf_stat import import_perf_stat
from ranwatt_common.errors import InputError


def imported(tmp_path, unit, event):
    (tmp_path / "perf.csv").write_text(
        "".join(f"0.0{n}0000000,7,{unit},{event},9,100.00\n" for n in (1, 2, 3))
    )
    return fit_model(import_perf_stat([tmp_path / "perf.csv"]))


@pytest.mark.parametrize(("event", "kernel"), [("page-faults", True), ("page-faults:u", False)])
def test_an_imported_event_is_watched_in_the_modes_that_perf_counted(tmp_path, event, kernel):
    assert events_of(imported(tmp_path, "", event), Machine(), 0) == (
        Event("page-faults", SOFTWARE, 2, kernel),
    )


@pytest.mark.parametrize(("unit", "event"), [("msec", "task-clock"), ("", "page-faults:k")])
def test_what_would_not_compare_with_perfs_counts_is_refused(tmp_path, unit, event):
    with pytest.raises(InputError, match=f"as perf's {event} was"):
        events_of(imported(tmp_path, unit, event), Machine(), 0)


def test_another_cpus_hardware_codes_are_not_used():
    metadata = {"cpu": "another", "events": [{"name": "cycles", "type": HARDWARE, "config": 0}]}
    with pytest.raises(InputError, match="profiled on 'another'"):
        events_of(Model(("cycles",), {}, metadata), Machine(), 0)
