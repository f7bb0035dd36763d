"""Finds our cell in the scheduler metrics of a gNB from release 25.10, whose message lists all cells."""

from collections.abc import Sequence
from typing import Any, Final

from ranwatt_agent.node.stations.cadence import Cadence
from ranwatt_agent.node.stations.records import KnownCells, Record

_TRAILING_PERIODS: Final = 2
"""RLC metrics have their own timer, so a UE's last bytes can be reported this many periods after it left."""
_UNLISTED_PERIODS: Final = 2
PRBS_USED: Final = ("pdsch_prbs_used_per_tdd_slot_idx", "pusch_prbs_used_per_tdd_slot_idx")


def choose_cell(known: KnownCells, cells: Sequence[Record]) -> Record | None:
    """Return the metrics of the cell that we follow, or ``None`` if it is not certainly among ``cells``.

    Builds from September to November 2025 give a PCI only for UEs, so a cell without UEs has none. Our cell
    is taken to be empty if the message lists every cell, and none of them has our PCI.
    """
    named = [(_pci(cell), cell) for cell in cells]
    if (ours := known.choose(named)) is not None:
        return ours
    empty = [cell for pci, cell in named if pci is None]
    if not empty or len(cells) < known.count or known.problem:
        return None
    return {"event_list": [event for cell in empty for event in cell.get("event_list", ())]}


def mac_pcis(record: Record) -> list[Any]:
    """Return the PCIs of all the gNB's cells, from its MAC metrics message."""
    cells = record["du"].get("du_high", {}).get("mac", {}).get("dl") or ()
    return list({cell.get("pci") for cell in cells})  # A cell that is being stopped may be there twice.


def _pci(cell: Record) -> Any:
    sources = (cell["cell_metrics"], *cell.get("ue_list", ()))
    return next((source["pci"] for source in sources if "pci" in source), None)


class UnlistedTraffic:
    """Detects a gNB that carries traffic but lists no UEs, whose busy cells would otherwise look idle."""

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

    def lists_are_unreliable(self, cells: Sequence[Record], end_s: float) -> bool:
        """Take one period's cell metrics. Return whether traffic contradicts their empty UE lists."""
        if self._cadence.period_s(self._end_s, end_s) is None:
            self._busy_periods = 0  # After a gap the gNB may have restarted with other settings.
        self._end_s = end_s
        # The gNB counts only the PRBs that it grants to UEs.
        prbs = any(any(cell["cell_metrics"].get(key, ())) for cell in cells for key in PRBS_USED)
        busy, self._rlc_bytes = self._rlc_bytes or prbs, False
        if any(cell.get("ue_list") for cell in cells):
            self._periods_since_listing = self._busy_periods = 0
            return False
        self._periods_since_listing += 1
        busy &= self._periods_since_listing > _TRAILING_PERIODS
        self._busy_periods += busy
        return busy or self.problem is not None
