"""The connections to a base station's stack, which its actuators and its feed of metrics share."""

import threading

from ranwatt_agent.node.config import ActuationConfig, GnbConfig
from ranwatt_agent.node.local_stack.cpus import SiteStack, StackCpus
from ranwatt_agent.node.local_stack.gnb_deadlines import GnbDeadlines
from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.gnb.feed import WebSocketFeed
from ranwatt_agent.node.stations.launch import StackProcess


class Connections:
    """A stack's console, WebSocket, process and CPUs, for one cell. The constructor opens none of them."""

    def __init__(self, config: ActuationConfig) -> None:
        self.config, station = config, config.station
        self.console: Console | None = None
        self.websocket: WebSocketFeed | None = None
        only_timed = config.host is not None and config.host.clocks == ()
        self.host = StackCpus(config) if config.host and station and not only_timed else None
        self.site_stack = SiteStack(config) if only_timed and station else None
        self._deadlines = GnbDeadlines(config)
        self.latencies = GnbLatencies(self._deadlines.get if config.needs_slack else None)
        self.restarted = threading.Event()
        """Is set when the stack may have restarted, and so lost its settings."""
        if station and station.console:
            self.console = Console(station.console, station.output)
        self.process = (
            StackProcess(config, self.console) if station and station.launch and self.console else None
        )
        if isinstance(station, GnbConfig) and station.websocket:
            decoder = GnbDecoder(station.pci, config.period_ms / 1000, self.latencies, config.carrier)
            self.websocket = WebSocketFeed(station.websocket, decoder, self.restarted.set)

    def invalidate(self) -> None:
        """Forget the stack's CPUs and slot deadlines, because the stack may have restarted."""
        self._deadlines.invalidate()
        if self.host:
            self.host.invalidate()

    def close(self) -> None:
        for connection in (self.console, self.websocket, self.host, self.site_stack):
            if connection:
                connection.close()
