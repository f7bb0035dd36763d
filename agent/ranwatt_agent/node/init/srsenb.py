"""Drafts a node's config from srsenb's ``enb.conf``, and the files that it names."""

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node.init import shared
from ranwatt_agent.node.init.draft import CellDraft, Draft, DraftSetting
from ranwatt_agent.node.slack.srsenb import DEADLINE_US, SUBFRAME_US
from ranwatt_agent.node.stack_config.files import ConfigFile, read_file
from ranwatt_agent.node.stack_config.srsenb import (
    EnbCell,
    EnbSettings,
    count_nr_cells,
    has_cell_list,
    has_uplink_64qam,
    lte_cells,
    split_arguments,
    standard_places,
)
from ranwatt_common.actions import MAX_MCS
from ranwatt_common.errors import InputError
from ranwatt_common.radio.carrier import Carrier

_TOP_16QAM_MCS: Final = 23
"""The uplink's highest MCS without 64QAM. On 16QAM, MCS 24 exceeds the scheduler's top code rate of 0.93."""
_UPLINK_DATA_PRBS: Final = {6: 4, 15: 12, 25: 20, 50: 45, 75: 64, 100: 96}
"""The widest uplink grant by the cell's PRBs, with the control channel of srsenb's example files.

The control channel takes one PRB at each edge, and from 50 PRBs two. A grant's width must also be a product
of 2, 3 and 5 (TS 36.211, 5.3.3).
"""
_TWO_LAYER_MODES: Final = (3, 4)
_PERIOD_KEY: Final = "expert.metrics_period_secs"


def draft_for_srsenb(enb_conf: ConfigFile, arguments: Sequence[str], machine: Machine) -> Draft:
    """Return a draft for the srsenb that runs with this file and these options.

    :raises InputError: naming the setting that is unusable, or if srsenb has no cell that a node can read.
    """
    settings = EnbSettings(enb_conf, arguments)
    draft = Draft(f"the srsenb of {enb_conf.path}")
    files = {kind: _find(settings, kind) for kind in ("rr", "sib", "rb")}
    _add_cells(draft, settings, files["rr"])
    _add_connection(draft, settings, split_arguments(arguments)[1], files)
    _add_rates(draft, settings, files["sib"])
    shared.add_meter(draft, "rapl")
    deadline_us = min(DEADLINE_US, SUBFRAME_US * settings.integer("expert.nof_phy_threads", 3))
    reason = "The node finds this itself, from srsenb's workers and CPUs."
    if not shared.add_host(
        draft, machine, [DraftSetting("slot_deadline_us", deadline_us, reason, active=False)]
    ):
        shared.note_only_gain(draft)
    return draft


def _find(settings: EnbSettings, kind: str) -> Path | None:
    """Return the file that srsenb would read if it were started in the folder of its ``enb.conf``.

    Failing that, return the file of the same name in that folder, which a container may mount elsewhere.
    """
    name = settings.file_name(kind)
    places = (name, *standard_places(f"{kind}.conf", str(Path.home())), Path(name).name)
    for path in (settings.source.parent.resolve() / place for place in places):
        with contextlib.suppress(OSError):
            if path.is_file():
                return path
    return None


def _add_connection(
    draft: Draft, settings: EnbSettings, options: Mapping[str, str], files: Mapping[str, Path | None]
) -> None:
    """Add srsenb's command line, console and report. Paths are whole: srsenb starts in the node's folder."""
    stack_period_ms = 1000 * settings.number(_PERIOD_KEY, 1)
    period_ms = shared.add_period(draft, stack_period_ms, _PERIOD_KEY)
    report = settings.text("expert.report_json_filename", "enb_report.json")
    wanted = {"expert.report_json_enable": "true", "expert.report_json_filename": report}
    wanted[_PERIOD_KEY] = f"{period_ms / 1000:g}"
    options_by_hand = [shlex.quote(f"--{key}={value}") for key, value in wanted.items()]
    draft.ask(
        "Stop any srsenb that uses this radio, and start srsenb with `ranwatt-agent launch`, which turns its "
        "JSON report on. If srsenb is not on your PATH, give its path in station.launch. To start srsenb "
        'yourself instead, replace station.launch with console_log = "enb.out", and run these lines in the '
        "folder of node.toml, where SRSENB is its usual command line:",
        "umask 077; mkfifo enb.console",
        "SRSENB \\",
        *(f"  {option} \\" for option in options_by_hand),
        "  <> enb.console >> enb.out",
    )
    options = {key: value for key, value in options.items() if key not in wanted}  # `launch` adds those.
    options |= {f"enb_files.{kind}_config": str(path) for kind, path in files.items() if path}
    enb_conf = settings.source.parent.resolve() / settings.source.name
    command = ["srsenb", enb_conf, *(f"--{key}={value}" for key, value in options.items())]
    draft.station += [DraftSetting("kind", "srsenb"), DraftSetting("launch", command)]
    draft.station += [DraftSetting("console", "enb.console"), DraftSetting("report", report)]


def _add_cells(draft: Draft, settings: EnbSettings, path: Path | None) -> None:
    rr_conf = read_file(path) if path else None
    if rr_conf is None or not has_cell_list(rr_conf):
        lack = (
            f"{path} has no cell_list of its own. If it is from srsLTE, upgrade to srsRAN 4G. If it includes "
            "the list from another file, copy the list into it. Then run `init` again."
            if path
            else f"{settings.file_name('rr')} was not found. Put it beside enb.conf, and run `init` again."
        )
        draft.ask(
            f"{lack} Each cell's pci, cell_id and tx_gain give station.pci, station.rr_cell_id and "
            "station.nominal_gain_db. Until then the node expects one cell, with cell_id 1 and no tx_gain."
        )
        draft.cells.append(CellDraft(None, ()))
        return
    if not (cells := lte_cells(rr_conf)):
        raise InputError(f"{path} has no LTE cell, and a node cannot read srsenb's NR cells")
    if count_nr_cells(rr_conf):
        draft.ask(
            "Note that srsenb's JSON report leaves out its NR cell. The node controls only the LTE cells, "
            "and the NR cell's load will look like noise in the power."
        )
    shared.check_distinct((cell.pci for cell in cells), path)
    draft.cells += (CellDraft(cell.pci, _identity(cell)) for cell in cells)


def _identity(cell: EnbCell) -> list[DraftSetting]:
    gain = "The cell's tx_gain in rr.conf, and not the radio's in enb.conf."
    return [
        DraftSetting("pci", cell.pci),
        DraftSetting("rr_cell_id", cell.cell_id, "From cell_id in rr.conf."),
        DraftSetting("nominal_gain_db", cell.gain_db, gain),
        *([DraftSetting("gain_from_rr_conf", True)] if cell.gain_db > 0 else []),
    ]


def _add_rates(draft: Draft, settings: EnbSettings, sib_conf: Path | None) -> None:
    """Add the width, the peak rates and the highest MCS, which all of srsenb's cells share."""
    carrier = Carrier.lte(prbs := settings.prbs)
    if not carrier.downlink.peak_is_known:
        raise InputError(f"{settings.source}: enb.n_prb must be 6, 15, 25, 50, 75 or 100, and is {prbs}")
    caps = {"dl": _top_mcs(settings, "pdsch"), "ul": _top_mcs(settings, "pusch")}
    if settings.integer("scheduler.pdsch_mcs", -1) >= 0:
        draft.ask(
            "Remove scheduler.pdsch_mcs before you let TX power be a knob. With a fixed MCS, a weaker signal "
            "loses blocks instead of slowing the link."
        )
    if caps["ul"][0] > _TOP_16QAM_MCS and not (sib_conf and has_uplink_64qam(read_file(sib_conf))):
        known = "as sib.conf's enable_64_qam is off" if sib_conf else "assumed without sib.conf"
        caps["ul"] = _TOP_16QAM_MCS, f"The top of 16QAM, {known}."
        if sib_conf is None:
            draft.ask(
                f"{settings.file_name('sib')} was not found. If its enable_64_qam is true, put it beside "
                "enb.conf and run `init` again, for station.ul_peak_bps and knobs.ul_mcs.baseline."
            )
    mode = settings.integer("enb.tm", 1)
    layers = 2 if mode in _TWO_LAYER_MODES else 1
    dl_bps = carrier.downlink.limited_to(caps["dl"][0]).peak_bps
    ul_bps_per_prb = Carrier.lte(50).uplink.limited_to(caps["ul"][0]).peak_bps / _UPLINK_DATA_PRBS[50]
    ul_prbs = _UPLINK_DATA_PRBS[prbs]
    dl_reason = (
        f"For {'two layers' if layers > 1 else 'one layer'} (transmission mode {mode}) and 64QAM. "
        "A UE that has 256QAM gets up to a third more."
    )
    draft.station += [
        DraftSetting(
            "prbs", prbs, "From enb.n_prb." if "enb.n_prb" in settings else "The default of enb.n_prb."
        ),
        shared.peak_setting("dl", layers * dl_bps, dl_reason),
        shared.peak_setting("ul", ul_prbs * ul_bps_per_prb, f"At MCS {caps['ul'][0]}, on {ul_prbs} PRBs."),
    ]
    draft.tables += shared.mcs_baselines(carrier, caps)


def _top_mcs(settings: EnbSettings, channel: str) -> tuple[int, str]:
    """Return a link's highest MCS, and the reason for it. A fixed MCS overrules the limit."""
    for key in (f"scheduler.{channel}_mcs", f"scheduler.{channel}_max_mcs"):
        if (mcs := settings.integer(key, -1)) >= 0:
            return min(mcs, MAX_MCS), f"From {key}."
    return MAX_MCS, ""
