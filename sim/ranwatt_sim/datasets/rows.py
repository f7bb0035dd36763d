"""Reads the power measurements of Ayala-Romero et al., with their uplink-only or their both-links columns."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.errors import InputError
from ranwatt_common.tables.reader import CsvTable, read_table
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.phy import PRBS

MAX_BYTES: Final = 64 * 2**20

# Field: its uplink-only column, its both-links column, and its range.
_COLUMNS: Final = {
    "ul_gain": ("txgain", "txgain_ul", -200, 200),
    "ul_mcs": ("selected_mcs", "selected_mcs_ul", 0, 28),
    "ul_airtime": ("selected_airtime", "selected_airtime_ul", 0, 1),
    "ul_load_mbps": ("traffic_load", "traffic_load_ul", 0, 10_000),
    "ul_mbps": ("gput", "gput_ul", 0, 10_000),
    "ul_snr_db": ("mean_snr", "mean_snr_ul", -50, 100),
    "dl_gain": (None, "txgain_dl", -200, 200),
    "dl_mcs": (None, "selected_mcs_dl", 0, 28),
    "dl_airtime": (None, "selected_airtime_dl", 0, 1),
    "dl_load_mbps": (None, "traffic_load_dl", 0, 10_000),
    "dl_mbps": (None, "thr_dl", 0, 10_000),
    "dl_cqi": (None, "cqi_dl", 0, 15),
    "wall_w": ("pm_power", "pm_power", 0.01, 20_000),
    "rapl_w": ("rapl_power", "rapl_power", 0.01, 20_000),
    "forced": ("fixed_mcs_flag", "fixed_mcs_flag", 0, 1),
}
_IDLE_DOWNLINK: Final = {"dl_mcs": 28.0, "dl_airtime": 1.0, "dl_cqi": np.nan}


@dataclass(frozen=True, slots=True)
class Rows:
    """The measured experiments that did not fail, by column. An uplink-only table's downlink is idle."""

    ul_gain: Floats
    """The UE's transmit gain, which sets the uplink's SNR."""
    ul_mcs: Floats
    ul_airtime: Floats
    ul_load_mbps: Floats
    ul_mbps: Floats
    ul_snr_db: Floats
    dl_gain: Floats
    dl_mcs: Floats
    dl_airtime: Floats
    dl_load_mbps: Floats
    dl_mbps: Floats
    dl_cqi: Floats
    wall_w: Floats
    rapl_w: Floats
    forced: Floats
    """1 where the MCS was forced, and 0 where it was a cap."""

    def __len__(self) -> int:
        return len(self.wall_w)

    def __getitem__(self, which: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    def wall_line(self) -> tuple[float, float]:
        """Return the offset in watts and the gain of the wall meter regressed on RAPL."""
        if np.ptp(self.rapl_w) == 0:
            raise InputError("rapl_power is the same in every row, so the wall meter cannot be fitted to it")
        gain, offset_w = np.polyfit(self.rapl_w, self.wall_w, 1)
        return float(offset_w), float(gain)


def read_rows(path: Path) -> Rows:
    """Read a CSV table of one platform's power measurements.

    :raises InputError: naming the row and column that cannot be used.
    """
    table = read_table(path, ("pm_power", "rapl_power", "failed_experiment"), max_bytes=MAX_BYTES)
    failed = table.numbers("failed_experiment")
    table.require(np.isin(failed, (0, 1)), "failed_experiment", "0 or 1")
    worked = failed == 0
    if not worked.any():
        raise InputError(f"{path} has no experiment that did not fail")
    _check_conditions(table, worked)
    values = {}
    for field, (uplink_only, both_links, low, high) in _COLUMNS.items():
        name = both_links if "selected_mcs_ul" in table else uplink_only
        if name is None:
            values[field] = np.full(worked.sum(), _IDLE_DOWNLINK.get(field, 0.0))
            continue
        numbers = table.numbers(name, missing=True)
        if field.endswith("airtime"):
            numbers = numbers.round(2)
        table.require(
            ~worked | ((numbers >= low) & (numbers <= high)), name, f"a number from {low} to {high}"
        )
        if field.endswith(("mcs", "forced")):
            table.require(~worked | (numbers == numbers.round()), name, "a whole number")
        values[field] = numbers[worked]
    return Rows(**values)


def _check_conditions(table: CsvTable, worked: NDArray[np.bool_]) -> None:
    """Refuse a table whose own columns say that it was not measured as the simulator assumes."""
    if "cpu_platform" in table:
        texts = np.array([text.casefold() for text in table.texts("cpu_platform")])
        table.require(texts == texts[0], "cpu_platform", "the first row's; keep the rows of one platform")
    if "BW" in table:
        prbs = table.numbers("BW", missing=True)
        table.require(
            ~worked | np.isnan(prbs) | (prbs == PRBS),
            "BW",
            f"{PRBS} PRBs; the simulator's cell is 10 MHz wide, so keep only rows of that width",
        )
    if "UL/DL" in table and "selected_mcs_ul" not in table:
        uplink = np.array([text.casefold() in ("ul", "") for text in table.texts("UL/DL")])
        table.require(
            ~worked | uplink, "UL/DL", "UL; these columns are read as the uplink's, so keep only its rows"
        )
