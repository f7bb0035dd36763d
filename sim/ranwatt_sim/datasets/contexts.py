"""Reads a recorded load and channel to replay: srsLTE's per-UE metrics, or an xApp's export."""

from pathlib import Path
from typing import Final

import numpy as np

from ranwatt_common.errors import InputError
from ranwatt_common.messages import MAX_CQI
from ranwatt_common.radio.carrier import Carrier
from ranwatt_common.tables import report_csv
from ranwatt_common.tables.reader import CsvTable, read_table
from ranwatt_sim.world import phy
from ranwatt_sim.world.base import Floats
from ranwatt_xapp.policy.screening import screen

MAX_BYTES: Final = 128 * 2**20

_METRICS_MARK, _EXPORT_MARK = "tx_brate_downlink_mbps", "dl_arrivals_bps"
_ROUNDED_MS: Final = 10_000  # The finest decimal rounding that is coarser than a period.
_EDGES_DB: Final = np.array([0.0, *Carrier.lte().cqi_min_snr_db, 31.0])
_ESTIMATE_BY_CQI_DB: Final = (_EDGES_DB[:-1] + _EDGES_DB[1:]) / 2


def read_contexts(path: Path, cell_id: str | None = None) -> tuple[Floats, Floats]:
    """Return the offered bit/s and the SNR in dB, each by period and link.

    A missing value takes the one before it. An export gives a period for each report of ``cell_id``, or of
    its only cell. Per-UE metrics give one for each second that has rows.
    """
    table = read_table(path, any_of=(_METRICS_MARK, _EXPORT_MARK), max_bytes=MAX_BYTES)
    if not len(table):
        raise InputError(f"{path} has no rows")
    dl_bps, ul_bps, dl_db, ul_db = (
        _from_metrics(table) if _METRICS_MARK in table else _from_export(path, cell_id)
    )
    # A link that was never used was never measured, and then its channel does not matter.
    if not np.nansum(ul_bps) and np.isnan(ul_db).all():
        ul_db = dl_db
    if not np.nansum(dl_bps) and np.isnan(dl_db).all():
        dl_db = np.full_like(dl_db, _ESTIMATE_BY_CQI_DB[-1])
    named = {"downlink traffic": dl_bps, "uplink traffic": ul_bps, "downlink CQI": dl_db, "uplink SNR": ul_db}
    columns = []
    for name, values in named.items():
        known = np.flatnonzero(~np.isnan(values))
        if not len(known):
            raise InputError(f"{path} never gives the {name}")
        columns.append(
            values[known[np.maximum(np.searchsorted(known, np.arange(len(values)), "right") - 1, 0)]]
        )
    return np.column_stack(columns[:2]), np.column_stack(columns[2:])


def _from_metrics(table: CsvTable) -> tuple[Floats, Floats, Floats, Floats]:
    """Return both links' arrivals in bit/s and SNRs in dB for each second of srsLTE's per-UE metrics.

    Arrivals are the throughput plus the buffer's growth, summed over the UEs. Their channels are averaged.
    """

    def column(name: str, high: float, low: float = 0.0) -> Floats:
        values = table.numbers(name)
        table.require((values >= low) & (values <= high), name, f"a number from {low:g} to {high:g}")
        return values

    time_ms, ue = _times_and_ues(table)
    _, second = np.unique((time_ms - time_ms.min()) // 1000, return_inverse=True)
    seconds = int(second.max()) + 1

    def mean(values: Floats, rows: np.typing.NDArray[np.bool_]) -> Floats:
        counts = np.bincount(second[rows], minlength=seconds)
        return np.asarray(np.bincount(second[rows], values[rows], seconds) / np.where(counts, counts, np.nan))

    def arrivals_bps(rate_name: str, buffer_name: str) -> Floats:
        rate_bps, buffer_bits = 1e6 * column(rate_name, 1e4), 8 * column(buffer_name, 1e10)
        total_bps = np.zeros(seconds)
        for rows in (ue == each for each in range(ue.max() + 1)):
            growth_bits = np.diff(buffer_bits[rows], prepend=buffer_bits[rows][0])
            total_bps += np.nan_to_num(mean(rate_bps, rows)) + np.bincount(second[rows], growth_bits, seconds)
        return np.maximum(total_bps, 0)

    cqi, sinr_db = column("dl_cqi", MAX_CQI), column("ul_sinr", 100, -50)
    return (
        arrivals_bps(_METRICS_MARK, "dl_buffer_bytes"),
        arrivals_bps("rx_brate_uplink_mbps", "ul_buffer_bytes"),
        _snr_db(mean(cqi, cqi > 0.1), phy.DOWNLINK),  # srsenb writes 0.1 for no CQI, and 0 for no SINR.
        phy.true_snr_db(mean(sinr_db, sinr_db != 0)),
    )


def _times_and_ues(table: CsvTable) -> tuple[Floats, np.typing.NDArray[np.intp]]:
    """Return each row's time in Unix ms, and its UE's number from 0. Without UE ids, all rows are UE 0."""
    time_ms = table.numbers("timestamp")
    table.require((time_ms >= 1e11) & (time_ms <= 1e14), "timestamp", "a Unix time in milliseconds")
    key = next((name for name in ("rnti", "imsi") if name in table), None)
    _, ue = np.unique(table.numbers(key) if key else np.zeros(len(table)), return_inverse=True)
    _, firsts = np.unique(np.column_stack([time_ms, ue]), axis=0, return_index=True)
    if len(repeats := np.setdiff1d(np.arange(len(table)), firsts)):
        row = int(repeats[0])
        # Judged by value, since a rounded time may have been saved again with all its zeros.
        if not (time_ms % _ROUNDED_MS).any():
            raise table.error(
                row,
                "timestamp",
                "the times were rounded, as a spreadsheet does, and several rows of one UE now have "
                f"{table.texts('timestamp')[row][:40]!r}; use the original file, with all 13 digits",
            )
        if key != "rnti":  # A spreadsheet rounds IMSIs too, and so merges their UEs.
            raise table.error(
                row, "timestamp", "an earlier row has this time too; several UEs need a column named RNTI"
            )
    return time_ms, ue


def _from_export(path: Path, cell_id: str | None) -> tuple[Floats, Floats, Floats, Floats]:
    reports = [screen(report)[0] for report in report_csv.read_cell(path, cell_id)]
    dl_bps, ul_bps, dl_cqi, ul_cqi, tx_power_db = np.array(
        [
            (
                *(link.arrivals_bps for link in report.links),
                *(link.cqi_mean for link in report.links),
                report.applied.tx_power_db if report.applied else None,
            )
            for report in reports
        ],
        dtype=float,
    ).T
    return dl_bps, ul_bps, _snr_db(dl_cqi, phy.DOWNLINK) - tx_power_db, _snr_db(ul_cqi, phy.UPLINK)


def _snr_db(cqi: Floats, link: phy.Phy) -> Floats:
    return phy.true_snr_db(
        np.interp(cqi, np.arange(MAX_CQI + 1), _ESTIMATE_BY_CQI_DB) - link.estimate_bias_db
    )
