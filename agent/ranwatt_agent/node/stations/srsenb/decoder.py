"""Decodes the JSON report that srsenb writes when ``expert.report_json_enable`` is set.

An srsenb with UEs in several cells lists only as many UEs as its fullest cell has, the earliest first. It
also averages the MCS and uplink SNR of each cell's first UE, of each cell's second UE, and so on. Its events
are complete, so the UEs that it leaves out are counted from those.
"""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Final

from ranwatt_agent.node.stations.kpi.snapshot import Release, Snapshot, UeMetrics
from ranwatt_agent.node.stations.records import Decoder, Record, bits, number, unix_s
from ranwatt_agent.node.stations.srsenb.latency import BearerLatency
from ranwatt_common.errors import InputError
from ranwatt_common.messages import MAX_CQI
from ranwatt_common.radio.carrier import Carrier

_CARRIER: Final = Carrier.lte()

# The ``asn1_type`` of ``rrc_log`` events. A release's ``additional`` is its cause.
_RECONFIGURATION_COMPLETE: Final = 4
_REESTABLISHMENT_REQUEST: Final = 5
_REESTABLISHMENT: Final = 6
_CONNECTION_RELEASE: Final = 10
_OLD_RNTI: Final = re.compile(r'"c-RNTI":"([01]{16})"')
_CAUSES: Final = {
    0: Release.NORMAL,  # No cause given, as when the core releases a UE after a detach.
    1: Release.NORMAL,  # Inactivity.
    4: Release.FAILURE,  # The radio connection was lost.
    6: Release.FAILURE,  # A radio interface procedure failed.
}
_EVENTS: Final = {
    "rlf_detected": Release.FAILURE,
    "s1_context_delete": Release.NORMAL,  # A link failure has an earlier event, which takes precedence.
}
_SUPPORTED: Final = "ranwatt reads the report of srsRAN 4G from release 21.10"


def refuse_csv(path: Path, head: bytes) -> None:
    """Raise :class:`InputError` if a file that starts with ``head`` is srsenb's CSV and not its JSON."""
    if b"nof_ue" in head.lower() and b"{" not in head:
        raise InputError(
            f"{path} is srsenb's CSV, which has no CQI and is written minutes late: set "
            "report_json_enable = true under [expert] in enb.conf, and use the file of report_json_filename"
        )


class SrsenbDecoder(Decoder):
    """Turns srsenb's JSON report into the cell's metrics for each reporting interval.

    srsenb writes 0 for a missing value, and 0.1 for no CQI. Its RNTIs are unique across its cells, so an
    event counts for whichever cell lists the UE, whatever the event's ``carrier_id``.
    """

    def __init__(self, pci: int | None = None) -> None:
        super().__init__(pci)
        self._pci = pci
        self._releases: dict[int, Release] = {}
        self._returning_rnti: int | None = None
        self._layout_problem: str | None = None
        self._rntis: list[list[int]] = []
        self._admitted_bytes: dict[tuple[int, int], float] | None = None
        self._latencies: dict[tuple[int, int], BearerLatency] = {}
        self.carrier_ids: dict[int, int] = {}
        """The ``carrier_id`` of each connected UE's cell, by RNTI, as far as srsenb's events have told."""
        self.stopped = False
        """Whether srsenb has announced that it is shutting down."""

    @property
    def problem(self) -> str | None:
        return self._layout_problem if self._last_end_s is None else None

    def decode(self, record: Record) -> list[Snapshot]:
        if record["type"] == "event":
            self._note_event(record)
            return []
        if layout := _unsupported_layout(record):
            self._layout_problem = f"the report has {layout}: {_SUPPORTED}"
            return []
        cells = [entry["cell_container"] for entry in record["cell_list"]]
        if not cells or (cell := self._cells.choose([(cell["pci"], cell) for cell in cells])) is None:
            return []
        ues = [entry["ue_container"] for entry in cell["ue_list"]]
        end_s = unix_s(record["timestamp"])
        duration_s = self._elapsed_s(end_s)
        # While UEs come and go in any of its cells, srsenb can give one UE's counters to another.
        rntis = [[entry["ue_container"]["ue_rnti"] for entry in each["ue_list"]] for each in cells]
        steady, self._rntis = rntis == self._rntis, rntis
        delays = self._delays(ues) if steady else ()
        admitted_bits = self._admitted_bits(ues, steady=steady)
        unlisted = self._unlisted([rnti for each in rntis for rnti in each]) if len(cells) > 1 else []
        releases, self._releases = self._releases, {}
        snapshot = Snapshot(
            end_s,
            duration_s,
            downlink={ue["ue_rnti"]: _downlink(ue) for ue in ues},
            uplink={ue["ue_rnti"]: _uplink(ue) for ue in ues},
            dl_counted_bps=admitted_bits / duration_s if admitted_bits is not None and duration_s else None,
            dl_delays=delays,
            unlisted_ues=sum(carrier_id == cell["carrier_id"] for carrier_id in unlisted),
            releases=releases,
        )
        return [_without_mcs_and_snr(snapshot) if unlisted else snapshot]

    def _unlisted(self, listed: list[int]) -> list[int]:
        """Return the ``carrier_id`` of each connected UE that a report leaves out.

        srsenb leaves out only the highest RNTIs, so any other UE that is absent has gone.
        """
        highest = max(listed, default=math.inf)
        self.carrier_ids = {
            rnti: carrier_id
            for rnti, carrier_id in self.carrier_ids.items()
            if rnti in listed or rnti > highest
        }
        return [carrier_id for rnti, carrier_id in self.carrier_ids.items() if rnti > highest]

    def _note_event(self, event: Record) -> None:
        name, data = event.get("event_name", ""), event.get("event_data", {})
        if name in ("sector_start", "sector_stop"):
            self.stopped = name == "sector_stop"
        elif name == "rrc_log" and data.get("asn1_type") == _RECONFIGURATION_COMPLETE:
            # That message ends an attach, a re-establishment and a handover alike.
            self.carrier_ids[int(data["rnti"])] = event["carrier_id"]
        elif name == "rrc_log":
            self._note_rrc(data)
        elif name == "ho_command" and (self._pci is None or data["target_pci"] != self._pci):
            self._note_release(data["rnti"], Release.NORMAL)  # The UE keeps its RNTI in the target cell.
        elif name in _EVENTS:
            self._note_release(data["rnti"], _EVENTS[name])

    def _note_rrc(self, data: Record) -> None:
        """Record a UE's release from an RRC event. A re-establishment means that its old link failed."""
        kind = data.get("asn1_type")
        if kind == _REESTABLISHMENT_REQUEST:
            old = _OLD_RNTI.search(data["asn1_message"])
            self._returning_rnti = int(old[1], 2) if old else None
        elif kind == _REESTABLISHMENT and self._returning_rnti is not None:  # srsenb accepted it.
            self._note_release(self._returning_rnti, Release.FAILURE)
        elif kind == _CONNECTION_RELEASE:
            self._note_release(data["rnti"], _CAUSES.get(data["additional"], Release.UNEXPLAINED))

    def _note_release(self, rnti: int, release: Release) -> None:
        self.carrier_ids.pop(rnti, None)
        if self._releases.get(rnti) is not Release.FAILURE:
            self._releases[rnti] = release

    def _delays(self, ues: list[Record]) -> tuple[tuple[float, float], ...]:
        """Return (mean delay in s, new bytes) for each bearer that delivered data."""
        before, self._latencies, delays = self._latencies, {}, []
        for ue in ues:
            for bearer in _bearers(ue):
                key, mean_s = (ue["ue_rnti"], bearer["bearer_id"]), number(bearer, "dl_latency")
                acked_bytes = number(bearer, "dl_total_bytes", high=2.0**64) or 0.0
                if mean_s and (latency := before.get(key, BearerLatency())).acked_bytes <= acked_bytes:
                    self._latencies[key], new_bytes = latency, acked_bytes - latency.acked_bytes
                    if (delay_s := latency.recent_s(acked_bytes, mean_s)) and new_bytes and key in before:
                        delays.append((delay_s, new_bytes))
        return tuple(delays)

    def _admitted_bits(self, ues: list[Record], *, steady: bool) -> float | None:
        """Return the bits that entered the downlink's queues since the last report, or ``None`` if unknown.

        :param steady: whether this report lists the same UEs as the last one.
        """
        before = self._admitted_bytes
        now = {
            (ue["ue_rnti"], bearer["bearer_id"]): number(bearer, "dl_total_bytes", high=2.0**64) or 0.0
            for ue in ues
            for bearer in _bearers(ue)
        }
        self._admitted_bytes = now if steady else None
        if not steady or before is None:
            return None
        rises = [total - before.get(bearer, 0.0) for bearer, total in now.items()]
        return 8 * sum(rises) if min(rises, default=0) >= 0 else None


def _unsupported_layout(record: Record) -> str | None:
    if "sector_list" in record:
        return "the layout of release 21.04 and before, with `sector_list`"
    if (kind := record["type"]) == "metrics":
        return None
    # Only a plain word is quoted: it can hold neither an identity nor a terminal's codes.
    name = f'"{kind}"' if re.fullmatch(r"[A-Za-z_]{1,32}", kind) else "an unknown one"
    return f"the layout of a fork, whose records' type is {name}"


def _without_mcs_and_snr(snapshot: Snapshot) -> Snapshot:
    return replace(
        snapshot,
        downlink={rnti: replace(ue, mcs=None) for rnti, ue in snapshot.downlink.items()},
        uplink={rnti: replace(ue, mcs=None, cqi=None) for rnti, ue in snapshot.uplink.items()},
    )


def _bearers(ue: Record) -> list[Record]:
    return [entry["bearer_container"] for entry in ue["bearer_list"]]


def _downlink(ue: Record) -> UeMetrics:
    # Only an AM bearer reports its queue, and only an AM bearer has a latency.
    queues = [
        number(bearer, "dl_buffered_bytes") or 0.0
        for bearer in _bearers(ue)
        if bearer["dl_buffered_bytes"] or bearer["dl_latency"]
    ]
    return UeMetrics(
        cqi=number(ue, "dl_cqi", 0.11, MAX_CQI),
        mcs=_mcs(ue, "dl"),
        throughput_bps=number(ue, "dl_bitrate"),
        backlog_bits=8 * sum(queues) if queues else None,
        bler=_bler(ue, "dl"),
    )


def _uplink(ue: Record) -> UeMetrics:
    snr_db = number(ue, "ul_snr", -50, 400)  # A channel without noise gives well over 100 dB.
    return UeMetrics(
        cqi=_CARRIER.reported_cqi(snr_db) if snr_db else None,
        mcs=_mcs(ue, "ul"),
        throughput_bps=number(ue, "ul_bitrate"),
        backlog_bits=bits(number(ue, "ul_bsr")),
        bler=_bler(ue, "ul"),
    )


def _bler(ue: Record, link: str) -> float | None:
    percent = number(ue, f"{link}_bler", high=100)
    return None if percent is None else percent / 100


def _mcs(ue: Record, link: str) -> float | None:
    """Return a UE's mean MCS, or ``None`` if srsenb's 0 only means that nothing was sent."""
    mcs = number(ue, f"{link}_mcs", high=31)
    return mcs if mcs or ue[f"{link}_bitrate"] or ue[f"{link}_bler"] else None
