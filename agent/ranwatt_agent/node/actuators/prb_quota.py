"""Sets the airtime of both links, through a gNB's cap on the PRBs of a slice."""

from collections.abc import Iterator
from typing import Self

from ranwatt_agent.node.actuators.actuator import Actuator, built_in
from ranwatt_agent.node.config import ActuationConfig, GnbConfig, SliceConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import Refused
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.local_stack.gnb_slice import check_slice_shares
from ranwatt_agent.node.stations.gnb.feed import WebSocketFeed
from ranwatt_common.errors import InputError
from ranwatt_common.slices import NARROWEST_PRBS, PRB_SHARES, check_prb_shares


@built_in("dl_airtime")
class PrbQuota(Actuator):
    followers = ("ul_airtime",)

    def __init__(
        self, config: ActuationConfig, member: SliceConfig, prbs: int, websocket: WebSocketFeed
    ) -> None:
        self._config, table = config, config.table("dl_airtime")
        least, most = member.min_percent / 100, member.max_percent / 100
        if table.baseline not in (None, most):
            raise InputError("knobs.dl_airtime: the baseline of the PRB cap is station.slice.max_percent")
        super().__init__("dl_airtime", table, (max(share, least) for share in PRB_SHARES), most)
        self._member, self._websocket, shares = member, websocket, self.levels()
        if shares[0] < least:
            raise InputError(f"knobs.dl_airtime: {shares[0]:g} is below station.slice.min_percent")
        check_prb_shares(shares, prbs, "knobs.dl_airtime")

    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        station = connections.config.station
        if isinstance(station, GnbConfig) and station.slice and connections.websocket:
            return cls(
                connections.config, station.slice, station.prbs or NARROWEST_PRBS, connections.websocket
            )
        return None

    def set(self, level: float) -> None:
        self._websocket.set_prb_cap(self._member, level)

    def probe(self) -> None:
        self._websocket.check_prb_cap(self._member)

    def check(self) -> Iterator[Finding]:
        try:
            self.probe()
            confirmed = check_slice_shares(self._config)
        except (Refused, InputError) as error:
            yield Finding("slice", False, str(error))
            return
        member = self._member
        name = f"sst: {member.sst}" if member.sd is None else f"sst: {member.sst}, sd: {member.sd}"
        shares = f"min_prb_policy_ratio: {member.min_percent}, max_prb_policy_ratio: {member.max_percent}"
        remedy = "Make sure that the UEs use this slice"
        if not confirmed:
            remedy += f", and that the gNB's YAML amounts to:\nslicing: [{{{name}, sched_cfg: {{{shares}}}}}]"
        span = f"{member.min_percent} to {member.max_percent} %"
        yield Finding("slice", True, f"the slice will be restored to {span} of the PRBs", remedy)
