"""srsenb's JSON report, as written with ``expert.report_json_enable``."""

from ranwatt_agent.node.context import Snapshot, UeLink
from ranwatt_agent.node.srsran.records import Decoder, Record, bits, number, unix_s
from ranwatt_common.lte import MAX_CQI, cqi_from_snr


class SrsenbDecoder(Decoder):
    """Every key is always present, so what is missing appears as 0, or as a CQI of 0.1."""

    def __init__(self, pci: int | None = None) -> None:
        super().__init__(pci)
        self._rntis: list[int] = []
        self._admitted_bytes: dict[tuple[int, int], float] | None = None
        self.stopped = False
        """Whether srsenb has announced that it is shutting down."""

    def decode(self, record: Record) -> Snapshot | None:
        if record["type"] != "metrics":
            if record.get("event_name") in ("sector_start", "sector_stop"):
                self.stopped = record["event_name"] == "sector_stop"
            return None
        cells = [entry["cell_container"] for entry in record["cell_list"]]
        if not cells:
            return None
        ues = [
            entry["ue_container"] for entry in self._choose({cell["pci"]: cell for cell in cells})["ue_list"]
        ]
        end_s = unix_s(record["timestamp"])
        duration_s = self._elapsed_s(end_s)
        admitted_bits = self._admitted_bits(ues)
        return Snapshot(
            end_s,
            duration_s,
            downlink={ue["ue_rnti"]: _downlink(ue) for ue in ues},
            uplink={ue["ue_rnti"]: _uplink(ue) for ue in ues},
            dl_counted_bps=admitted_bits / duration_s if admitted_bits is not None and duration_s else None,
        )

    def _admitted_bits(self, ues: list[Record]) -> float | None:
        """srsenb joins its layers' lists by position, so counters can be swapped while UEs come and go."""
        rntis, before = [ue["ue_rnti"] for ue in ues], self._admitted_bytes
        now = {
            (ue["ue_rnti"], bearer["bearer_id"]): number(bearer, "dl_total_bytes", high=2.0**64) or 0.0
            for ue in ues
            for bearer in _bearers(ue)
        }
        steady, self._rntis = rntis == self._rntis, rntis
        self._admitted_bytes = now if steady else None
        if not steady or before is None:
            return None
        rises = [total - before.get(bearer, 0.0) for bearer, total in now.items()]
        return 8 * sum(rises) if min(rises, default=0) >= 0 else None


def _bearers(ue: Record) -> list[Record]:
    return [entry["bearer_container"] for entry in ue["bearer_list"]]


def _downlink(ue: Record) -> UeLink:
    # Only an AM bearer reports its queue, and only an AM bearer has a latency.
    queues = [
        number(bearer, "dl_buffered_bytes") or 0.0
        for bearer in _bearers(ue)
        if bearer["dl_buffered_bytes"] or bearer["dl_latency"]
    ]
    return UeLink(
        cqi=number(ue, "dl_cqi", 0.11, MAX_CQI),
        mcs=_mcs(ue, "dl"),
        throughput_bps=number(ue, "dl_bitrate"),
        backlog_bits=8 * sum(queues) if queues else None,
    )


def _uplink(ue: Record) -> UeLink:
    snr_db = number(ue, "ul_snr", -50, 400)  # A channel without noise gives well over 100 dB.
    return UeLink(
        cqi=cqi_from_snr(snr_db) if snr_db else None,
        mcs=_mcs(ue, "ul"),
        throughput_bps=number(ue, "ul_bitrate"),
        backlog_bits=bits(number(ue, "ul_bsr")),
    )


def _mcs(ue: Record, link: str) -> float | None:
    """An MCS of 0 is real only if something was sent with it."""
    mcs = number(ue, f"{link}_mcs", high=31)
    return mcs if mcs or ue[f"{link}_bitrate"] or ue[f"{link}_bler"] else None
