"""Checks the shares that a node would restore a slice to against the gNB's own YAML files."""

from ranwatt_agent.node.config import ActuationConfig, GnbConfig
from ranwatt_agent.node.local_stack.files import running_gnb_settings
from ranwatt_agent.node.stack_config.gnb_cells import cell_sections, cell_slices, slice_id
from ranwatt_common.errors import InputError, RanwattError


def check_slice_shares(config: ActuationConfig) -> bool:
    """Compare ``station.slice`` with the gNB's YAML, and return whether the slice could be found there.

    :raises InputError: if the gNB gives the slice other shares, which the node's first cap would overwrite.
    """
    station = config.station
    if not (isinstance(station, GnbConfig) and (member := station.slice) and station.websocket):
        return False
    try:
        settings = running_gnb_settings(config)
        slices = cell_slices(settings, cell_sections(settings)[0])  # Every cap goes to the first cell.
        least, most, dedicated = slices[slice_id(member.sst, member.sd)]
    except (RanwattError, OSError, KeyError):
        return False
    if dedicated:
        raise InputError("station.slice: any cap would end the dedicated share that the gNB's YAML gives it")
    if (least, most) != (member.min_percent, member.max_percent):
        raise InputError(
            f"station.slice: the gNB's YAML gives this slice {least} to {most} % of the PRBs. So that the "
            f"node can restore that, set min_percent = {least} and max_percent = {most}"
        )
    return True
