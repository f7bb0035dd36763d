"""Finds the E2 nodes that a transport reaches, and runs each of them as one of the xApp's cells."""

import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Final, Self

from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.undo.journal import stale_cells
from ranwatt_xapp.app import XApp
from ranwatt_xapp.e2.config import E2Config, E2NodeConfig
from ranwatt_xapp.e2.metrics import E2Collector
from ranwatt_xapp.e2.node import E2Node, NodeServices
from ranwatt_xapp.e2.osc.config import RicConfig
from ranwatt_xapp.e2.osc.ric import OscRic
from ranwatt_xapp.e2.termination.client import TerminationClient
from ranwatt_xapp.e2.transport import E2Transport

log = logging.getLogger(__name__)

JOURNAL_FOLDER: Final = "ric-journal"


class E2Client:
    """Feeds E2 nodes' reports to ``xapp`` and applies its actions, from its construction until it is closed.

    :param config: a :class:`RicConfig` for the O-RAN SC RIC. Any other config uses ranwatt's own termination.
    :param on_period: is called with a node's name and Report, in that node's thread, after each period.
    """

    def __init__(
        self, xapp: XApp, config: E2Config, on_period: Callable[[str, Report], None] | None = None
    ) -> None:
        self._xapp, self._config = xapp, config
        self._stop = threading.Event()
        self._listed: Mapping[str, bool] = {}
        self._problems: dict[str, ProblemLog] = defaultdict(lambda: ProblemLog(log))
        self._poller = threading.Thread(target=self._poll, name="e2", daemon=True)
        self.nodes: dict[str, E2Node] = {}
        """The followed nodes by name. The dict is replaced and never changed, so any thread may read it."""
        self.problem: str | None = "the E2 nodes have not been listed yet"

        # Other xApps may own the unnamed nodes of an O-RAN SC RIC.
        self._observes_unnamed = not (isinstance(config, RicConfig) and config.nodes)

        folder = xapp.fleet.config.state / JOURNAL_FOLDER
        with contextlib.ExitStack() as stack:
            self.transport = self._open_transport(folder)
            stack.callback(self.transport.close)
            self._shared = NodeServices(config, xapp.fleet, self.transport, folder, self._stop, on_period)
            stack.callback(self._stop_nodes)
            stale = list(stale_cells(folder))
            for name in dict.fromkeys([*config.nodes, *stale]):
                self._add(name)
            for name in stale:
                log.warning("%s may still have a PRB cap from an earlier run", name)
            collector = E2Collector(self.transport, lambda: self.problem is None, self._exported_nodes)
            xapp.registry.register(collector)
            stack.callback(xapp.registry.unregister, collector)
            xapp.readiness_checks.append(self.why_not_ready)
            stack.callback(xapp.readiness_checks.remove, self.why_not_ready)
            self._poller.start()
            self._resources = stack.pop_all()

    def close(self) -> None:
        """Lift each node's PRB cap, unsubscribe, and close the transport.

        :raises RanwattError: naming the nodes that may still have a cap.
        """
        self._resources.close()
        nodes, self.nodes = self.nodes, {}
        if capped := [name for name, node in nodes.items() if node.steering.restore_pending]:
            raise RanwattError(
                f"{', '.join(capped)} may still have a cap on PRBs, unless it has stopped or restarted. "
                f"The next start with control on lifts it, by the record in {self._shared.journal_folder}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def why_not_ready(self) -> str | None:
        """Return why an expected E2 node is not reporting, or ``None`` if all of them are."""
        if problem := self.problem or self.transport.why_not_ready():
            return problem
        named = self._config.nodes
        nodes = [
            node
            for node in self.nodes.values()
            if node.name in named or (not named and node.connected and not node.unsuitable)
        ]
        if not nodes:
            return f"no DU is connected; {self._listing()}"
        problems = [
            f"{node.name}: {node.problem.text or 'no report has arrived'}"
            if node.connected
            else self._absence(node.name)
            for node in nodes
            if not node.reporting
        ]
        return "; ".join(problems) or None

    def _open_transport(self, journal_folder: Path) -> E2Transport:
        config, xapp = self._config, self._xapp
        if isinstance(config, RicConfig):
            checks = self._why_dead, self.why_not_ready
            return OscRic(config, self._deliver, journal_folder, self._stop, xapp.registry, *checks)
        return TerminationClient(xapp.fleet.config.state, self._deliver, config.reply_s)

    def _exported_nodes(self) -> list[E2Node]:
        """Return the nodes that have metrics: those that are configured, have a stale cap, or are DUs."""
        return [
            node
            for node in self.nodes.values()
            if node.name in self._config.nodes
            or node.steering.restore_pending
            or not (node.unsuitable or node.restore_only)
        ]

    def _why_dead(self) -> str | None:
        if not self._xapp.fleet.store.alive:
            return "the store's thread has died"
        return None if self._poller.is_alive() else "the thread that lists the E2 nodes has died"

    def _add(self, name: str) -> None:
        named = self._config.nodes
        restore_only = not (self._observes_unnamed or name in named)
        node = E2Node(name, named.get(name, E2NodeConfig()), self._shared, restore_only=restore_only)
        self.nodes = {**self.nodes, name: node}

    def _poll(self) -> None:
        while not self._stop.is_set():
            try:
                self._listed = self.transport.nodes()
            except RanwattError as error:  # Nodes that are already subscribed to may go on reporting.
                self.problem = f"cannot list the E2 nodes: {error}"
            else:
                if not self.transport.why_not_ready():
                    self._discover()
                self.problem = None
            self._problems["listing"].note(self.problem)
            self._stop.wait(self._config.poll_s)

    def _discover(self) -> None:
        for name, connected in self._listed.items():
            if connected and name not in self.nodes and self._observes_unnamed:
                self._observe(name)
        for name, node in self.nodes.items():
            node.set_connected(self._listed.get(name, False))
            if name in self._config.nodes:
                self._problems[f"node {name}"].note(None if node.connected else self._absence(name))

    def _observe(self, name: str) -> None:
        """Start following an E2 node that the settings do not name, or log why that is not possible."""
        if len(self.nodes) >= (most := self._xapp.fleet.config.max_cells):
            text = f"{name} and any further E2 nodes are ignored, since --max-cells allows only {most}"
            return self._problems["limit"].note(text, key="limit")
        try:
            self._add(name)
            log.info("found the E2 node %s", name)
        except (RanwattError, OSError) as error:
            self._problems[f"node {name}"].note(f"cannot follow {name!r}: {error}")

    def _absence(self, name: str) -> str:
        return f"{name} is not connected; {self._listing()}"

    def _listing(self) -> str:
        connected = sorted(name for name, connected in self._listed.items() if connected)
        return f"the connected E2 nodes are: {', '.join(connected) or 'none'}"

    def _deliver(self, name: str, subscription: int, pdu: bytes) -> None:
        if node := self.nodes.get(name):
            node.deliver(subscription, pdu)
        else:
            self.transport.strays += 1

    def _stop_nodes(self) -> None:
        self._stop.set()
        for node in self.nodes.values():
            node.wake()
        if self._poller.is_alive():
            self._poller.join()
        for node in self.nodes.values():
            node.join()
