"""Tells from a gNB's config which releases it fits, and how each release turns its metrics on."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Final

import yaml

from ranwatt_agent.node.stack_config.gnb_yaml import Section
from ranwatt_common.errors import InputError

RELEASES: Final = ("23.03", "23.05", "23.10", "24.04", "24.10", "25.04", "25.10", "26.04")
"""The releases of srsRAN Project, and from 26.04 of OCUDU. They compare as text."""
FIRST_WITH_UDP: Final = "24.04"
FIRST_WITH_POWER: Final = "25.04"
FIRST_WITH_WEBSOCKET: Final = "25.10"
"""The first release with metrics over WebSocket, a cap on PRBs, and slot times. It has no UDP metrics."""
POWERS_A_PERIOD: Final = 10
"""How often in a period the gNB should report its power. A single reading would straddle two actions."""

_NEWEST: Final = RELEASES[-1]
_KNOWN_FROM_TO: Final = {
    "rf_driver": ("23.03", "23.05"),
    "cell_cfg.tdd_ul_dl_cfg.pattern1": ("23.05", "23.05"),
    "metrics.json_metrics_filename": ("23.10", "23.10"),
    "metrics.enable_json_metrics": ("23.10", "24.10"),
    "metrics.enable_json": ("25.04", _NEWEST),
    "metrics.addr": ("24.04", "25.04"),
    "metrics.port": ("24.04", "25.04"),
    "metrics.layers": ("25.04", _NEWEST),
    "metrics.periodicity": ("25.04", _NEWEST),
    "metrics.stdout_metrics_period": ("24.04", "24.04"),
    "metrics.sched_report_period": ("24.10", "24.10"),
    "metrics.rlc_json_enable": ("24.04", "24.10"),
    "metrics.rlc_report_period": ("23.10", "24.10"),
    "remote_control": ("25.04", _NEWEST),
    "cu_cp.amf": ("24.10", _NEWEST),
    "amf": ("23.03", "24.04"),
    "f1ap": ("24.10", _NEWEST),
    "nru": ("24.10", "24.10"),
    "cu_up.upf": ("24.10", "24.10"),
    "f1u": ("25.04", _NEWEST),
    "cu_up.ngu": ("25.04", _NEWEST),
    "cell_cfg.pusch.max_rank": ("25.04", _NEWEST),
    "cell_cfg.sched_expert_cfg": ("24.10", "25.04"),
    "cell_cfg.scheduler": ("25.10", _NEWEST),
    "expert_execution.threads.non_rt": ("24.04", "25.04"),
    "expert_execution.threads.main_pool": ("25.10", _NEWEST),
    "cell_cfg.srs.srs_period_ms": ("24.10", "25.10"),
    "cell_cfg.srs.type_enabled": ("26.04", _NEWEST),
    "cu_cp.amf.addrs": ("26.04", _NEWEST),
    "f1ap.addrs": ("26.04", _NEWEST),
}
"""The first and the last release that know each of these keys. A gNB refuses a key that it does not know."""


def parse_release(text: str) -> str:
    """Return the newest known release up to a version such as 24.10.1."""
    if not (match := re.fullmatch(r"(\d\d)[._](0?\d|1[0-2])([._]\d+)?", text, re.ASCII)):
        raise InputError(f"{text!r} is not a release, such as {', '.join(RELEASES[-4:])}")
    version = f"{match[1]}.{int(match[2]):02}"
    return max((each for each in RELEASES if each <= version), default=RELEASES[0])


def fitting_releases(settings: Section, among: Collection[str] = RELEASES) -> list[str]:
    """Return the releases that know the config's keys, oldest first.

    A build between two releases can mix their keys. The keys of the metrics then decide.
    """
    releases = sorted(among)
    for key, (first, last) in _KNOWN_FROM_TO.items():
        if key in settings:
            releases = [each for each in releases if first <= each <= last] or releases
    return releases


def refused_keys(settings: Section, release: str) -> list[str]:
    """Return those of the config's keys that are known to belong to other releases."""
    spans = _KNOWN_FROM_TO.items()
    return [key for key, (first, last) in spans if key in settings and not first <= release <= last]


def metrics_address(settings: Section, release: str) -> tuple[str, int]:
    """Return where the gNB's WebSocket listens, or before 25.10 where the gNB sends its metrics."""
    if release >= FIRST_WITH_WEBSOCKET:
        host, port = settings.text("remote_control.bind_addr"), settings.integer("remote_control.port", 8001)
    else:
        host, port = settings.text("metrics.addr"), settings.integer("metrics.port", 55555)
    return host or "127.0.0.1", port


def metrics_period_key(release: str) -> str:
    """Return the key that holds the period of the scheduler's metrics, in ms."""
    older = {"24.04": "metrics.stdout_metrics_period", "24.10": "metrics.sched_report_period"}
    return older.get(release, "metrics.periodicity.du_report_period")


def metrics_settings(
    release: str, address: tuple[str, int], period_ms: int, *, power: bool, latencies: bool
) -> dict[str, object]:
    """Return the settings with which a release sends a node its metrics, by their dotted paths.

    :param power: whether the node reads the gNB's own power meter.
    :param latencies: whether the node times the gNB's slots.
    """
    host, port = address
    wanted: dict[str, object] = {}
    if release >= FIRST_WITH_WEBSOCKET:
        wanted |= {"remote_control.enabled": True, "remote_control.bind_addr": host}
        wanted |= {"remote_control.port": port, "metrics.enable_json": True}
    else:
        wanted["metrics.enable_json" if release >= "25.04" else "metrics.enable_json_metrics"] = True
        wanted |= {"metrics.addr": host, "metrics.port": port}
    wanted[metrics_period_key(release)] = period_ms
    if release < "25.04":
        return wanted | {"metrics.rlc_json_enable": True, "metrics.rlc_report_period": period_ms}
    layers = ["sched", "rlc"]
    if power:
        layers.append("app_usage")
        wanted["metrics.periodicity.app_usage_report_period"] = max(period_ms // POWERS_A_PERIOD, 1)
    if latencies and release >= FIRST_WITH_WEBSOCKET:
        layers += ["du_low", "mac"]
    return wanted | {f"metrics.layers.enable_{layer}": True for layer in layers}


def as_yaml(values: Mapping[str, object]) -> str:
    """Return the YAML that holds settings which are given by their dotted paths."""
    root: dict[str, Any] = {}
    for path, value in values.items():
        *names, key = path.split(".")
        section = root
        for name in names:
            section = section.setdefault(name, {})
        section[key] = value
    return str(yaml.safe_dump(root, default_flow_style=None, sort_keys=False, width=200)).rstrip()
