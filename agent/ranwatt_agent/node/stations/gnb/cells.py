"""Finds one cell in the scheduler's message of a gNB that reports all its cells at once, from 25.10."""

from collections.abc import Sequence
from typing import Any, Final

from ranwatt_agent.node.stations.cadence import Cadence
from ranwatt_agent.node.stations.records import KnownCells, Record

_TRAILING_PERIODS: Final = 2
"""The RLC reports on a clock of its own, so a UE's last bytes can come this long after it was listed."""
_UNLISTED_PERIODS: Final = 2
_PRBS_USED: Final = ("pdsch_prbs_used_per_tdd_slot_idx", "pusch_prbs_used_per_tdd_slot_idx")


def choose_cell(known: KnownCells, cells: Sequence[Record]) -> Record | None:
    """Return our cell, or ``None`` if it is not certainly among ``cells``.

    Builds from September to November 2025 give a cell no PCI. Only its UEs name it, so the cells without a
    name are all empty. Our cell is one of those if the message is complete and does not name it.
    """
    named = [(_pci(cell), cell) for cell in cells]
    if (ours := known.choose(named)) is not None:
        return ours
    empty = [cell for pci, cell in named if pci is None]
    if not empty or len(cells) < known.count or known.problem:
        return None
    return {"event_list": [event for cell in empty for event in cell.get("event_list", ())]}


def mac_pcis(record: Record) -> list[Any]:
    """Return the PCIs in the MAC's message, which names every cell."""
    cells = record["du"].get("du_high", {}).get("mac", {}).get("dl") or ()
    return list({cell.get("pci") for cell in cells})  # A cell that is being stopped may be there twice.


def _pci(cell: Record) -> Any:
    sources = (cell["cell_metrics"], *cell.get("ue_list", ()))
    return next((source["pci"] for source in sources if "pci" in source), None)


class UnlistedTraffic:
    """Notices a gNB that carries traffic while no cell lists a UE. Its cells would read as idle."""

    def __init__(self, nominal_s: float) -> None:
        self._cadence = Cadence(nominal_s)
        self._end_s: float | None = None
        self._rlc_bytes = False
        self._periods_since_listing = _TRAILING_PERIODS
        self._busy_periods = 0

    @property
    def problem(self) -> str | None:
        if self._busy_periods < _UNLISTED_PERIODS:
            return None
        return "the gNB carries traffic but lists no UEs: set metrics.layers.enable_sched_ue to true"

    def note_rlc(self, bearer: Record) -> None:
        self._rlc_bytes |= any(bearer.get(link, {}).get("num_sdu_bytes") for link in ("tx", "rx"))

    def hides_load(self, cells: Sequence[Record], end_s: float) -> bool:
        """Take in a period, and return whether its empty lists of UEs may be false."""
        if self._cadence.period_s(self._end_s, end_s) is None:
            self._busy_periods = 0  # After a gap the gNB may have restarted with other settings.
        self._end_s = end_s
        # The gNB counts only the PRBs that it grants to UEs.
        prbs = any(any(cell["cell_metrics"].get(key, ())) for cell in cells for key in _PRBS_USED)
        busy, self._rlc_bytes = self._rlc_bytes or prbs, False
        if any(cell.get("ue_list") for cell in cells):
            self._periods_since_listing = self._busy_periods = 0
            return False
        self._periods_since_listing += 1
        busy &= self._periods_since_listing > _TRAILING_PERIODS
        self._busy_periods += busy
        return busy or self.problem is not None
