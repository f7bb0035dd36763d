"""Poses as a srsRAN Project 25.10 or OCUDU gNB: its WebSocket, with metrics and the PRB cap."""

import contextlib
import json
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Final

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from ranwatt_common.transport import split_address
from ranwatt_sim.poses.stage import Stage, Ue

SLICE: Final = {"plmn": "00101", "sst": 1, "sd": 1}
_MAX_REQUEST_BYTES: Final = 16 << 10
_SDU_BYTES: Final = 1400


class Gnb:
    """The quirks are the gNB's own:

    - Metrics and replies share the socket, and a subscription ends with its connection.
    - The cap is acknowledged for any slice, but acts only on :data:`SLICE`, and on both links.
    - A ratio must be an integer. A CQI without a report is −1, and an empty ``ue_list`` is left out.
    - Power is the CPU's alone, and 0 if RAPL cannot be read.

    The cell behind it is the simulator's LTE cell, with the PRB cap as its airtime.
    """

    def __init__(self, stage: Stage, address: str, *, rapl: bool = True) -> None:
        self._stage, self._rapl = stage, rapl
        self._stop = threading.Event()
        self._clients: set[ServerConnection] = set()
        self.subscribers: set[ServerConnection] = set()
        host, port = split_address(address)
        self._server = serve(
            self._talk, host, port, max_size=_MAX_REQUEST_BYTES, compression=None, close_timeout=0.2
        )
        self.address = f"{address.rpartition(':')[0]}:{self._server.socket.getsockname()[1]}"

    def run(self, stop: threading.Event) -> None:
        self._stop = stop
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        for ues in self._stage.periods(stop):
            for message in self._metrics(ues):
                for client in list(self.subscribers):
                    with contextlib.suppress(ConnectionClosed):
                        client.send(_stamped(message))
        self._server.shutdown()
        for client in list(self._clients):
            client.close()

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
                    self._stage.set(dl_airtime=most / 100, ul_airtime=most / 100)
            case {"cmd": "rrm_policy_ratio_set"}:
                return {
                    "cmd": command,
                    "error": "policies must be an object with integer ratios from 0 to 100",
                }
            case _:
                return {"cmd": command, "error": f"Unknown command type: {command}"}
        return {"cmd": command}

    def _metrics(self, ues: list[Ue]) -> Iterator[dict[str, Any]]:
        period_s = self._stage.period_s
        for ue in ues:
            admitted_bytes = round((ue.downlink.arrivals_bps or 0) * period_s / 8)
            sent = {
                "num_sdu_bytes": admitted_bytes,
                "num_sdus": -(-admitted_bytes // _SDU_BYTES),
                "num_dropped_sdus": round(self._stage.dl_dropped_bps * period_s / 8 / _SDU_BYTES / len(ues)),
            }
            yield {"rlc_metrics": {"du_id": 0, "ue_id": ue.index, "drb_id": 1, "tx": sent}}
        yield {"app_resource_usage": {"power_consumption_watts": self._stage.cpu_w if self._rapl else 0.0}}
        yield {"buffer_pool": {"central_cache_size": 1 << 20}}
        listed = {"ue_list": [_ue(ue) for ue in ues]} if ues else {}
        yield {"cells": [{"cell_metrics": {"pci": 1}, **listed}]}


def _ue(ue: Ue) -> dict[str, Any]:
    cqi = ue.downlink.cqi_mean
    fields: dict[str, Any] = {"ue": ue.index, "pci": 1, "rnti": 17921 + ue.index}
    fields["cqi"] = -1 if cqi is None else round(cqi)
    for name, backlog, link in (("dl", "dl_bs", ue.downlink), ("ul", "bsr", ue.uplink)):
        fields |= {
            f"{name}_mcs": round(link.mcs_used or 0),
            f"{name}_brate": link.throughput_bps,
            f"{name}_nof_ok": 100 if link.throughput_bps else 0,
            f"{name}_nof_nok": 0,
            backlog: (link.backlog_bits or 0) // 8,
        }
    return fields if ue.ul_snr_db is None else fields | {"pusch_snr_db": ue.ul_snr_db}


def _stamped(message: dict[str, Any]) -> str:
    now = datetime.now(UTC).replace(tzinfo=None)
    return json.dumps(message | {"timestamp": now.isoformat(timespec="milliseconds")})
