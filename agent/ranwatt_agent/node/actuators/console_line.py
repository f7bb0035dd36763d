"""Sets a knob by typing a line from the user's config into the stack's console."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from ranwatt_agent.node.actuators.actuator import Actuator, fill
from ranwatt_agent.node.config import KnobConfig, SrsenbConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import Unreached
from ranwatt_agent.node.stations.srsenb.feed import send_setting
from ranwatt_common.errors import InputError


class ConsoleLine(Actuator):
    """An actuator that sets its knob through the stack's console, by calling ``send`` with the level."""

    def __init__(
        self, knob: str, table: KnobConfig, send: Callable[[float], None], levels: Iterable[float] = ()
    ) -> None:
        super().__init__(knob, table, levels)
        self._send = send

    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        config, console = connections.config, connections.console
        if not (template := config.table(knob).console):
            return None
        if console is None:
            raise InputError(f"knobs.{knob}: console needs station.console")
        send = partial(send_setting, console) if isinstance(config.station, SrsenbConfig) else console.set
        return cls(knob, config.table(knob), lambda level: send(fill(template, level)))

    def set(self, level: float) -> None:
        self._send(level)

    def probe(self) -> None:
        """Send the baseline's line, because only the stack's answer shows whether it has the command."""
        with contextlib.suppress(Unreached):
            self.set(self.baseline)
