"""The connections to a base station's stack, which its actuators and its feed of metrics share."""

from collections.abc import Callable

from ranwatt_agent.node.config import ActuationConfig, GnbConfig, SrsenbConfig
from ranwatt_agent.node.local_stack.cpus import StackCpus
from ranwatt_agent.node.local_stack.gnb_deadlines import GnbDeadlines
from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.gnb.feed import WebSocketFeed


class Connections:
    """A stack's console, WebSocket and CPUs. Each is opened on first use, and not by the constructor."""

    def __init__(self, config: ActuationConfig) -> None:
        self.config, station = config, config.station
        self.console: Console | None = None
        self.websocket: WebSocketFeed | None = None
        self.host = StackCpus(config) if config.host and station else None
        self._deadlines = GnbDeadlines(config)
        self.latencies = GnbLatencies(self._deadlines.get if config.needs_slack else None)
        self.on_restart: Callable[[], None] = lambda: None
        """A callback for when the stack may have restarted, and so lost its settings."""
        if station and station.console:
            output = station.output if isinstance(station, SrsenbConfig) else station.console_log
            self.console = Console(station.console, output)
        if isinstance(station, GnbConfig) and station.websocket:
            decoder = GnbDecoder(station.pci, config.period_ms / 1000, self.latencies, config.carrier)
            self.websocket = WebSocketFeed(station.websocket, decoder, lambda: self.on_restart())

    def invalidate(self) -> None:
        """Forget the stack's CPUs and slot deadlines, because the stack may have restarted."""
        self._deadlines.invalidate()
        if self.host:
            self.host.invalidate()

    def close(self) -> None:
        for connection in (self.console, self.websocket, self.host):
            if connection:
                connection.close()
