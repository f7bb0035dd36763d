"""Checks the shares that a node would restore a slice to against the gNB's own YAML files."""

import re
from typing import Final

import yaml

from ranwatt_agent.node.config import ActuationConfig, GnbConfig
from ranwatt_agent.node.local_stack.process import gnb_files, stack_pid
from ranwatt_agent.node.slack.gnb_config import GnbSettings, nodes_under
from ranwatt_common.addresses import is_loopback
from ranwatt_common.errors import InputError, RanwattError

_NO_SD: Final = 0xFFFFFF
_PERCENTS: Final = {"min_prb_policy_ratio": 0, "max_prb_policy_ratio": 100, "ded_prb_policy_ratio": 0}
"""A slice's shares of the PRBs under ``sched_cfg`` in the gNB's YAML, with the gNB's defaults."""


def check_slice_shares(config: ActuationConfig) -> bool:
    """Compare ``station.slice`` with the gNB's YAML, and return whether the slice could be found there.

    :raises InputError: if the gNB gives the slice other shares, which the node's first cap would overwrite.
    """
    station = config.station
    if not (isinstance(station, GnbConfig) and (member := station.slice) and station.websocket):
        return False
    try:
        if config.host and config.host.gnb_config:
            settings = GnbSettings(config.host.gnb_config, ())
        elif config.host or is_loopback(station.websocket):
            settings = GnbSettings(*gnb_files(stack_pid(config)))
        else:
            return False
        shares = _shares_by_slice(settings)[member.sst, _NO_SD if member.sd is None else member.sd]
    except (RanwattError, OSError, KeyError, TypeError, ValueError):
        return False
    least, most, dedicated = shares
    if dedicated:
        raise InputError("station.slice: any cap would end the dedicated share that the gNB's YAML gives it")
    if (least, most) != (member.min_percent, member.max_percent):
        raise InputError(
            f"station.slice: the gNB's YAML gives this slice {least} to {most} % of the PRBs. So that the "
            f"node can restore that, set min_percent = {least} and max_percent = {most}"
        )
    return True


def _shares_by_slice(settings: GnbSettings) -> dict[tuple[int, int], list[int]]:
    """Return the percentages of each slice of the gNB's first cell, by SST and SD. Caps go to that cell."""
    slicing = next(nodes_under(settings.items("cells")[:1], "slicing"), settings.find("cell_cfg.slicing"))
    return {
        (_integer(entry, "sst", 0), _integer(entry, "sd", _NO_SD)): [
            _integer(entry, f"sched_cfg.{key}", default) for key, default in _PERCENTS.items()
        ]
        for entry in (slicing.value if isinstance(slicing, yaml.SequenceNode) else ())
    }


def _integer(entry: yaml.Node, path: str, default: int) -> int:
    """Read an integer from YAML as the gNB does: ``0x`` starts a hexadecimal number, and ``0`` an octal."""
    node = next(nodes_under([entry], path), None)
    return int(re.sub(r"^0(?=\d)", "0o", node.value), 0) if node else default
