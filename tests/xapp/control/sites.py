"""A site's policy and nodes that are simple enough to check by hand."""

import time
from dataclasses import replace

from ranwatt_common.messages import Link, Site
from ranwatt_xapp.control import Received
from ranwatt_xapp.policy import Decision, Mode
from tests.xapp.toys import CHOICE, SPACE, report, setup

START_MS = 1_790_000_000_000
SLEEPY = replace(SPACE, more={"awake": (0, 1)})


class SiteRecorder:
    """Picks ``CHOICE`` for every cell, lets the cells in ``tired`` sleep, and remembers what it was told."""

    def __init__(self, setups, goal, settings):
        self.setups, self.goal = setups, goal
        self.observed, self.recalled, self.tired, self.outliers = [], [], set(), {}

    def observe(self, reports):
        self.observed.append({cell_id: each.sequence for cell_id, each in reports.items()})
        return self.outliers

    def recall(self, periods, *, similar=False):
        self.recalled.extend(periods)

    def decide(self, awake):
        decisions = {}
        for each in self.setups:
            level = (
                {"awake": awake.get(each.cell_id, each.cell_id not in self.tired)} if each.can_sleep else {}
            )
            reason = f"after {len(self.observed)}"
            decisions[each.cell_id] = Decision(
                CHOICE.with_levels(level), each.uncontrolled, Mode.EXPLOIT, reason
            )
        return decisions


def member(cell_id, covered_by=None, wake_ms=None, site_id="roof", **changes):
    """Return the Setup of a cell of a site. With a cover or a wake time, the cell can sleep."""
    actions = SLEEPY if covered_by or wake_ms is not None else SPACE
    return setup(cell_id, actions=actions, site=Site(site_id, covered_by, wake_ms), **changes)


def ending(sequence, phase_ms=0, **changes):
    return report(sequence, **{"end_unix_ms": START_MS + 1000 * sequence + phase_ms} | changes)


def submit(attachment, *reports, at_s=None):
    return attachment.submit([Received(each, at_s or time.monotonic()) for each in reports])


class Nodes:
    """Nodes in lockstep, which obey each Control. A cell takes its ``wake_ms`` to wake, unless ``broken``."""

    def __init__(self, fleet, *setups, start_ms=START_MS):
        self.fleet, self.attached, self.controls, self._waking_ms = fleet, {}, {}, {}
        self.now_ms, self.sequence, self.broken, self.mute, self.ues = start_ms, 0, set(), set(), 0
        for each in setups:
            self.attach(each)

    def attach(self, declared):
        attachment = self.attached[declared.cell_id] = self.fleet.attach(declared)
        self.controls[declared.cell_id], self._waking_ms[declared.cell_id] = attachment.first_control, 0

    def cell(self, cell_id):
        return next(cell for cell, _ in self.fleet.cells() if cell.setup.cell_id == cell_id)

    @property
    def asleep(self):
        """The ids of the cells whose latest Control asks them to sleep, joined."""
        return "".join(cell_id for cell_id in self.attached if not self.controls[cell_id].action.awake)

    def run(self, periods=1, **changes):
        for _ in range(periods):
            self.sequence += 1
            self.now_ms += next(iter(self.attached.values())).setup.period_ms
            futures = {
                cell_id: submit(attachment, replace(self._measure(attachment.setup), **changes))
                for cell_id, attachment in self.attached.items()
                if cell_id not in self.mute
            }
            for cell_id, future in futures.items():
                if not future.done():
                    self.attached[cell_id].stop_waiting()
                [self.controls[cell_id]] = future.result()
        return self.asleep

    def _measure(self, declared):
        cell_id, control = declared.cell_id, self.controls[declared.cell_id]
        applied = control.action
        if not applied.awake:
            self._waking_ms[cell_id] = declared.site.wake_ms or 0
        if not applied.awake or self._waking_ms[cell_id] > 0 or cell_id in self.broken:
            self._waking_ms[cell_id] -= declared.period_ms * applied.awake
            applied = declared.uncontrolled.with_levels({"awake": 0})
        sent = report(self.sequence, applied, end_unix_ms=self.now_ms, ue_count=self.ues)
        sent = replace(sent, ruled_by="xapp", control_sequence=control.sequence)
        if not applied.awake:
            return replace(sent, downlink=Link(), uplink=Link(), ue_count=None)
        idle = Link(arrivals_bps=0, throughput_bps=0)
        return sent if self.ues else replace(sent, downlink=idle, uplink=idle)
