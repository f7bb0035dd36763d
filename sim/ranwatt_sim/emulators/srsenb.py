"""Emulates srsRAN 4G's srsenb: its JSON report and its console."""

import json
import os
import select
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any, Final, TextIO

from ranwatt_common.actions import KNOBS
from ranwatt_sim.emulators.real_time import ListedUe, RealTimeCell

BLOCK_BYTES: Final = 4096
TEST_IMSI: Final = "001010123456780"
_FIRST_RNTI: Final = 70
_CONNECTION_RELEASE: Final = 10
_INACTIVITY: Final = 1
_RADIO_CONNECTION_LOST: Final = 4


class Crash(Exception):
    """A console line would have killed a real srsenb."""


class Srsenb:
    """Emulates srsenb's report file and console. As on the real srsenb:

    - The report grows in 4096-byte blocks until ``flush``, and a start overwrites it. It is
      not opened for appending, so truncating it only makes a hole.
    - Missing values are 0, or a CQI of 0.1. The bearer is UM, so it shows no backlog and counts no drops.
    - Events carry the subscriber's identity.
    - A UE that is released stays listed for a moment, without a CQI. Only events say why a UE went.
    - A number that does not parse is 0, a line of spaces is fatal, and the end of input ends the console.
    - One line is read each time that input is waiting, so the second of two can lie unread.

    :param sched_caps: also take ``sched_cap KNOB LEVEL``, as with the change in docs/guides/srsenb.md.
    """

    def __init__(
        self, live_cell: RealTimeCell, report: Path, stdin: int, stdout: TextIO, *, sched_caps: bool = False
    ) -> None:
        self._live_cell, self._report, self._stdin, self._stdout = live_cell, report, stdin, stdout
        self._sched_caps = sched_caps
        self._lock = threading.Lock()
        self._unwritten, self._offset = b"", 0
        self._total_bytes: Counter[tuple[int, str]] = Counter()
        self._crash: Crash | None = None

    def run(self, stop: threading.Event) -> None:
        """Run until ``stop`` is set.

        :raises Crash: after a console line that would kill a real srsenb.
        """
        self._report.write_bytes(b"")
        self._event("sector_start", {"pci": 1, "cell_identity": "1", "sib9_home_enb_name": ""})
        self._event("rrc_log", {"rnti": _FIRST_RNTI, "asn1_message": f"0741{TEST_IMSI}"})
        self._print("==== eNodeB started ===")
        console = threading.Thread(target=self._console, args=(stop,), daemon=True)
        console.start()
        connected: set[int] = set()
        for ues in self._live_cell.periods(stop):
            for connection in connected - {ue.connection for ue in ues}:
                self._event("rlf_detected", {"rnti": _FIRST_RNTI + connection, "type": "dl_rlf"})
                self._release(connection, _RADIO_CONNECTION_LOST)
            for connection in (ue.connection for ue in ues if ue.released):
                self._release(connection, _INACTIVITY)
            connected = {ue.connection for ue in ues if not ue.released}
            cell = {"carrier_id": 0, "pci": 1, "nof_rach": 3, "ue_list": [self._ue(ue) for ue in ues]}
            self._record("metrics", cell_list=[{"cell_container": cell}])
        console.join()
        if self._crash:
            raise self._crash
        self._event("sector_stop", {"pci": 1, "cell_identity": "1", "sib9_home_enb_name": ""})
        self._write(b"", flush=True)

    def _ue(self, ue: ListedUe) -> dict[str, Any]:
        downlink, uplink = ue.downlink, ue.uplink
        for name, rate_bps in (("dl", downlink.arrivals_bps), ("ul", uplink.throughput_bps)):
            self._total_bytes[ue.connection, name] += round((rate_bps or 0) * self._live_cell.period_s / 8)
        bearer = {
            "bearer_id": 3,
            "qci": 7,
            "dl_total_bytes": self._total_bytes[ue.connection, "dl"],
            "ul_total_bytes": self._total_bytes[ue.connection, "ul"],
            "dl_latency": 0.0,
            "ul_latency": 0.0,
            "dl_buffered_bytes": 0,
            "ul_buffered_bytes": 0,
        }
        container = {
            "ue_rnti": _FIRST_RNTI + ue.connection,
            "dl_cqi": max(downlink.cqi_mean or 0.0, 0.1),
            "dl_mcs": downlink.mcs_used or 0.0,
            "dl_bitrate": downlink.throughput_bps,
            "dl_bler": 0.0,
            "ul_snr": ue.ul_snr_db or 0.0,
            "ul_mcs": uplink.mcs_used or 0.0,
            "ul_bitrate": uplink.throughput_bps,
            "ul_bler": 0.0,
            "ul_bsr": (uplink.backlog_bits or 0) // 8,
            "bearer_list": [{"bearer_container": bearer}],
        }
        return {"ue_container": container}

    def _release(self, connection: int, cause: int) -> None:
        rnti = _FIRST_RNTI + connection
        self._event("s1_context_delete", {"rnti": rnti})
        self._event("rrc_log", {"rnti": rnti, "asn1_type": _CONNECTION_RELEASE, "additional": cause})
        for link in ("dl", "ul"):
            del self._total_bytes[connection, link]

    def _event(self, name: str, data: dict[str, Any]) -> None:
        self._record("event", carrier_id=0, cell_id=1, event_name=name, event_data=data)

    def _record(self, kind: str, **fields: Any) -> None:
        record = {"type": kind, "timestamp": round(time.time(), 3), **fields}
        self._write(f"{json.dumps(record, indent=2)}\n".encode())

    def _write(self, data: bytes, *, flush: bool = False) -> None:
        with self._lock, self._report.open("r+b") as file:
            data = self._unwritten + data
            end = len(data) if flush else len(data) - len(data) % BLOCK_BYTES
            file.seek(self._offset)
            self._offset += file.write(data[:end])
            self._unwritten = data[end:]

    def _console(self, stop: threading.Event) -> None:
        buffered = b""
        while not stop.is_set():
            if not select.select([self._stdin], [], [], 0.1)[0]:
                continue
            if b"\n" not in buffered:
                if not (data := os.read(self._stdin, 4096)):
                    self._print("Closing stdin thread.")
                    return
                buffered += data
            if b"\n" in buffered:
                line, _, buffered = buffered.partition(b"\n")
                for command in filter(None, line.decode(errors="replace").split(";")):
                    if not command.split():
                        self._crash = Crash("a console command held only spaces")
                        stop.set()
                        return
                    self._execute(command.split(), stop)

    def _execute(self, words: list[str], stop: threading.Event) -> None:
        match words:
            case ["q", *_]:
                self._print("Stopping ..")
                stop.set()
            case ["flush"]:
                self._write(b"", flush=True)
                self._print("Flushed log file buffers")
            case ["t", *_]:
                self._print(f"in force: {self._live_cell.action}")
            case ["cell_gain", cell_id, gain_db] if _number(cell_id) == 1:
                self._live_cell.set(tx_power_db=_number(gain_db))
            case ["cell_gain", cell_id, _]:
                self._print(f"cell ID {_number(cell_id):g} not found")
            case ["cell_gain", *_]:
                self._print("Usage: cell_gain [cell identifier] [gain in dB]")
            case ["sched_cap", knob, level] if self._sched_caps and knob in KNOBS[1:]:
                self._live_cell.set(**{knob: _number(level)})
            case _:
                self._print("Available commands: t, q, cell_gain, flush")

    def _print(self, line: str) -> None:
        print(line, file=self._stdout, flush=True)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 0.0
