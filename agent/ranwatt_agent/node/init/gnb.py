"""Drafts a node's config from a gNB's YAML files."""

import contextlib
import ipaddress
import math
import re
from collections.abc import Sequence

from ranwatt_agent.linux.clocks.topology import packages
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node.config import MAX_SLOT_DEADLINE_US
from ranwatt_agent.node.init import shared
from ranwatt_agent.node.init.draft import Draft, DraftSetting
from ranwatt_agent.node.init.gnb_cell import cell_draft, choose_slice
from ranwatt_agent.node.stack_config import gnb_releases as releases
from ranwatt_agent.node.stack_config.files import ConfigFile
from ranwatt_agent.node.stack_config.gnb_cells import SDR_SECTIONS, GnbCell, nominal_gain_db, read_cells
from ranwatt_agent.node.stack_config.gnb_deadlines import RADIOS, gnb_deadlines
from ranwatt_agent.node.stack_config.gnb_yaml import Section, gnb_settings
from ranwatt_common.addresses import is_loopback
from ranwatt_common.errors import InputError


def draft_for_gnb(
    files: Sequence[ConfigFile], arguments: Sequence[str], release: str | None, machine: Machine
) -> Draft:
    """Return a draft for the gNB that runs with these files and arguments.

    :param release: the gNB's release. Without it, the newest that fits the files is taken.
    :raises InputError: if the files are no gNB's config, or name a setting that is unusable.
    """
    settings = gnb_settings(files, arguments)
    draft = Draft(f"the gNB of {settings.source}")
    _check_whole(draft, settings)
    release = _choose_release(draft, settings, release)
    every_cell, remote = read_cells(settings, release), release >= releases.FIRST_WITH_WEBSOCKET
    cells = _cells_to_follow(draft, settings, every_cell, remote)
    period_ms = _add_period(draft, settings, release)
    own_meter = release >= releases.FIRST_WITH_POWER and not _has_several_packages(machine)
    if release >= releases.FIRST_WITH_UDP:
        _ask_for_metrics(draft, settings, release, period_ms, own_meter)
    address, gain = _address(draft, settings, release), _gain(draft, settings)
    draft.station += [DraftSetting("kind", "gnb"), address, *gain]
    slices = choose_slice(draft, settings, every_cell) if remote and cells[0] is every_cell[0] else []
    for cell in cells:
        ports = [DraftSetting("tx_ports", cell.tx_ports, "One for each of nof_antennas_dl.")] if gain else []
        draft.cells.append(cell_draft(cell, release, [*ports, *(slices if cell is cells[0] else ())]))
    shared.add_meter(draft, "gnb" if own_meter else "rapl")
    has_clock = remote and shared.add_host(draft, machine, [_deadline(settings)])
    if gain and not (has_clock or slices):
        shared.note_only_gain(draft)
    elif not (has_clock or slices):
        lack = "This host cannot set its clocks, there is no slice to cap"
        lack = lack if remote else "The clocks and the PRB cap need release 25.10"
        draft.ask(
            "As it stands this config has no knob, so the node can only observe, and `doctor` will say so. "
            f"{lack}, and TX power needs an SDR."
        )
    return draft


def _check_whole(draft: Draft, settings: Section) -> None:
    has_radio = any(name in settings for name in (*RADIOS, *SDR_SECTIONS))
    cells = (settings["cell_cfg"], *settings.entries("cells"))
    has_carrier = any(key in cell for cell in cells for key in ("dl_arfcn", "band", "channel_bandwidth_MHz"))
    if not (has_radio or has_carrier):
        raise InputError(
            f"{settings.source} describes no radio and no carrier. Name srsenb's enb.conf, or all the files "
            "that the gNB gets with -c. Where the CU and the DU run apart, name the DU's"
        )
    if not (has_radio and has_carrier):
        lacking = "a cell_cfg with a carrier" if has_radio else f"a radio's section ({', '.join(RADIOS)})"
        draft.ask(
            f"The gNB's config lacks {lacking}, so the gNB's defaults stand in. If the gNB gets further "
            "files with -c, name them all and run `init` again."
        )


def _choose_release(draft: Draft, settings: Section, stated: str | None) -> str:
    fitting = [stated] if stated else releases.fitting_releases(settings)
    if (release := fitting[-1]) < releases.FIRST_WITH_UDP:
        draft.ask(
            "Upgrade the gNB to 24.04 or later, and best to 25.10 or OCUDU. Then run `init` again on its new "
            f"YAML, because the keys and the defaults have changed. This YAML is for release {release} or "
            "earlier, which sends no metrics that a node can read. The carrier and the rates below are those "
            f"of {release}."
        )
    elif fitting[0] < min(release, releases.FIRST_WITH_WEBSOCKET):  # Later releases are alike to a node.
        draft.ask(
            f"Check the release, which `gnb --version` prints. The gNB's config fits {fitting[0]} to "
            f"{release}, and everything here assumes {release}. For an earlier release, run `init` again "
            "with --release, because its metrics and defaults may differ."
        )
    if refused := releases.refused_keys(settings, release):
        draft.ask(
            f"Remove or replace {', '.join(refused)}, which release {release} does not know. If the gNB runs "
            "with this config, it is another release: name that with --release."
        )
    return release


def _cells_to_follow(draft: Draft, settings: Section, cells: list[GnbCell], websocket: bool) -> list[GnbCell]:
    if any("<<" in cell.settings for cell in cells):
        draft.ask(
            "Write out what the merge key << was meant to give a cell. The gNB does not merge, so those "
            "settings do not reach the cell, and are left out here too."
        )
    active = [cell for cell in cells if cell.settings.flag("enabled", True)]
    if not active:
        raise InputError(f"{settings.source} has no cell that is enabled")
    if off := [str(cell.pci) for cell in cells if not cell.settings.flag("enabled", True)]:
        draft.subject += f", without its disabled cells (PCI {', '.join(off)})"
    shared.check_distinct((cell.pci for cell in active), settings.source)
    if len(active) > 1 and not websocket:
        draft.ask(
            f"Upgrade to 25.10 to control all {len(active)} cells. Over UDP a node follows one cell, so this "
            "config has only the first. The other cells' load will look like noise in the power."
        )
    return active if websocket else active[:1]


def _address(draft: Draft, settings: Section, release: str) -> DraftSetting:
    websocket = release >= releases.FIRST_WITH_WEBSOCKET
    key = "remote_control.bind_addr" if websocket else "metrics.addr"
    host, port = releases.metrics_address(settings, release)
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", host):
            raise InputError(f"{settings.source}: {key} is not an address, but {host[:40]!r}") from None
        exposed = host != "localhost"
    else:
        exposed = not ip.is_loopback
        host = "127.0.0.1" if ip.is_unspecified else f"[{ip}]" if ip.version == 6 else host
    if not 0 < port <= 0xFFFF:
        raise InputError(f"{settings.source}: {port} is not a port, so no node can get the gNB's metrics")
    address = f"{host}:{port}"
    if websocket and exposed:
        draft.ask(
            f"Consider setting {key} to 127.0.0.1. The gNB's remote control has no password, so anyone who "
            "can reach its port can stop the gNB."
        )
    elif not is_loopback(address):
        draft.ask(
            f"The gNB sends its metrics to {address}, and only one program can receive them. Set {key} to "
            "127.0.0.1 and run `init` again. Or run the node at that address, with --insecure."
        )
    return DraftSetting(
        "websocket" if websocket else "udp", address, f"From {key} and port, or their defaults."
    )


def _add_period(draft: Draft, settings: Section, release: str) -> int:
    """Set the node's period, and return it in ms of the gNB's clock, which a dummy radio can slow down."""
    key, scale = releases.metrics_period_key(release), max(settings.number("ru_dummy.time_scaling", 1), 1)
    origin = key if scale == 1 else f"{key} and ru_dummy.time_scaling"
    return math.ceil(shared.add_period(draft, scale * settings.integer(key, 1000), origin) / scale)


def _ask_for_metrics(draft: Draft, settings: Section, release: str, period_ms: int, power: bool) -> None:
    address = releases.metrics_address(settings, release)
    wanted = releases.metrics_settings(release, address, period_ms, power=power, latencies=True)
    if not settings.flag("metrics.layers.enable_sched_ue", True):  # Only builds after 26.04 know this key.
        wanted["metrics.layers.enable_sched_ue"] = True
    if lacking := {key: value for key, value in wanted.items() if not _holds(settings, key, value)}:
        draft.ask(
            "Turn on the gNB's metrics. Save these lines as ranwatt.yml, and restart the gNB with "
            "`-c ranwatt.yml` after its other files. Or set the same keys in its own YAML.",
            *releases.as_yaml(lacking).splitlines(),
        )


def _holds(settings: Section, key: str, wanted: object) -> bool:
    """Return whether the config, or the gNB's default, is as good as a wanted setting of the metrics."""
    if isinstance(wanted, bool):
        return settings.flag(key, key == "metrics.layers.enable_sched")
    if isinstance(wanted, int) and key.endswith("period"):
        return 0 < settings.integer(key, 0 if key == "metrics.rlc_report_period" else 1000) <= wanted
    return True  # The address was taken from the config.


def _gain(draft: Draft, settings: Section) -> list[DraftSetting]:
    """Return the settings that make TX power a knob, if the radio has a gain that a node can lower."""
    if (gain_db := nominal_gain_db(settings)) is None or gain_db <= 0:
        return []
    draft.ask(
        "So that the node can set TX power, start the gNB as below in the folder of node.toml, where GNB is "
        "its usual command line. Or remove station.console and station.nominal_gain_db.",
        "mkfifo -m 600 gnb.console",
        "stdbuf -oL GNB <> gnb.console | tee gnb.out",
    )
    key = next(f"{name}.tx_gain" for name in SDR_SECTIONS if name in settings)
    origin = f"From {key}." if settings.text(key) else f"The default of {key}."
    return [
        DraftSetting("console", "gnb.console"),
        DraftSetting("console_log", "gnb.out"),
        DraftSetting("nominal_gain_db", gain_db, origin),
    ]


def _deadline(settings: Section) -> DraftSetting | str:
    if not any(name in settings for name in RADIOS):
        return "Without a radio, slot_deadline_us is unknown. The node reads it from the running gNB's files."
    reason = "From the radio, the spacing and expert_phy.max_proc_delay."
    deadline_us = round(gnb_deadlines(settings).downlink_us)
    # A slowed dummy radio can have longer than this key takes. The node then reads the gNB's files itself.
    return DraftSetting("slot_deadline_us", deadline_us, reason, active=deadline_us <= MAX_SLOT_DEADLINE_US)


def _has_several_packages(machine: Machine) -> bool:
    with contextlib.suppress(OSError):
        return len(packages(machine, machine.online_cpus())) > 1
    return False
