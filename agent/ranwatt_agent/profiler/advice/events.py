"""Finds the perf events to count on a live process, so that its counts are comparable with a model's."""

from ranwatt_agent.linux.events import SOFTWARE, Event
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.models import Model
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.sweep import make_sampling
from ranwatt_common.errors import InputError


def events_of(model: Model, machine: Machine, pid: int) -> tuple[Event, ...]:
    """Return the events that the model's counters were profiled with."""
    recorded = {event.column: event for event in (Event(**each) for each in model.metadata.get("events", ()))}
    if not recorded.keys() >= set(model.counters):
        if model.metadata.get("per_thread") or model.metadata.get("per_cpu"):
            raise InputError(f"only totals can be watched: fit with --counters {','.join(recorded)}")
        return tuple(_by_name(model, counter, machine, pid) for counter in model.counters)
    events = tuple(recorded[counter] for counter in model.counters)
    profiled_on, here = model.metadata.get("cpu"), machine.describe()["cpu"]
    if profiled_on != here and any(event.type != SOFTWARE for event in events):
        raise InputError(f"the model was profiled on {profiled_on!r}; its event codes may differ on {here}")
    return events


def _by_name(model: Model, counter: str, machine: Machine, pid: int) -> Event:
    """Return the event for an imported profile's counter: user mode, unless perf counted the kernel too."""
    name, kernel = counter, False
    if listed := model.metadata.get("perf_events", {}).get(counter):
        name, _, modifier = listed["event"].partition(":")
        if listed["unit"] or modifier not in ("", "u"):
            raise InputError(
                f"{counter} cannot be counted as perf's {listed['event']} was: "
                "leave it out with `fit --counters`, or record with `profile`"
            )
        kernel = not modifier
    return make_sampling(machine, [name], [Allocation()], pid, kernel=kernel).events[0]
