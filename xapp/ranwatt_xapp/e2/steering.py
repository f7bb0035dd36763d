"""Decides what may be sent to a node, and sees to it that the node gets its baseline back."""

import contextlib
import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Final

from pydantic import TypeAdapter, ValidationError

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.guard import Guard
from ranwatt_common.guard.effects import airtime_cap_holds
from ranwatt_common.guard.ordering import in_stages
from ranwatt_common.messages import ActionSource, Control, Report
from ranwatt_common.slices import NARROWEST_PRBS
from ranwatt_common.undo.journal import Journal
from ranwatt_xapp.e2.clocks import HostClocks
from ranwatt_xapp.e2.codec.quota import Slice
from ranwatt_xapp.e2.config import NodeConfig
from ranwatt_xapp.e2.controls import (
    FULL,
    LEAST_GRANT_PRBS,
    Cap,
    Channel,
    SliceCap,
    Target,
    Unanswered,
    make_cap,
)
from ranwatt_xapp.e2.functions import Functions, Method
from ranwatt_xapp.e2.host_agent import Sample
from ranwatt_xapp.e2.kpm_report import Ues

log = logging.getLogger(__name__)

KIND: Final = "ric"
FAILURES_TO_REST: Final = 3
MAX_REST_PERIODS: Final = 64

FATAL: Final = "fatal"
"""Marks the journal of a node that fell silent on a control without ever having acknowledged one."""
_PINNED_PERIODS: Final = 3
_FORGIVE_PERIODS: Final = 3600


class Steering:
    """One node's guard and journal, from its discovery until the xApp stops.

    :meth:`begin` and :meth:`end` enclose each stretch in which the node reports. A cap that one stretch could
    not lift stays in the journal, and the next takes it for a leftover, as it would after a crash.
    Under a cap on power the guard's fallback is kept from one stretch to the next, until :meth:`release`.
    """

    def __init__(
        self, name: str, config: NodeConfig, clocks: HostClocks, channel: Channel, journal: Journal
    ) -> None:
        self._name, self._config, self._channel, self._journal = name, config, channel, journal
        self._least_percent = min(math.ceil(FULL * LEAST_GRANT_PRBS / (config.prbs or NARROWEST_PRBS)), FULL)
        self._clocks = clocks
        self._cap: Cap | None = None
        self._leftover: Cap | None = None
        self._kept: Cap | None = None
        self._ruler = ActionSource.XAPP
        self._warned_of_least = False
        self._period = self._failures = self._rest_until = 0
        self._unanswered: float | None = None
        """The share asked for after the node's latest report, if no reply came."""
        self._deaths = self._died_at = self._pinned_periods = 0
        self._fatal_share: float | None = None
        self._journalled = KIND in journal.read()
        self._record: dict[str, Any] = {}
        self._function_ids: Mapping[Method, int] = {}
        self.target: Target | None = None
        self.guard = Guard(clocks.setup, self._apply)
        self.quarantined = False
        """Whether the node seems to die of controls."""

    @property
    def restore_pending(self) -> bool:
        """Whether a cap that is not being steered may still be in force."""
        return self._journalled and (self._cap is None or self._leftover is not None)

    @property
    def capping(self) -> bool:
        """Whether a cap that is being steered may be in force."""
        return self._cap is not None and not self._cap.lifted

    @property
    def needs_ues(self) -> bool:
        return self.target is not None and self.target.method == "rc"

    def begin(self, functions: Functions) -> None:
        """Choose the way to control, and look for a leftover cap."""
        self._failures = self._rest_until = 0
        self._function_ids = functions.ids
        member = self._config.member(functions.plmn)
        nci = functions.nci if self._config.nci is None else self._config.nci
        method = self._method(functions, nci)
        earlier, self.target = self.target, Target(method, member, nci) if method else None
        kept, self._kept = self._kept, None
        if kept and self.target == earlier:
            kept.doubt()
            self._cap, self.guard.in_force = kept, None
            return
        self.guard.in_force = self.guard.baseline
        if record := self._journal.read().get(KIND):
            self._find_leftover(record["recipe"], functions, member)
        self._cap = self._make_cap(functions, self.target, known=True) if self.target else None

    def doubt(self) -> None:
        """Take it that the watchdog has lifted the cap, so that the next action is sent in full."""
        if self._cap and not self._cap.lifted:
            self._cap.doubt()
            self.guard.in_force = None

    def see_host(self, sample: Sample | None) -> ActionSpace:
        """Take in the agent's period, and return the cell's knobs, which include the clocks it offers."""
        before = self._clocks.setup
        self._clocks.see(sample)
        if (setup := self._clocks.setup) != before:
            old, self.guard = self.guard, Guard(setup, self._apply)
            self.guard.troubles, self.guard.fallback = old.troubles, setup.actions.nearest(old.fallback)
            if old.in_force != old.baseline:
                self.guard.in_force = None
        return setup.actions

    def review(self, report: Report, ues: Ues | None, *, clean: bool) -> Report:
        """Add the action that was in force and who chose it, and let the guard see the period.

        :param clean: whether the whole period came after the last control.
        """
        self._period += 1
        self._unanswered = None
        if self._period - self._died_at > _FORGIVE_PERIODS and not self.quarantined:
            self._deaths = 0
        stale = self._cap is not None and self._cap.see(ues)
        share = self._cap.share if self._cap else 1.0
        if self._leftover:
            share = None
            self._leftover.see(ues)
            if self._leftover_is_due(report):
                self._lift_leftover()
        if share is not None and clean and (clocks := self._clocks.in_force) is not None:
            share = min(share, self.guard.baseline.dl_airtime)
            applied = replace(self.guard.baseline, dl_airtime=share, ul_airtime=share, more=clocks)
            report = replace(report, applied=applied)
        was_ineffective = self.guard.ineffective
        report = self.guard.review(replace(report, ruled_by=self._ruler))
        if stale:
            self.guard.in_force = None
        if self.guard.ineffective and not was_ineffective and self.target and self.target.method == "ccc":
            log.warning("%s: is %s in cell_cfg.slicing, and used by the UEs?", self._name, self.target.slice)
        return report

    def steer(self, control: Control) -> None:
        """Put the Control's action in force, or its fallback while backing off after failed controls."""
        backing_off = self._period < self._rest_until and control.action != control.fallback
        self._clocks.valid_for_ms = control.valid_for_ms
        ruler = self.guard.follow(control, expired=backing_off)
        self._ruler = ActionSource.GUARD if backing_off else ruler
        self._clocks.renew()

    def end(self, *, silent: bool, connected: bool) -> None:
        """Go to the guard's fallback, unless the node is gone or seems to have died of the last control."""
        if self._unanswered is not None and (silent or not connected):
            self._note_death(self._unanswered)
        elif connected:
            if not self._deaths:
                self._lift_leftover()
            if silent:
                self.guard.review_silence()
            else:
                self.guard.set(self.guard.fallback)
        # No order will be renewed, so the fallback's clocks could not be kept.
        self._clocks.set(self.guard.baseline.more)
        if self._cap and self._cap.lifted and not self._leftover:
            self._journal.drop(KIND)
            self._journalled = False
        elif self.guard.fallback != self.guard.baseline and not (self._leftover or self._deaths):
            self._kept = self._cap
        self._cap = self._leftover = self._unanswered = None
        self._ruler = ActionSource.GUARD if self._kept else ActionSource.XAPP

    def release(self) -> None:
        """Make the baseline the fallback, as the xApp stops, and lift a cap that was kept for it."""
        self.guard.fallback = self.guard.baseline
        if self._kept:
            self._leftover, self._kept = self._kept, None
            self._lift_leftover()

    def _method(self, functions: Functions, nci: int | None) -> Method | None:
        """Never CCC unless asked. Up to 26.04 its first control freezes a gNB with one worker thread."""
        match self._config.control:
            case "auto" if functions.offers_prb_quota:
                return "rc"
            case "rc" if "rc" in functions.ids:
                return "rc"
            case "ccc" if "ccc" in functions.ids and nci is not None:
                return "ccc"
        return None

    def _find_leftover(self, recipe: dict[str, Any], functions: Functions, configured: Slice) -> None:
        left = _with_configured_shares(read_target(recipe), configured)
        given_up = self._config.control != "off" and left.method != (self.target and self.target.method)
        if recipe.get(FATAL) and given_up:
            log.warning(
                "%s stopped at its first control by E2SM-%s, so it gets no other. Its restart lifted any cap",
                *(self._name, left.method.upper()),
            )
            self._forget_leftover()
        elif left.method in functions.ids:
            self._leftover = self._make_cap(functions, left, known=False)
        else:  # Only a restart changes a node's functions, and that lifts every cap.
            self._forget_leftover()

    def _make_cap(self, functions: Functions, target: Target, *, known: bool) -> Cap:
        return make_cap(self._channel, functions.ids[target.method], target, self._least_percent, known=known)

    def _apply(self, action: Action) -> None:
        """A clock rises before any cap is lifted, and falls only under the cap that it was chosen for."""
        stages = in_stages(action.more, self._clocks.asked, self.guard.baseline)
        self._clocks.set(stages.host_first)
        if self._cap is None or self.target is None:
            return  # The cell is being observed, so the action is its baseline.
        uncapped = action.dl_airtime == self.guard.baseline.dl_airtime
        share = 1.0 if uncapped else action.dl_airtime  # 1 leaves the slice its own.
        if share < 1:
            self._write_journal(self._cap, self.target)
        self._set(self._cap, share)
        if (allowed := self._cap.share or 0) > share and not self._warned_of_least:
            self._warned_of_least = True
            log.warning(
                "%s: RC leaves each busy UE %d %%, so the cell has %.0f %% for the %.0f %% asked. %s",
                *(self._name, self._least_percent, FULL * allowed, FULL * share),
                "A cap on the slice, by CCC or `ranwatt-agent node`, goes lower"
                if self._config.prbs
                else "Give prbs",
            )
        if share < 1:
            self._failures = 0
        if (self._cap.share or 1) <= share:
            self._clocks.set(stages.host_last)

    def _write_journal(self, cap: Cap, target: Target) -> None:
        """Record how to lift the cap. The watchdog needs the RAN function's id and the UEs for that."""
        record = {
            "baseline": dict(self.guard.baseline.items()),
            "recipe": asdict(target),
            "function": self._function_ids[target.method],
            "ues": cap.ues,
        }
        if not self._journalled or record != self._record:
            self._journal.keep(KIND, record)
            self._journalled, self._record = True, record

    def _set(self, cap: Cap, share: float) -> None:
        try:
            cap.set(share)
        except RanwattError as error:
            if isinstance(error, Unanswered):
                self._unanswered = share
            self._failures += 1
            if self._failures >= FAILURES_TO_REST:
                doublings = min(self._failures - FAILURES_TO_REST, MAX_REST_PERIODS.bit_length())
                self._rest_until = self._period + min(4 << doublings, MAX_REST_PERIODS)
            raise

    def _note_death(self, share: float) -> None:
        """A node that has acknowledged controls may have gone for another reason, and gets a second try."""
        self._deaths, self._died_at = self._deaths + 1, self._period
        proven = self._channel.outcomes["acknowledged"] > 0
        if self.quarantined or (share == 1 and not proven):
            self.quarantined, self._fatal_share = True, math.inf  # Even the baseline was too much.
        elif not proven or self._deaths > 1:
            self.quarantined, self._fatal_share = True, None if proven else share
        if not proven and (record := self._journal.read().get(KIND)):
            self._journal.keep(KIND, record | {"recipe": record["recipe"] | {FATAL: True}})
        log.warning("%s fell silent on a control, and may have died of it", self._name)

    def _leftover_is_due(self, report: Report) -> bool:
        """A node that died of its first control gets another only if its PRBs show that cap at work."""
        if self._fatal_share is not None:
            used = max(link.airtime_used or 0 for link in report.links)
            holds = airtime_cap_holds(self._fatal_share, used)
            if holds is False and isinstance(self._leftover, SliceCap):
                self._forget_leftover()
            self._pinned_periods = self._pinned_periods + 1 if holds else 0
            if self._pinned_periods < _PINNED_PERIODS:
                return False
        return self._period >= self._rest_until

    def _lift_leftover(self) -> None:
        if self._leftover is None or self._config.control == "off":
            return
        with contextlib.suppress(RanwattError):  # It is counted, and observing gives it as the reason.
            self._set(self._leftover, 1.0)
            log.info("%s is back at its baseline", self._name)
            self._forget_leftover()

    def _forget_leftover(self) -> None:
        self._journal.drop(KIND)
        self._leftover, self._journalled, self._failures = None, False, 0


def read_target(recipe: dict[str, Any]) -> Target:
    """Return the target of a record in the journal."""
    try:
        return TypeAdapter(Target).validate_python(recipe)
    except ValidationError:
        raise InputError("its entry in the journal was not written by this release") from None


def _with_configured_shares(left: Target, configured: Slice) -> Target:
    """Shares that the settings state for the same slice win, since the journal may lack them."""
    bare = Slice(left.slice.plmn, left.slice.sst, left.slice.sd)
    same = bare == Slice(configured.plmn, configured.sst, configured.sd)
    return replace(left, slice=configured) if same and configured != bare else left
