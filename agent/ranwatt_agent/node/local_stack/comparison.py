"""Compares a node's settings with the config of the running stack.

A stack cannot be asked for its carrier or its gain. With a wrong carrier every capacity is wrong, and with a
wrong ``nominal_gain_db`` the node would "restore" a gain that the cell never had.
"""

import contextlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Final

from ranwatt_agent.node.config import ActuationConfig, GnbConfig, SrsenbConfig
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.local_stack.files import running_gnb_settings, running_srsenb_settings, srsenb_file
from ranwatt_agent.node.local_stack.process import stack_pid
from ranwatt_agent.node.stack_config.gnb_cells import GnbCell, nominal_gain_db, read_cells
from ranwatt_agent.node.stack_config.gnb_peaks import peak
from ranwatt_agent.node.stack_config.gnb_releases import (
    FIRST_WITH_UDP,
    FIRST_WITH_WEBSOCKET,
    RELEASES,
    fitting_releases,
    metrics_address,
)
from ranwatt_agent.node.stack_config.srsenb import lte_cells
from ranwatt_agent.node.toml_text import toml_value
from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError
from ranwatt_common.nr_setup import NrLink
from ranwatt_common.radio.carrier import LINKS

_PEAK_ROOM: Final = 1.25
"""A stated peak rate may exceed the computed one by this factor, since the common channels can be smaller."""

Corrections = dict[str, object]


def compare_with_stack(config: ActuationConfig) -> Finding | None:
    """Return whether ``[station]`` agrees with the stack's own config, or ``None`` if that cannot be read."""
    compared = None
    with contextlib.suppress(RanwattError, OSError):
        if isinstance(config.station, SrsenbConfig):
            compared = _compare_srsenb(config, config.station)
        elif config.station:
            compared = _compare_gnb(config, config.station)
    if compared is None:
        return None
    source, corrections = compared
    if not corrections:
        return Finding("station", True, f"[station] agrees with {source}")
    settings = ", ".join(f"{key} = {toml_value(value)}" for key, value in corrections.items())
    detail = f"[station] disagrees with {source}. Run `ranwatt-agent init` again, or set {settings}"
    return Finding("station", False, detail)


def _compare_srsenb(config: ActuationConfig, station: SrsenbConfig) -> tuple[str, Corrections] | None:
    if not Path(f"/proc/{(pid := stack_pid(config))}/fd/0").samefile(station.console):
        return None  # It is another cell's srsenb.
    settings = running_srsenb_settings(pid)
    found: Corrections = {"prbs": settings.prbs}
    with contextlib.suppress(RanwattError, OSError):
        cells = lte_cells(srsenb_file(pid, settings.file_name("rr"), "rr.conf"))
        if len(ours := [cell for cell in cells if station.pci in (None, cell.pci)]) == 1:
            found |= {"rr_cell_id": ours[0].cell_id, "nominal_gain_db": ours[0].gain_db}
    corrections = {key: value for key, value in found.items() if getattr(station, key) != value}
    return f"the running srsenb's {settings.source}", corrections


def _compare_gnb(config: ActuationConfig, station: GnbConfig) -> tuple[str, Corrections] | None:
    settings = running_gnb_settings(config)
    alike = [each for each in RELEASES if (each >= FIRST_WITH_WEBSOCKET) == bool(station.websocket)]
    release = max(fitting_releases(settings, alike)[-1], FIRST_WITH_UDP)
    port = split_address(station.websocket or station.udp or "")[1]
    named = config.host and (config.host.gnb_config or config.host.process)
    if not named and metrics_address(settings, release)[1] != port:
        return None  # It may be another cell's gNB.
    cells = [cell for cell in read_cells(settings, release) if station.pci in (None, cell.pci)]
    if len(cells) != 1:
        return None
    corrections = _carrier_corrections(station, cells[0])
    if (gain_db := nominal_gain_db(settings)) is not None and station.nominal_gain_db not in (None, gain_db):
        corrections["nominal_gain_db"] = gain_db
    return f"the gNB's {settings.source}", corrections


def _carrier_corrections(station: GnbConfig, cell: GnbCell) -> Corrections:
    """Return the right value of each key that contradicts the cell. UEs may use less than the cell offers."""
    corrections: Corrections = {} if station.prbs in (None, cell.prbs) else {"prbs": cell.prbs}
    if station.nr.scs_khz is None:
        return corrections
    stated = station.nr
    used = replace(
        cell.nr,
        downlink=_within(stated.downlink, cell.nr.downlink),
        uplink=_within(stated.uplink, cell.nr.uplink),
    )
    corrections |= {f"nr.{key}": value for key, value in asdict(used).items() if asdict(stated)[key] != value}
    changed = bool(corrections)
    for link in LINKS:
        peak_bps = peak(replace(cell, nr=used), link).rate_bps
        stated_bps = getattr(station, f"{link}_peak_bps")
        if stated_bps not in (None, peak_bps) and (changed or stated_bps > _PEAK_ROOM * peak_bps):
            corrections[f"{link}_peak_bps"] = peak_bps
    return corrections


def _within(stated: NrLink, offered: NrLink) -> NrLink:
    """Return the settings nearest to ``stated`` that a UE can have on a link which offers ``offered``."""
    table = "qam64" if stated.mcs_table == "qam64" else offered.mcs_table
    return replace(offered, mcs_table=table, layers=min(stated.layers, offered.layers))
