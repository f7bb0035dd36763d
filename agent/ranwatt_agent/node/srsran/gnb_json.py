"""The JSON metrics of the srsRAN Project gNB from 24.04, and of OCUDU."""

from dataclasses import dataclass
from statistics import fmean
from typing import Final

from ranwatt_agent.node.context import Snapshot, UeLink
from ranwatt_agent.node.srsran.records import Decoder, Record, bits, number, unix_s
from ranwatt_agent.power.sampled import plausible
from ranwatt_common.lte import MAX_CQI, cqi_from_snr

_FRESH_PERIODS: Final = 1.5
"""Each kind of message has its own clock. One that is older than this describes another period."""
_MAX_HELD: Final = 4096
_FULL_SDU_BYTES: Final = 1500


@dataclass(frozen=True, slots=True)
class _Bearer:
    end_s: float
    arrivals_bps: float


class GnbDecoder(Decoder):
    """A scheduler message ends a period, and takes in the RLC and power messages that came during it.

    :param nominal_s: the stack's period, until two messages have shown it.
    """

    def __init__(self, pci: int | None = None, nominal_s: float = 1.0) -> None:
        super().__init__(pci)
        self._period_s = nominal_s
        self._bearers: dict[tuple[int, int], _Bearer] = {}
        self._powers: list[tuple[float, float]] = []
        self.kinds: set[str] = set()
        """Which of ``rlc_metrics`` and ``app_resource_usage`` the stack has sent."""

    def decode(self, record: Record) -> Snapshot | None:
        if "rlc_metrics" in record:
            self.kinds.add("rlc_metrics")
            rlc = record["rlc_metrics"]
            for bearer in [entry["drb"] for entry in rlc] if isinstance(rlc, list) else [rlc]:
                self._note_bearer(bearer, unix_s(record["timestamp"]))
        if "app_resource_usage" in record:
            self.kinds.add("app_resource_usage")
            usage = record["app_resource_usage"]
            power_w = number(usage, "power_consumption_watts") or number(usage, "power_consumption_Watts")
            if power_w and plausible(power_w):  # It is 0 when the gNB may not read RAPL.
                self._powers = [*self._powers[-_MAX_HELD:], (unix_s(record["timestamp"]), power_w)]
        ues = self._ues(record)
        return None if ues is None else self._snapshot(ues, unix_s(record["timestamp"]))

    def _ues(self, record: Record) -> list[Record] | None:
        if record.get("cells"):  # From 25.10, where an empty list is left out.
            cell = self._choose({cell["cell_metrics"].get("pci"): cell for cell in record["cells"]})
            return list(cell.get("ue_list", ()))
        if "ue_list" not in record:
            return None
        # Before that, only the UEs say which cell they are in.
        ues = [entry["ue_container"] for entry in record["ue_list"] or ()]
        if self._pci is None and ues:
            self._choose({ue["pci"]: ue for ue in ues})
        return [ue for ue in ues if self._pci in (None, ue["pci"])]

    def _note_bearer(self, bearer: Record, end_s: float) -> None:
        key, sent = (bearer["ue_id"], bearer["drb_id"]), bearer["tx"]
        admitted_bytes, admitted = number(sent, "num_sdu_bytes"), number(sent, "num_sdus")
        if admitted_bytes is None or len(self._bearers) > _MAX_HELD:
            return
        # The RLC counts the SDUs that met a full queue but not their bytes: take them to be like the rest.
        sdu_bytes = admitted_bytes / admitted if admitted else _FULL_SDU_BYTES
        arrived_bytes = admitted_bytes + sdu_bytes * (number(sent, "num_dropped_sdus") or 0)
        earlier = self._bearers.get(key)
        interval_s = end_s - earlier.end_s if earlier and end_s > earlier.end_s else self._period_s
        self._bearers[key] = _Bearer(end_s, 8 * arrived_bytes / interval_s)

    def _snapshot(self, ues: list[Record], end_s: float) -> Snapshot:
        duration_s = self._elapsed_s(end_s)
        self._period_s = duration_s or self._period_s
        fresh_s = _FRESH_PERIODS * self._period_s
        self._bearers = {key: b for key, b in self._bearers.items() if abs(end_s - b.end_s) <= fresh_s}
        # The RLC names no cell, and the scheduler gives the UE's index only from 25.10.
        indexes = {ue.get("ue") for ue in ues}
        counted_bps = [
            bearer.arrivals_bps
            for (index, _), bearer in self._bearers.items()
            if index in indexes or (None in indexes and self._pci is None)
        ]
        powers_w = [power_w for at_s, power_w in self._powers if abs(end_s - at_s) <= fresh_s]
        self._powers = []
        return Snapshot(
            end_s,
            duration_s,
            downlink={ue["rnti"]: _link(ue, "dl", number(ue, "cqi", 1, MAX_CQI), "dl_bs") for ue in ues},
            uplink={ue["rnti"]: _link(ue, "ul", _uplink_cqi(ue), "bsr") for ue in ues},
            dl_counted_bps=sum(counted_bps) if counted_bps else None,
            dl_drops_counted=bool(counted_bps),
            power_w=fmean(powers_w) if powers_w else None,
        )


def _scheduled(ue: Record, link: str) -> bool:
    return any(ue.get(f"{link}_{field}") for field in ("nof_ok", "nof_nok", "brate"))


def _uplink_cqi(ue: Record) -> float | None:
    snr_db = number(ue, "pusch_snr_db", -50, 400)
    return cqi_from_snr(snr_db) if snr_db is not None and _scheduled(ue, "ul") else None


def _link(ue: Record, link: str, cqi: float | None, backlog_key: str) -> UeLink:
    return UeLink(
        cqi=cqi,
        mcs=number(ue, f"{link}_mcs", high=31) if _scheduled(ue, link) else None,
        throughput_bps=number(ue, f"{link}_brate"),
        backlog_bits=bits(number(ue, backlog_key)),
    )
