"""Sets TX power through the gain command of an unmodified srsenb's or gNB's console."""

from typing import Final, Self

from ranwatt_agent.node.actuators.actuator import built_in
from ranwatt_agent.node.actuators.console_line import ConsoleLine
from ranwatt_agent.node.config import SrsenbConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.stations.gnb import feed as gnb
from ranwatt_agent.node.stations.srsenb import feed as srsenb

_LEVELS_DB: Final = range(-19, 1)


@built_in("tx_power_db")
class TxGain(ConsoleLine):
    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        station, console, table = (
            connections.config.station,
            connections.console,
            connections.config.table(knob),
        )
        if station is None or console is None or (nominal_db := station.nominal_gain_db) is None:
            return None
        if isinstance(station, SrsenbConfig):
            command = f"cell_gain {station.rr_cell_id}"
            return cls(
                knob,
                table,
                lambda db: srsenb.send_setting(console, f"{command} {nominal_db + db:g}"),
                _LEVELS_DB,
            )
        levels_db = [db for db in _LEVELS_DB if nominal_db + db >= 0]  # A radio's gain ends at 0.
        return cls(
            knob, table, lambda db: gnb.set_gain(console, station.tx_ports, nominal_db + db), levels_db
        )
