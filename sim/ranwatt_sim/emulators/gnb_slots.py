"""The parts of an emulated gNB's metrics that describe its slots: their latencies, and the PRBs used."""

from dataclasses import dataclass
from typing import Any, Self

from ranwatt_sim.world.air import AirInterface
from ranwatt_sim.world.base import Pair
from ranwatt_sim.world.host import HostModel
from ranwatt_sim.world.slots import Latency, Slots
from ranwatt_sim.world.stacks import Gnb


@dataclass(frozen=True, slots=True)
class GnbTimings:
    """One period's slot times in each of a gNB's layers, and the CPU load of each link's PHY."""

    mac: Latency
    phy: tuple[Latency, Latency]
    phy_cores: Pair
    late_slots: int

    @classmethod
    def of(cls, slots: Slots, gnb: Gnb, host: HostModel, period_s: float) -> Self:
        """Divide the downlink's slot times between the MAC and the PHY, so that they add up again."""
        sent, decoded = (
            [kind for kind in slots.work if kind.deadline_us == deadline_us and kind.slots]
            for deadline_us in (host.deadline_us, gnb.uplink_deadline_us)
        )
        downlink = slots.latencies[host.deadline_us]
        uplink = slots.latencies.get(gnb.uplink_deadline_us, Latency(0.0, 0.0))
        slowest_us = max(kind.median_us for kind in sent)
        mac = Latency(gnb.mac_us * host.slowdown(1.0), gnb.mac_us / slowest_us * downlink.peak_us)
        phy = Latency(downlink.mean_us - mac.mean_us, downlink.peak_us - mac.peak_us)
        cores_per_us = gnb.threads / (1e6 * period_s)
        cores = (
            cores_per_us * phy.mean_us * sum(kind.slots for kind in sent),
            cores_per_us * uplink.mean_us * sum(kind.slots for kind in decoded),
        )
        return cls(mac, (phy, uplink), cores, slots.processing.late_slots or 0)

    def mac_message(self, pcis: list[int]) -> dict[str, Any]:
        """Return the message that precedes the scheduler's, with the same latencies for each cell."""
        return {"du": {"du_high": {"mac": {"dl": [{"pci": pci} | _fields(self.mac) for pci in pcis]}}}}

    def phy_message(self) -> dict[str, Any]:
        """Return the message that follows the scheduler's."""
        links = zip(("dl", "ul"), self.phy, self.phy_cores, strict=True)
        return {"du_low": {name: _fields(us) | {"cpu_usage_percent": 100 * n} for name, us, n in links}}


def _fields(latency: Latency) -> dict[str, float]:
    return {"average_latency_us": latency.mean_us, "max_latency_us": latency.peak_us}


def prbs_used(air: AirInterface, airtimes: Pair) -> dict[str, list[int]]:
    """Return the scheduler's mean count of PRBs in each slot of the TDD pattern, for both links."""
    assert air.nr
    [pattern] = air.nr.tdd or ()
    dl, ul = (round(airtime * air.prbs) for airtime in airtimes)
    slots = range(pattern.period_slots)
    return {
        "pdsch_prbs_used_per_tdd_slot_idx": [dl * (at <= pattern.dl_slots) for at in slots],
        "pusch_prbs_used_per_tdd_slot_idx": [ul * (at >= len(slots) - pattern.ul_slots) for at in slots],
    }
