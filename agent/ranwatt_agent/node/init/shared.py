"""The parts of a draft that are alike for srsenb and a gNB: the period, rates, meter and clocks."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Final

from ranwatt_agent.linux.clocks.cpufreq import cpu_clock
from ranwatt_agent.linux.clocks.domain import NoSuchClock
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node.init.draft import Draft, DraftSetting, Table
from ranwatt_common.errors import InputError
from ranwatt_common.radio.carrier import Carrier

_DEFAULT_PERIOD_MS: Final = 1000
_LONGEST_PERIOD_MS: Final = 60_000
_METERS: Final = {
    "rapl": "the CPUs' own energy counters, which need root",
    "gnb": "the gNB's own reading of its CPU's energy counter",
}


def check_distinct(pcis: Iterable[int], source: object) -> None:
    for pci, count in Counter(pcis).items():
        if count > 1:
            raise InputError(
                f"{source} gives {count} cells the pci {pci}. Give each its own, because a node tells a "
                "stack's cells apart by their PCIs"
            )


def add_period(draft: Draft, stack_period_ms: float, key: str) -> int:
    """Make the node's period as long as that of the stack's metrics, if that is longer, and return it."""
    if not _DEFAULT_PERIOD_MS < stack_period_ms <= _LONGEST_PERIOD_MS:
        return _DEFAULT_PERIOD_MS
    draft.settings.append(DraftSetting("period_ms", round(stack_period_ms), f"From {key}."))
    return round(stack_period_ms)


def peak_setting(link: str, rate_bps: float, reason: str = "") -> DraftSetting:
    return DraftSetting(f"{link}_peak_bps", round(rate_bps, -4), reason)


def mcs_baselines(carrier: Carrier, caps: Mapping[str, tuple[int, str]]) -> list[Table]:
    """Return a table for each link whose highest MCS is below its table's. ``caps`` has that MCS and why."""
    return [
        Table(f"knobs.{link}_mcs", [DraftSetting("baseline", mcs, reason)])
        for link, (mcs, reason) in caps.items()
        if mcs < carrier[link].top_mcs
    ]


def add_meter(draft: Draft, kind: str) -> None:
    """Add a meter that either measures or fails, and ask for the user's own."""
    draft.ask(
        f"Choose meter.kind, which the stack's config cannot tell. For now it is {_METERS[kind]}. That meter "
        "does not see the radio, so TX power stays fixed. The comments under [meter] list the other choices."
    )
    others = (
        'For a GW Instek GPM-8213: kind = "gpm8213", with device or address.',
        'For a smart plug, PDU or BMC that Prometheus scrapes: kind = "prometheus", with url and query.',
        "If either of those also sees the radio, add includes_radio = true.",
        "To model a radio that the meter does not see, add a table [amplifier] with output_w.",
        'To model watts without any meter: kind = "cpu_time", with process, idle_w and core_w.',
    )
    draft.tables.append(Table("meter", [DraftSetting("kind", kind, "Until you choose."), *others]))


def note_only_gain(draft: Draft) -> None:
    draft.ask(
        "TX power is this config's only knob. So until the meter sees the radio, or [amplifier] models it, "
        "the node can only observe, and `doctor` will say so."
    )


def add_host(draft: Draft, machine: Machine, settings: Sequence[DraftSetting | str]) -> bool:
    """Add the table that makes the host's clocks knobs. Return whether this host has a clock to set."""
    has_clock = False
    with contextlib.suppress(NoSuchClock, OSError):
        has_clock = bool(cpu_clock(machine, machine.online_cpus()))
    comment = (
        "This table lets the node lower the host's clocks while the stack's slots stay on time. That needs "
        "root, and slows other work on the same CPUs. Remove the table to leave the clocks alone."
        if has_clock
        else "The host on which `init` ran cannot set its CPUs' clock. On a host that can, this table lets "
        "the node lower the clocks while the stack's slots stay on time."
    )
    root = [DraftSetting("root", machine.root.absolute())] if machine.root != Path("/") else []
    draft.tables.append(Table("host", [*settings, *root], comment, active=has_clock))
    return has_clock
