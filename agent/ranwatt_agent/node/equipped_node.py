"""Runs the control loop on a config file's cells, each of which joins once its stack reports."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from ranwatt_agent.node.equipment import CellEquipment, await_stations, prepare_stations, reporting
from ranwatt_agent.node.errors import Unreached
from ranwatt_agent.node.knobs import adjustable
from ranwatt_agent.node.loop import Node

log = logging.getLogger(__name__)

START_S: Final = 10.0
"""Seconds for which a cell that reports waits for the others, since the xApp relearns a site as it grows."""


class EquippedNode(Node):
    """A node of real cells. The constructor waits until they report, but not long for a stack that is down.

    :raises InputError: here or in :meth:`run`, if a config contradicts the running stack or its files.
    """

    def __init__(
        self, cells: Sequence[CellEquipment], xapp: str, *, tls_dir: Path | None = None, observe: bool = False
    ) -> None:
        first, *others = ready = await_stations(cells, START_S)
        super().__init__(
            first.station,
            first.meter,
            xapp,
            tls_dir=tls_dir,
            observe=observe,
            protect=first.config.keep_ues,
            amplifier=first.config.amplifier,
            before_change=first.before_change,
        )
        self._log_knobs(first)
        for each in others:
            self._add(each)
        self._equipment, self._late = cells, [each for each in cells if each not in ready]
        for each in self._late:
            log.warning("%s: not reporting, so the node starts without it until it does", each.config.cell_id)

    def _add_late_cells(self) -> None:
        if not (ready := reporting(self._late)):
            return
        try:
            prepare_stations(ready, self._equipment)
        except Unreached:
            return  # The stack has gone again.
        for each in ready:
            self._late.remove(each)
            self._add(each)

    def _add(self, cell: CellEquipment) -> None:
        config = cell.config
        self.add_cell(
            cell.station,
            protect=config.keep_ues,
            amplifier=config.amplifier,
            before_change=cell.before_change,
        )
        self._log_knobs(cell)

    def _log_knobs(self, cell: CellEquipment) -> None:
        cell_id, verb = cell.config.cell_id, "observing" if self._observe else "controlling"
        knobs = adjustable(self.by_id[cell_id].cell.setup.actions)
        log.info("%s: %s %s", cell_id, verb, ", ".join(knobs) or "no knob")
