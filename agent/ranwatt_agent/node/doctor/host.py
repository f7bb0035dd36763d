"""The checks that ``doctor`` makes on the host's clocks, and on how near slots come to their deadline."""

from collections.abc import Iterator, Sequence

from ranwatt_agent.linux.clocks.domain import NoSuchClock
from ranwatt_agent.linux.clocks.survey import findings
from ranwatt_agent.linux.machine import CPU_DIR, Machine
from ranwatt_agent.node.actuators.host_clock import FINDERS
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.slack.merge import merge_processing
from ranwatt_agent.node.stack_station import StackStation
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_common.guard.slack import SHORT_OF_SLACK
from ranwatt_common.messages import Report


def survey(machine: Machine) -> Iterator[tuple[str, str, str]]:
    """Yield a mark (ok, no or note), a subject and a detail for each clock and each waste of power."""
    if not machine.exists(f"{CPU_DIR}/online"):
        return
    clocks = []
    for knob, find in FINDERS.items():
        try:
            clocks.append(find(machine, machine.online_cpus()))
        except NoSuchClock as error:
            yield "no", knob, str(error)
        else:
            levels = clocks[-1].levels()
            yield "ok", knob, f"{levels[0]:g} to {levels[-1]:g} MHz; [host] in node.toml turns it on"
    for finding in findings(machine, clocks):
        yield "note", "host", finding


def check_slack(station: StackStation, reports: Sequence[Report]) -> Finding:
    seen = [report.processing for report in reports if report.processing.peak_share is not None]
    slack, watch = merge_processing(seen), station.watch
    if slack.peak_share is None:
        if watch:
            cause = watch.problem.text or "srsenb's workers timed no subframe"
            return Finding("slack", False, f"the clocks will stay up: {cause}")
        if isinstance(decoder := station.feed.decoder, GnbDecoder) and decoder.latencies.problem.text:
            return Finding("slack", False, f"the clocks will stay up: {decoder.latencies.problem.text}")
        remedy = "In the gNB's YAML, from 25.10:\nmetrics:\n  layers: {enable_du_low: true, enable_mac: true}"
        return Finding("slack", False, "the clocks will stay up: the gNB sends no PHY latencies", remedy)
    method = "timed by context switches" if watch else "by the stack's own timing"
    detail = f"the slowest slot took {slack.peak_share:.0%} of its time, {method}"
    if slack.late_slots:
        detail += f", and {slack.late_slots} slot(s) were late"
    # A healthy host has a late slot now and then. One that has them in every period has nothing to give.
    if all(one.late_slots or (one.peak_share or 0) > SHORT_OF_SLACK for one in seen):
        remedy = "Give the stack CPUs of its own and real-time priority, or narrow the cell."
        return Finding("slack", False, f"this host is late already: {detail}", remedy)
    return Finding("slack", True, detail)
