"""The thread that follows one E2 node: it subscribes, answers each report, and retries after a failure."""

import contextlib
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeAlias

from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.undo.journal import cell_journal
from ranwatt_common.undo.watchdog import HANDOVER_S
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.e2.capabilities import NodeCapabilities, UnsuitableNode
from ranwatt_xapp.e2.cell import E2Cell
from ranwatt_xapp.e2.clocks import HostClocks
from ranwatt_xapp.e2.codec import WireError, e2ap, kpm, kpm_header
from ranwatt_xapp.e2.config import E2Config, E2NodeConfig
from ranwatt_xapp.e2.host_agent import HostAgentClient
from ranwatt_xapp.e2.kpm_report import CQI, KpmReporter, Values, total_throughput
from ranwatt_xapp.e2.quota import ControlSender
from ranwatt_xapp.e2.steering import Steering
from ranwatt_xapp.e2.transport import E2Transport, NodeSilent, RequestRefused

log = logging.getLogger(__name__)

MAX_WAITING: Final = 64
MAX_RETRY_POLLS: Final = 16
_UNLISTED_PERIODS: Final = 10
_EMPTY_CELL_SILENCE_S: Final = 60.0
"""Seconds of silence allowed to a node that reports only on UEs, and so sends nothing while it has none."""
_LONGEST_FLEXRIC_PERIOD_MS: Final = 10_000
"""A subscription with a longer period crashes FlexRIC's E2 agent, which OAI's gNB also contains."""

_Subscribed: TypeAlias = dict[int, tuple[str, ...]]
"""The names of the measurements in each of a node's subscriptions, by the subscription's number."""


@dataclass(frozen=True, slots=True)
class NodeServices:
    """The objects that the threads of all E2 nodes share."""

    config: E2Config
    fleet: Fleet
    transport: E2Transport
    journal_folder: Path
    stop: threading.Event
    on_period: Callable[[str, Report], None] | None


class E2Node:
    """Follows one E2 node in a thread of its own. Any thread may read the public attributes.

    :param restore_only: follow the node only until a stale PRB cap on it has been lifted.
    """

    def __init__(
        self, name: str, config: E2NodeConfig, shared: NodeServices, *, restore_only: bool = False
    ) -> None:
        self.name, self.restore_only, self._shared = name, restore_only, shared
        e2, setup = shared.config, config.setup(name, shared.config.period_ms)
        self.cell_id, self._config = setup.cell_id, config
        self.sender = ControlSender(name, shared.transport)
        with contextlib.ExitStack() as stack:
            journal = cell_journal(shared.journal_folder, name)
            stack.enter_context(journal.hold(HANDOVER_S))
            agent = self._agent = None
            if config.agent:
                agent = self._agent = HostAgentClient(
                    config.agent, config.agent_tls, e2.period_ms, e2.reply_s
                )
                stack.callback(agent.close)
            clocks = HostClocks(setup, None if config.control == "off" else agent)
            self.steering = Steering(name, config, clocks, self.sender, journal)
            self._resources = stack.pop_all()
        self.cell = E2Cell(shared.fleet, setup, config, self.steering, self.sender, agent)
        self.indications = Counter(dict.fromkeys(("used", "undecodable", "foreign", "skipped"), 0))
        self.subscriptions = Counter(dict.fromkeys(("made", "failed"), 0))
        self.connected = self.reporting = self.unsuitable = self._answered = False
        self.problem = ProblemLog(log, f"{name}: ")
        """Why the node is not reporting, if that is known."""
        self._inbox: deque[tuple[int, e2ap.Indication]] = deque(maxlen=MAX_WAITING)
        self._news = threading.Condition()
        self._damage = ""
        self._rescues = 0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def set_connected(self, connected: bool) -> None:
        with self._news:
            self.connected = connected
            self._news.notify()

    def deliver(self, subscription: int, pdu: bytes) -> None:
        """Queue a RIC Indication for the node's thread."""
        try:
            if not isinstance(indication := e2ap.decode(pdu), e2ap.Indication):
                raise WireError("E2AP: the message is no indication")
        except WireError as error:
            return self._note_damage(error)
        with self._news:
            self.indications["skipped"] += len(self._inbox) == MAX_WAITING
            self._inbox.append((subscription, indication))
            self._news.notify()

    def _note_damage(self, error: WireError) -> None:
        with self._news:
            self.indications["undecodable"] += 1
        if not self._damage:
            log.warning(
                "%s: a damaged message is ignored, and further ones are only counted: %s", self.name, error
            )
        self._damage = str(error)

    def wake(self) -> None:
        with self._news:
            self._news.notify()

    def join(self) -> None:
        """Wait until the thread has lifted its cap and unsubscribed. First set ``stop`` and call ``wake``."""
        self._thread.join()
        self._resources.close()

    def _run(self) -> None:
        stop, polls = self._shared.stop, 1
        while self._await_connection():
            self._answered = False
            try:
                self._follow()
            except (RanwattError, OSError) as error:
                self.unsuitable = isinstance(error, UnsuitableNode)
                self.problem.note(str(error), level=logging.INFO if self.unsuitable else logging.WARNING)
            except Exception:
                log.exception("%s: starting again after a fault in the xApp", self.name)
            # The pause also lets the subscription manager finish deleting, which it does after answering.
            polls = 1 if self._answered else min(2 * polls, MAX_RETRY_POLLS)
            with self._news:
                pause_s = polls * self._shared.config.poll_s
                self._news.wait_for(lambda: stop.is_set() or not self.connected, pause_s)
        if self.connected:
            self.steering.release()

    def _await_connection(self) -> bool:
        stop = self._shared.stop
        with self._news:
            self._news.wait_for(lambda: self.connected or stop.is_set())
        return not stop.is_set() and (self.steering.restore_pending or not self.restore_only)

    def _follow(self) -> None:
        capabilities = NodeCapabilities.of(self._shared.transport.describe(self.name))
        self.unsuitable = silent = False
        with contextlib.ExitStack() as subscriptions:
            try:
                self.steering.begin(capabilities)
                self._inbox.clear()
                if self._agent:
                    self._agent.await_period_end()
                # The UEs come first, so that their list is fresh when the node's own report arrives.
                names = self._subscribe_to_ues(subscriptions, capabilities)
                names |= self._subscribe_to_node(subscriptions, capabilities)
                self._read(names, capabilities)
            except NodeSilent:
                silent = True
                raise
            finally:
                self.reporting = False
                self.cell.detach()
                if self._shared.stop.is_set():
                    self.steering.release()
                self.steering.end(silent=silent, connected=self.connected)

    def _subscribe_to_ues(self, stack: contextlib.ExitStack, capabilities: NodeCapabilities) -> _Subscribed:
        if not capabilities.ue_names:
            return {}
        try:
            return self._subscribe(stack, capabilities, kpm.UE_STYLE, capabilities.ue_names)
        except RequestRefused:
            if self.steering.needs_ues or not capabilities.node_names:
                raise
            return {}

    def _subscribe_to_node(self, stack: contextlib.ExitStack, capabilities: NodeCapabilities) -> _Subscribed:
        """Subscribe to the whole node's measurements, if it has any.

        CQI is not advertised, and one unknown name fails the subscription, so it is tried with and without.
        """
        if not (names := capabilities.node_names):
            return {}
        if self._shared.transport.survives_refusals:
            with contextlib.suppress(RequestRefused):
                return self._subscribe(stack, capabilities, kpm.NODE_STYLE, (*names, CQI))
        return self._subscribe(stack, capabilities, kpm.NODE_STYLE, names)

    def _subscribe(
        self, stack: contextlib.ExitStack, capabilities: NodeCapabilities, style: int, names: tuple[str, ...]
    ) -> _Subscribed:
        transport, period_ms = self._shared.transport, self._shared.config.period_ms
        if not capabilities.node_names and period_ms > _LONGEST_FLEXRIC_PERIOD_MS:
            raise RanwattError(
                f"a period_ms above {_LONGEST_FLEXRIC_PERIOD_MS} crashes OAI and FlexRIC's agents, "
                "so the xApp does not subscribe to this node"
            )
        condition = (
            kpm.EVERY_UE if capabilities.node_names else kpm.in_slice(self._config.member(capabilities.plmn))
        )
        trigger, action = kpm.encode_trigger(period_ms), kpm.encode_action(style, names, period_ms, condition)
        try:
            subscription = stack.enter_context(
                transport.subscribe(self.name, capabilities.kpm, trigger, action)
            )
        except RanwattError:
            self.subscriptions["failed"] += 1
            raise
        self.subscriptions["made"] += 1
        return {subscription: names}

    def _read(self, names: _Subscribed, capabilities: NodeCapabilities) -> None:
        """Answer the E2 node's reports until the xApp stops or the node disconnects."""
        shared = self._shared
        reporter = KpmReporter(self.cell_id, shared.config.period_ms, self._config.prbs, self._config.nr)
        patience_s = max(shared.config.patience_s, 0 if capabilities.node_names else _EMPTY_CELL_SILENCE_S)
        deadline_s, self._damage = time.monotonic() + patience_s, ""
        while batch := self._take(deadline_s, patience_s, ues_only=not capabilities.node_names):
            periods = list(self._decode(batch, names, capabilities, reporter))
            if not periods:
                continue
            # Of several queued periods, only the newest is answered.
            self.indications["skipped"] += len(periods) - 1
            self.indications["used"] += 1
            values, sent_unix_s = periods[-1]
            if (rescues := shared.transport.rescues()) != self._rescues:
                self._rescues = rescues
                self.steering.invalidate()
            if self.restore_only:
                self.steering.review(reporter.report(values, None), reporter.ues, clean=False)
                if not self.steering.restore_pending:
                    return
            else:
                report = self.cell.period(reporter, values, sent_unix_s)
                self.reporting = self._answered = True
                self.problem.note(None)
                if shared.on_period:
                    shared.on_period(self.name, report)
            unlisted = reporter.ues is None and reporter.unlisted_periods > _UNLISTED_PERIODS
            if unlisted and self.steering.needs_ues and not reporter.traffic_is_unreliable:
                raise RanwattError("the node carries traffic but lists no UEs, so the xApp subscribes again")
            deadline_s = time.monotonic() + patience_s

    def _take(
        self, deadline_s: float, patience_s: float, *, ues_only: bool
    ) -> list[tuple[int, e2ap.Indication]]:
        stop = self._shared.stop
        with self._news:
            left_s = deadline_s - time.monotonic()
            self._news.wait_for(lambda: self._inbox or stop.is_set() or not self.connected, left_s)
            batch = list(self._inbox)
            self._inbox.clear()
        if stop.is_set():
            return []
        if not self.connected:
            raise RanwattError("the node has disconnected")
        if left_s <= 0 or not batch:
            if ues_only and not self._damage:
                raise RanwattError(
                    f"no report for {patience_s:g} s: the node has no UE in the configured slice"
                )
            hint = self._damage or self._shared.transport.silence_hint
            raise NodeSilent(f"no usable report for {patience_s:g} s ({hint})")
        return batch

    def _decode(
        self,
        batch: list[tuple[int, e2ap.Indication]],
        names: _Subscribed,
        capabilities: NodeCapabilities,
        reporter: KpmReporter,
    ) -> Iterator[tuple[Values, float]]:
        """Give each list of UEs to ``reporter``, and yield each period's values with its Unix time."""
        for subscription, indication in batch:
            if subscription not in names or indication.function != capabilities.kpm:
                self.indications["foreign"] += 1
                continue
            try:
                sent_unix_s = kpm_header.decode_time(indication.header, time.time())
                measured = kpm.decode_message(indication.message)
                columns = names[subscription], capabilities.names_by_number
                if isinstance(measured, dict):
                    reporter.list_ues(ues := {ue: own.latest(*columns) or {} for ue, own in measured.items()})
                    if not capabilities.node_names:
                        yield total_throughput(ues), sent_unix_s
                elif (values := measured.latest(*columns)) is None:
                    raise WireError("KPM message: a value is left out of every row")
                else:
                    yield values, sent_unix_s
            except WireError as error:
                self._note_damage(error)
