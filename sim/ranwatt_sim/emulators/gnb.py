"""Emulates a srsRAN Project or OCUDU gNB: the WebSocket of 25.10, or the UDP metrics before it."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from ranwatt_common.addresses import split_address
from ranwatt_sim.emulators.gnb_slots import prbs_used
from ranwatt_sim.emulators.listening import listen
from ranwatt_sim.emulators.real_time import ListedUe, RealTimeCell
from ranwatt_sim.world.air import AirInterface

SLICE: Final = {"plmn": "00101", "sst": 1, "sd": 1}
PCI: Final = 1
NEIGHBOUR_PCI: Final = 2
_FIRST_RNTI: Final = 17921
_MAX_REQUEST_BYTES: Final = 16 << 10
_SDU_BYTES: Final = 1400

Message = dict[str, Any]


class SliceRatios(NamedTuple):
    """A slice's minimum, maximum and dedicated shares of the PRBs, in percent."""

    least: int = 0
    most: int = 100
    dedicated: int = 0


class _MetricTimers:
    """Times a gNB's scheduler, RLC and power messages, which a real gNB sends independently of each other.

    - Power is the mean since its last message. It is the CPU's alone, and 0 if RAPL cannot be read.
    - The RLC reports twice a period. It gives the traffic of the period before, as one burst and a lull.
    - A UE that leaves is announced without a cause, whether it went idle or was lost.
    """

    def __init__(self, live_cell: RealTimeCell, power_period_s: float | None, rapl: bool) -> None:
        self._live_cell, self._rapl = live_cell, rapl
        self._power_period_s = power_period_s or live_cell.period_s / 10

    def run(
        self, stop: threading.Event, send: Callable[[Message], None]
    ) -> Iterator[tuple[list[ListedUe], list[Message]]]:
        """Send the RLC's and the power's messages, and yield the UEs and the events at each period's end."""
        power = threading.Thread(target=self._send_power, args=(stop, send), daemon=True)
        power.start()
        listed: set[int] = set()
        for everyone in self._live_cell.periods(stop):
            ues = [ue for ue in everyone if not ue.released]
            gone, listed = listed - {ue.connection for ue in ues}, {ue.connection for ue in ues}
            for ue in ues:
                send(self._bearer(ue, 0.0))
            yield ues, [{"rnti": _FIRST_RNTI + connection, "event_type": "ue_rem"} for connection in gone]
            stop.wait(self._live_cell.period_s / 2)
            for ue in ues:
                send(self._bearer(ue, self._live_cell.period_s, len(ues)))
        power.join()

    def _bearer(self, ue: ListedUe, traffic_s: float, ues: int = 1) -> Message:
        admitted_bytes = round((ue.downlink.arrivals_bps or 0) * traffic_s / 8)
        sent = {
            "num_sdu_bytes": admitted_bytes,
            "num_sdus": -(-admitted_bytes // _SDU_BYTES),
            "num_dropped_sdus": round(self._live_cell.dl_dropped_bps * traffic_s / 8 / _SDU_BYTES / ues),
        }
        return {"rlc_metrics": {"du_id": 0, "ue_id": ue.index, "drb_id": 1, "tx": sent}}

    def _send_power(self, stop: threading.Event, send: Callable[[Message], None]) -> None:
        stop.wait(self._power_period_s / 2)  # Out of step with the scheduler.
        before_s, before_j = self._live_cell.cpu_energy()
        while not stop.wait(self._power_period_s):
            now_s, now_j = self._live_cell.cpu_energy()
            power_w = (now_j - before_j) / (now_s - before_s) if self._rapl else 0.0
            send({"app_resource_usage": {"power_consumption_watts": power_w}})
            before_s, before_j = now_s, now_j


class UdpGnb:
    """Emulates gNB releases 24.10 and 25.04, which send metrics over UDP and take no commands.

    Each cell sends its own scheduler message, in which only the UEs' entries name the cell.

    :param neighbour: the gNB has a second cell, without UEs.
    """

    def __init__(
        self,
        live_cell: RealTimeCell,
        address: str,
        *,
        neighbour: bool = False,
        power_period_s: float | None = None,
    ) -> None:
        self._timers, self._neighbour = _MetricTimers(live_cell, power_period_s, rapl=True), neighbour
        self._address, self._air = address, live_cell.air

    def run(self, stop: threading.Event) -> None:
        family, kind, _, _, to = socket.getaddrinfo(*split_address(self._address), type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as udp:

            def send(message: Message) -> None:
                if bearer := message.get("rlc_metrics"):
                    message = {"rlc_metrics": [{"drb": bearer}]}
                elif usage := message.get("app_resource_usage"):
                    message = {
                        "app_resource_usage": {"power_consumption_Watts": usage["power_consumption_watts"]}
                    }
                udp.sendto(json.dumps({"timestamp": round(time.time(), 3)} | message).encode(), to)

            for ues, events in self._timers.run(stop, send):
                if self._neighbour:
                    send({"cell_metrics": {}, "ue_list": [], "event_list": []})
                listed = [{"ue_container": _ue(ue, self._air)} for ue in ues]
                send(
                    {
                        "cell_metrics": {},
                        "ue_list": listed,
                        "event_list": [{"cell_events": e} for e in events],
                    }
                )


class WebSocketGnb:
    """Emulates gNB release 25.10 and OCUDU over a WebSocket. As on the real gNB:

    - Metrics and replies share the socket, and a subscription ends with its connection.
    - The cap is acknowledged for any slice, but acts only on :data:`SLICE`, on both links, and in the first
      cell. It overwrites the slice's minimum and maximum, and ends its dedicated share.
    - A ratio must be an integer. A CQI without a report is −1, and empty lists are left out.
    - The MAC's latencies come just before the scheduler's message, and the PHY's just after it.

    ``live_cell`` is an NR cell, whose airtime is the PRB cap. It has latencies only if it has a server.

    :param neighbour: the gNB has a second cell, without UEs.
    :param power_period_s: by default a tenth of the cell's period.
    """

    def __init__(
        self,
        live_cell: RealTimeCell,
        address: str,
        *,
        rapl: bool = True,
        shares: SliceRatios | None = None,
        neighbour: bool = False,
        power_period_s: float | None = None,
    ) -> None:
        self._live_cell, self._neighbour = live_cell, neighbour
        self._timers = _MetricTimers(live_cell, power_period_s, rapl)
        self._stop = threading.Event()
        self._clients: set[ServerConnection] = set()
        self.subscribers: set[ServerConnection] = set()
        self._share(shares or SliceRatios())
        listener, self.address = listen(address)
        self._server = serve(
            self._talk, sock=listener, max_size=_MAX_REQUEST_BYTES, compression=None, close_timeout=0.2
        )

    def run(self, stop: threading.Event) -> None:
        self._stop = stop
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        for ues, events in self._timers.run(stop, self._send):
            self._send({"buffer_pool": {"central_cache_size": 1 << 20}})
            self._send_period(ues, events)
        self._server.shutdown()
        for client in list(self._clients):
            client.close()

    def _send_period(self, ues: list[ListedUe], events: list[Message]) -> None:
        air, timings = self._live_cell.air, self._live_cell.timings
        listed = [{"ue": ue.index} | _ue(ue, air) for ue in ues]
        metrics: Message = {"pci": PCI, **prbs_used(air, self._live_cell.airtimes)}
        cells: list[Message] = [{"cell_metrics": metrics}]
        cells[0] |= {key: items for key, items in (("ue_list", listed), ("event_list", events)) if items}
        if self._neighbour:
            cells.append({"cell_metrics": {"pci": NEIGHBOUR_PCI, "error_indication_count": 0}})
        if timings:
            metrics["error_indication_count"] = timings.late_slots
            self._send(timings.mac_message([cell["cell_metrics"]["pci"] for cell in cells]))
        self._send({"cells": cells})
        if timings:
            self._send(timings.phy_message())

    def _share(self, shares: SliceRatios) -> None:
        self.shares = shares
        if self._live_cell.action.dl_airtime != (airtime := shares.most / 100):
            self._live_cell.set(dl_airtime=airtime, ul_airtime=airtime)

    def _send(self, message: Message) -> None:
        for client in list(self.subscribers):
            with contextlib.suppress(ConnectionClosed):
                client.send(_stamped(message))

    def _talk(self, client: ServerConnection) -> None:
        self._clients.add(client)
        with contextlib.suppress(ConnectionClosed):
            for frame in client:
                client.send(_stamped(self._answer(frame, client)))
        self._clients.discard(client)
        self.subscribers.discard(client)

    def _answer(self, frame: str | bytes, client: ServerConnection) -> dict[str, Any]:
        try:
            request = json.loads(frame)
            command = request["cmd"]
        except (ValueError, LookupError, TypeError):
            return {"error": "the request has no cmd"}
        match request:
            case {"cmd": "metrics_subscribe"}:
                self.subscribers.add(client)
            case {"cmd": "metrics_unsubscribe"}:
                self.subscribers.discard(client)
            case {"cmd": "quit"}:
                self._stop.set()
            case {
                "cmd": "rrm_policy_ratio_set",
                "policies": {
                    "resourceType": "PRB",
                    "rRMPolicyMemberList": list(members),
                    "min_prb_policy_ratio": int(least),
                    "max_prb_policy_ratio": int(most),
                },
            } if 0 <= most <= 100:
                if SLICE in members and least <= most:
                    self._share(SliceRatios(least, most))
            case {"cmd": "rrm_policy_ratio_set"}:
                return {
                    "cmd": command,
                    "error": "policies must be an object with integer ratios from 0 to 100",
                }
            case _:
                return {"cmd": command, "error": f"Unknown command type: {command}"}
        return {"cmd": command}


def _ue(ue: ListedUe, air: AirInterface) -> dict[str, Any]:
    assert air.nr
    cqi = ue.downlink.cqi_mean
    fields: dict[str, Any] = {"pci": PCI, "rnti": _FIRST_RNTI + ue.connection}
    fields["cqi"] = -1 if cqi is None else round(cqi)
    for name, backlog, link in (("dl", "dl_bs", ue.downlink), ("ul", "bsr", ue.uplink)):
        fields |= {
            f"{name}_mcs": round(link.mcs_used or 0),
            f"{name}_ri": float(air.nr[name].layers),
            f"{name}_brate": link.throughput_bps,
            f"{name}_nof_ok": 100 if link.throughput_bps else 0,
            f"{name}_nof_nok": 0,
            backlog: (link.backlog_bits or 0) // 8,
        }
    return fields if ue.ul_snr_db is None else fields | {"pusch_snr_db": ue.ul_snr_db}


def _stamped(message: dict[str, Any]) -> str:
    now = datetime.now(UTC).replace(tzinfo=None)
    return json.dumps(message | {"timestamp": now.isoformat(timespec="milliseconds")})
