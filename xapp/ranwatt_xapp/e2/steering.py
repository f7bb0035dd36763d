"""Applies the policy's actions to an E2 node safely, and makes sure that its PRB cap is lifted again."""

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
from ranwatt_xapp.e2.capabilities import Method, NodeCapabilities
from ranwatt_xapp.e2.clocks import HostClocks
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.config import E2NodeConfig
from ranwatt_xapp.e2.host_agent import HostSample
from ranwatt_xapp.e2.kpm_report import Ues
from ranwatt_xapp.e2.quota import (
    FULL,
    LEAST_GRANT_PRBS,
    CellQuota,
    ControlSender,
    QuotaTarget,
    SliceQuota,
    make_quota,
)
from ranwatt_xapp.e2.transport import NoReply

log = logging.getLogger(__name__)

KIND: Final = "ric"
FAILURES_TO_BACK_OFF: Final = 3
MAX_BACK_OFF_PERIODS: Final = 64

FATAL: Final = "fatal"
"""The undo journal's key that marks an E2 node which fell silent at its first control, as if it crashed."""
_CAP_SEEN_PERIODS: Final = 3
_FORGET_CRASH_PERIODS: Final = 3600


class Steering:
    """Owns one E2 node's PRB cap, safety guard and undo journal, from its discovery until the xApp stops.

    :meth:`begin` and :meth:`end` enclose each subscription. A PRB cap that could not be lifted at the end
    stays in the journal, and the next subscription lifts it as a stale cap, as it would after a crash.
    Under a power cap, the fallback action stays in force between subscriptions, until :meth:`release`.
    """

    def __init__(
        self, name: str, config: E2NodeConfig, clocks: HostClocks, sender: ControlSender, journal: Journal
    ) -> None:
        self._name, self._config, self._sender, self._journal = name, config, sender, journal
        self._least_percent = min(math.ceil(FULL * LEAST_GRANT_PRBS / (config.prbs or NARROWEST_PRBS)), FULL)
        self._clocks = clocks
        self._cap: CellQuota | None = None
        self._stale_cap: CellQuota | None = None
        self._kept: CellQuota | None = None
        self._source = ActionSource.XAPP
        self._warned_of_least = False
        self._period = self._failures = self._back_off_until = 0
        self._unanswered: float | None = None
        """The share of PRBs in the latest control, if the node has neither answered it nor reported since."""
        self._crashes = self._crashed_at = self._cap_seen_periods = 0
        self._fatal_share: float | None = None
        self._journalled = KIND in journal.read()
        self._record: dict[str, Any] = {}
        self._function_ids: Mapping[Method, int] = {}
        self.target: QuotaTarget | None = None
        self.guard = Guard(clocks.setup, self._apply)
        self.quarantined = False
        """Whether controls seem to crash the E2 node, which the xApp then only observes."""

    @property
    def restore_pending(self) -> bool:
        """Whether a stale PRB cap, from an earlier run or subscription, may still be in force."""
        return self._journalled and (self._cap is None or self._stale_cap is not None)

    @property
    def capping(self) -> bool:
        """Whether a PRB cap that was set during the current subscription may be in force."""
        return self._cap is not None and not self._cap.lifted

    @property
    def needs_ues(self) -> bool:
        return self.target is not None and self.target.method == "rc"

    def begin(self, capabilities: NodeCapabilities) -> None:
        """Start a subscription: choose between E2SM-RC and CCC, and look in the journal for a stale cap."""
        self._failures = self._back_off_until = 0
        self._function_ids = capabilities.ids
        member = self._config.member(capabilities.plmn)
        nci = capabilities.nci if self._config.nci is None else self._config.nci
        method = self._method(capabilities, nci)
        earlier, self.target = self.target, QuotaTarget(method, member, nci) if method else None
        kept, self._kept = self._kept, None
        if kept and self.target == earlier:
            kept.invalidate()
            self._cap, self.guard.in_force = kept, None
            return
        self.guard.in_force = self.guard.baseline
        if record := self._journal.read().get(KIND):
            self._find_stale_cap(record["recipe"], capabilities, member)
        self._cap = self._make_cap(capabilities, self.target, known=True) if self.target else None

    def invalidate(self) -> None:
        """Mark the PRB cap as unknown after another process has lifted it, so that it is sent again."""
        if self._cap and not self._cap.lifted:
            self._cap.invalidate()
            self.guard.in_force = None

    def see_host(self, sample: HostSample | None) -> ActionSpace:
        """Record the host agent's latest period. Return the cell's knobs, with the clocks that it offers."""
        before = self._clocks.setup
        self._clocks.see(sample)
        if (setup := self._clocks.setup) != before:
            old, self.guard = self.guard, Guard(setup, self._apply)
            self.guard.troubles, self.guard.fallback = old.troubles, setup.actions.nearest(old.fallback)
            if old.in_force != old.baseline:
                self.guard.in_force = None
        return setup.actions

    def review(self, report: Report, ues: Ues | None, *, clean: bool) -> Report:
        """Return the Report with the action in force and its source, after the guard has checked it.

        :param clean: whether the whole period came after the last control.
        """
        self._period += 1
        self._unanswered = None
        if self._period - self._crashed_at > _FORGET_CRASH_PERIODS and not self.quarantined:
            self._crashes = 0
        stale = self._cap is not None and self._cap.see(ues)
        share = self._cap.share if self._cap else 1.0
        if self._stale_cap:
            share = None
            self._stale_cap.see(ues)
            if self._may_lift_stale_cap(report):
                self._lift_stale_cap()
        if share is not None and clean and (clocks := self._clocks.in_force) is not None:
            share = min(share, self.guard.baseline.dl_airtime)
            applied = replace(self.guard.baseline, dl_airtime=share, ul_airtime=share, more=clocks)
            report = replace(report, applied=applied)
        was_ineffective = self.guard.ineffective
        report = self.guard.review(replace(report, ruled_by=self._source))
        if stale:
            self.guard.in_force = None
        if self.guard.ineffective and not was_ineffective and self.target and self.target.method == "ccc":
            log.warning(
                "%s: the cap has no effect: check that %s is in cell_cfg.slicing, and used by the UEs",
                self._name,
                self.target.slice,
            )
        return report

    def steer(self, control: Control) -> None:
        """Put the Control's action in force, or its fallback while backing off after failed controls."""
        backing_off = self._period < self._back_off_until and control.action != control.fallback
        self._clocks.valid_for_ms = control.valid_for_ms
        source = self.guard.follow(control, expired=backing_off)
        self._source = ActionSource.GUARD if backing_off else source
        self._clocks.renew()

    def end(self, *, silent: bool, connected: bool) -> None:
        """End a subscription: apply the fallback action, unless the node is gone or seems to have crashed."""
        if self._unanswered is not None and (silent or not connected):
            self._note_crash(self._unanswered)
        elif connected:
            if not self._crashes:
                self._lift_stale_cap()
            if silent:
                self.guard.review_silence()
            else:
                self.guard.set(self.guard.fallback)
        # Nothing renews the clocks between subscriptions, so they return to the baseline.
        self._clocks.set(self.guard.baseline.more)
        if self._cap and self._cap.lifted and not self._stale_cap:
            self._drop_journal()
        elif self.guard.fallback != self.guard.baseline and not (self._stale_cap or self._crashes):
            self._kept = self._cap
        self._cap = self._stale_cap = self._unanswered = None
        self._source = ActionSource.GUARD if self._kept else ActionSource.XAPP

    def release(self) -> None:
        """Prepare for the xApp's exit: fall back to the baseline, and lift a PRB cap kept for a power cap."""
        self.guard.fallback = self.guard.baseline
        if self._kept:
            self._stale_cap, self._kept = self._kept, None
            self._lift_stale_cap()

    def _method(self, capabilities: NodeCapabilities, nci: int | None) -> Method | None:
        """Choose the service model for PRB caps, or ``None`` if the node does not offer the configured one.

        CCC is never chosen by default: up to OCUDU 26.04 it freezes a gNB that has one worker thread.
        """
        match self._config.control:
            case "auto" if capabilities.offers_prb_quota:
                return "rc"
            case "rc" if "rc" in capabilities.ids:
                return "rc"
            case "ccc" if "ccc" in capabilities.ids and nci is not None:
                return "ccc"
        return None

    def _find_stale_cap(
        self, stored: dict[str, Any], capabilities: NodeCapabilities, configured: Slice
    ) -> None:
        left = _with_configured_shares(read_target(stored), configured)
        given_up = self._config.control != "off" and left.method != (self.target and self.target.method)
        if stored.get(FATAL) and given_up:
            log.warning(
                "%s crashed at its first E2SM-%s control, so it is sent no more. Its restart lifted any cap",
                *(self._name, left.method.upper()),
            )
            self._forget_stale_cap()
        elif left.method in capabilities.ids:
            self._stale_cap = self._make_cap(capabilities, left, known=False)
        else:  # Only a restart changes a node's capabilities, and that lifts every cap.
            self._forget_stale_cap()

    def _make_cap(self, capabilities: NodeCapabilities, target: QuotaTarget, *, known: bool) -> CellQuota:
        return make_quota(
            self._sender, capabilities.ids[target.method], target, self._least_percent, known=known
        )

    def _apply(self, action: Action) -> None:
        """Put an action in force. Clocks are raised before the PRB cap changes, and lowered after it."""
        stages = in_stages(action.more, self._clocks.asked, self.guard.baseline)
        self._clocks.set(stages.host_first)
        if self._cap is None or self.target is None:
            return  # The cell is being observed, so the action is its baseline.
        uncapped = action.dl_airtime == self.guard.baseline.dl_airtime
        share = 1.0 if uncapped else action.dl_airtime  # At 1 the slice has its configured maximum.
        if share < 1:
            self._write_journal(self._cap, self.target)
        self._set(self._cap, share)
        if (allowed := self._cap.share or 0) > share and not self._warned_of_least:
            self._warned_of_least = True
            log.warning(
                "%s: E2SM-RC leaves each busy UE %d %% of the PRBs, so the cell has %.0f %% for the "
                "%.0f %% asked. %s",
                *(self._name, self._least_percent, FULL * allowed, FULL * share),
                "A cap on the slice, by CCC or `ranwatt-agent node`, goes lower"
                if self._config.prbs
                else "Set prbs, the cell's width, to allow a lower cap",
            )
        if share < 1:
            self._failures = 0
        if (self._cap.share or 1) <= share:
            self._clocks.set(stages.host_last)

    def _write_journal(self, cap: CellQuota, target: QuotaTarget) -> None:
        """Record in the undo journal how to lift the PRB cap, including the RAN function and the UEs."""
        record = {
            "baseline": dict(self.guard.baseline.items()),
            "recipe": asdict(target),
            "function": self._function_ids[target.method],
            "ues": cap.ues,
        }
        if not self._journalled or record != self._record:
            self._journal.keep(KIND, record)
            self._sender.leave_lifts(target.lifting(self._function_ids[target.method], cap.ues))
            self._journalled, self._record = True, record

    def _set(self, cap: CellQuota, share: float) -> None:
        try:
            cap.set(share)
        except RanwattError as error:
            if isinstance(error, NoReply):
                self._unanswered = share
            self._failures += 1
            if self._failures >= FAILURES_TO_BACK_OFF:
                doublings = min(self._failures - FAILURES_TO_BACK_OFF, MAX_BACK_OFF_PERIODS.bit_length())
                self._back_off_until = self._period + min(4 << doublings, MAX_BACK_OFF_PERIODS)
            raise

    def _note_crash(self, share: float) -> None:
        """Record that the node went silent after a control, and quarantine it if the control is the cause.

        A node that has acknowledged earlier controls may have gone for another reason, and gets a second try.
        """
        self._crashes, self._crashed_at = self._crashes + 1, self._period
        has_acknowledged = self._sender.outcomes["acknowledged"] > 0
        if self.quarantined or (share == 1 and not has_acknowledged):
            self.quarantined, self._fatal_share = True, math.inf  # Even lifting a cap crashes the node.
        elif not has_acknowledged or self._crashes > 1:
            self.quarantined, self._fatal_share = True, None if has_acknowledged else share
        if not has_acknowledged and (record := self._journal.read().get(KIND)):
            self._journal.keep(KIND, record | {"recipe": record["recipe"] | {FATAL: True}})
            self._sender.leave_lifts([])
        log.warning("%s went silent after a control, which may have crashed it", self._name)

    def _may_lift_stale_cap(self, report: Report) -> bool:
        """Tell whether to try, in this period, to lift a PRB cap that an earlier run left on the E2 node.

        If the node crashed at its first control, that is risked only once its PRBs show the cap in force.
        """
        if self._fatal_share is not None:
            used = max(link.airtime_used or 0 for link in report.links)
            holds = airtime_cap_holds(self._fatal_share, used)
            if holds is False and isinstance(self._stale_cap, SliceQuota):
                self._forget_stale_cap()
            self._cap_seen_periods = self._cap_seen_periods + 1 if holds else 0
            if self._cap_seen_periods < _CAP_SEEN_PERIODS:
                return False
        return self._period >= self._back_off_until

    def _lift_stale_cap(self) -> None:
        if self._stale_cap is None or self._config.control == "off":
            return
        with contextlib.suppress(RanwattError):  # The failure shows in the metrics, as restore_pending.
            self._set(self._stale_cap, 1.0)
            log.info("%s is back at its baseline", self._name)
            self._forget_stale_cap()

    def _forget_stale_cap(self) -> None:
        self._drop_journal()
        self._stale_cap, self._failures = None, 0

    def _drop_journal(self) -> None:
        self._journal.drop(KIND)
        self._sender.leave_lifts([])
        self._journalled = False


def read_target(stored: dict[str, Any]) -> QuotaTarget:
    """Return the target of a PRB cap as the undo journal stores it."""
    try:
        return TypeAdapter(QuotaTarget).validate_python(stored)
    except ValidationError:
        raise InputError("the node's record in the undo journal was not written by this release") from None


def _with_configured_shares(left: QuotaTarget, configured: Slice) -> QuotaTarget:
    """Return a journalled target with the slice's configured shares, which an old journal may lack."""
    bare = Slice(left.slice.plmn, left.slice.sst, left.slice.sd)
    same = bare == Slice(configured.plmn, configured.sst, configured.sd)
    return replace(left, slice=configured) if same and configured != bare else left
