"""Decodes the JSON metrics of the srsRAN Project gNB (from release 24.04) and of OCUDU."""

from collections import deque
from dataclasses import replace
from typing import Final

from ranwatt_agent.node.meters.sampled import plausible
from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.stations.cadence import Cadence
from ranwatt_agent.node.stations.gnb.carrier_watch import CarrierWatch, reported_rank
from ranwatt_agent.node.stations.gnb.cells import UnlistedTraffic, choose_cell, mac_pcis
from ranwatt_agent.node.stations.gnb.rlc import Bearers
from ranwatt_agent.node.stations.gnb.rounds import Rounds, SchedulerMessage
from ranwatt_agent.node.stations.kpi.snapshot import PowerSample, Release, Snapshot, UeMetrics
from ranwatt_agent.node.stations.records import Decoder, Record, bits, number, unix_s
from ranwatt_common.messages import MAX_CQI
from ranwatt_common.radio.carrier import Carrier

_MAX_POWERS: Final = 4096


class GnbDecoder(Decoder):
    """Turns a gNB's metrics messages into one snapshot of the cell for each scheduler message.

    A snapshot includes the RLC and power messages that came during its period. If the gNB sends PHY
    latencies, which come just after the scheduler's message, the snapshot waits for them.
    """

    def __init__(
        self,
        pci: int | None = None,
        nominal_s: float = 1.0,
        latencies: GnbLatencies | None = None,
        carrier: Carrier | None = None,
    ) -> None:
        super().__init__(pci, nominal_s)
        self.latencies, self._phy_follows = latencies or GnbLatencies(), False
        self._carrier = carrier or Carrier.nr()
        self.carrier_watch = CarrierWatch(self._carrier)
        self._waiting: list[Snapshot] = []
        self._rounds, self._bearers = Rounds(pci, nominal_s), Bearers(nominal_s)
        self._unlisted = UnlistedTraffic(nominal_s)
        self._powers: deque[PowerSample] = deque(maxlen=_MAX_POWERS)
        self._power_end_s: float | None = None
        self.power_cadence = Cadence(nominal_s)
        self.kinds: set[str] = set()
        """Which of the optional messages ``rlc_metrics`` and ``app_resource_usage`` the gNB has sent."""

    @property
    def cells(self) -> int:
        return max(super().cells, self._rounds.cells)

    @property
    def problem(self) -> str | None:
        return self._rounds.problem or self._cells.problem or self._unlisted.problem

    def decode(self, record: Record) -> list[Snapshot]:
        if "rlc_metrics" in record:
            self.kinds.add("rlc_metrics")
            rlc = record["rlc_metrics"]
            for bearer in [entry["drb"] for entry in rlc] if isinstance(rlc, list) else [rlc]:
                self._bearers.note(bearer, unix_s(record["timestamp"]))
                self._unlisted.note_rlc(bearer)
        if "du" in record:
            self._cells.note(mac_pcis(record))
        if "app_resource_usage" in record:
            self.kinds.add("app_resource_usage")
            self._note_power(record["app_resource_usage"], unix_s(record["timestamp"]))
        if slack := self.latencies.note(record):
            waiting, self._waiting, self._phy_follows = self._waiting, [], True
            return [replace(snapshot, processing=slack) for snapshot in waiting]
        snapshots = [self._snapshot(message) for message in self._messages(record)]
        if snapshots and self._phy_follows and "cells" in record:
            snapshots, self._waiting, self._phy_follows = self._waiting, snapshots, False
        elif snapshots:
            snapshots, self._waiting = [*self._waiting, *snapshots], []
        return snapshots

    def _messages(self, record: Record) -> list[SchedulerMessage]:
        if cells := record.get("cells"):  # From 25.10, where an empty list is left out.
            cell, end_s = choose_cell(self._cells, cells), unix_s(record["timestamp"])
            if self._unlisted.lists_are_unreliable(cells, end_s) or cell is None:
                return []
            ues, events = (list(cell.get(key, ())) for key in ("ue_list", "event_list"))
            return [
                SchedulerMessage(
                    end_s, ues, events, self.carrier_watch.airtimes(cell.get("cell_metrics") or {})
                )
            ]
        if "ue_list" not in record:
            return []
        ues = [entry["ue_container"] for entry in record["ue_list"] or ()]
        events = [entry.get("cell_events", entry) for entry in record.get("event_list") or ()]
        return self._rounds.take(SchedulerMessage(unix_s(record["timestamp"]), ues, events))

    def _note_power(self, usage: Record, end_s: float) -> None:
        """Store the gNB's own power reading, which is the mean since its previous reading."""
        span_s = self.power_cadence.period_s(self._power_end_s, end_s) or self.power_cadence.usual_s
        self._power_end_s = end_s
        power_w = number(usage, "power_consumption_watts") or number(usage, "power_consumption_Watts")
        if power_w and plausible(power_w):  # It is 0 when the gNB may not read RAPL.
            self._powers.append(PowerSample(end_s - span_s, end_s, power_w))

    def _snapshot(self, message: SchedulerMessage) -> Snapshot:
        # The RLC names no cell, and the scheduler gives the UE's index only from 25.10.
        ues, indexes = message.ues, {ue.get("ue") for ue in message.ues}
        all_ours = None in indexes and self.cells == 1
        self.carrier_watch.check_ues(ues)
        queued_bytes = {ue.get("ue"): number(ue, "dl_bs") for ue in ues if "ue" in ue}
        delays = self._bearers.delays(queued_bytes)
        counted_bps = self._bearers.arrivals_bps(message.end_s, lambda index: all_ours or index in indexes)
        powers = tuple(self._powers)
        self._powers.clear()
        removed = [event["rnti"] for event in message.events if event.get("event_type") == "ue_rem"]
        return Snapshot(
            message.end_s,
            self._elapsed_s(message.end_s),
            downlink={ue["rnti"]: _link(ue, "dl", self._carrier) for ue in ues},
            uplink={ue["rnti"]: _link(ue, "ul", self._carrier) for ue in ues},
            dl_counted_bps=counted_bps,
            dl_drops_counted=counted_bps is not None,
            dl_lost_nothing=counted_bps is not None and self._bearers.lost_nothing,
            dl_delays=delays,
            airtimes=message.airtimes,
            powers=powers,
            releases=dict.fromkeys(removed, Release.UNEXPLAINED),
        )


def _scheduled(ue: Record, link: str) -> bool:
    return any(ue.get(f"{link}_{field}") for field in ("nof_ok", "nof_nok", "brate"))


def _link(ue: Record, link: str, carrier: Carrier) -> UeMetrics:
    """Return one UE's metrics on a link, with its CQI and MCS as they would be on all layers."""
    table, scheduled = carrier[link], _scheduled(ue, link)
    if link == "dl":
        cqi, backlog_bytes = number(ue, "cqi", 1, MAX_CQI), number(ue, "dl_bs")
    else:
        snr_db, backlog_bytes = number(ue, "pusch_snr_db", -50, 400), number(ue, "bsr")
        cqi = carrier.reported_cqi(snr_db) if snr_db is not None and scheduled else None
    mcs = number(ue, f"{link}_mcs", high=31) if scheduled else None
    # Without a channel report in the period, the gNB gives a rank of 1, whatever it schedules.
    rank = (cqi is not None and reported_rank(ue, link)) or table.layers
    good, bad = (number(ue, f"{link}_nof_{outcome}") or 0.0 for outcome in ("ok", "nok"))
    return UeMetrics(
        cqi=cqi and table.cqi_on_all_layers(cqi, rank),
        mcs=None if mcs is None else table.mcs_on_all_layers(mcs, rank),
        throughput_bps=number(ue, f"{link}_brate"),
        backlog_bits=bits(backlog_bytes),
        bler=bad / (good + bad) if good + bad else None,
        transmissions=good + bad,
        own_cqi=cqi,
    )
