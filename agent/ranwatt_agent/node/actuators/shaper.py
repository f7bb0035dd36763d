"""Caps the downlink's airtime on an unmodified stack, with a token bucket on the core network's interface."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, Self

from ranwatt_agent.node.actuators.actuator import Actuator
from ranwatt_agent.node.actuators.program import run_program
from ranwatt_agent.node.config import KnobConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import Refused
from ranwatt_agent.node.findings import Finding
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Link, Report

_HANDLE: Final = "7277:"
"""The handle that marks a qdisc as ranwatt's, so that no other qdisc is ever replaced or deleted."""
_KERNEL_DEFAULT: Final = "0:"
_FULL_PACKET_BYTES: Final = 1500
_LEAST_PASSED_SHARE: Final = 0.05


class Shaper(Actuator):
    """Limits a network device to airtime × ``peak_bps`` with ``tc``. At airtime 1 the limit is removed.

    The shaper counts as effective when the cell's traffic goes through its token bucket. The reported
    throughput cannot show that, because a ZeroMQ radio's clock runs several times slower than tc's.
    """

    def __init__(self, table: KnobConfig, peak_bps: float, folder: Path) -> None:
        super().__init__("dl_airtime", table)
        self._tc, self._device, self._peak_bps, self._folder = table.tc, str(table.shape), peak_bps, folder
        self._before: dict[str, Any] | None = None
        self._lost = False
        """Whether the token bucket vanished in the last period, as it does when the core network restarts."""

    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        config = connections.config
        if not (table := config.table(knob)).shape:
            return None
        if knob != "dl_airtime" or table.baseline not in (None, 1):
            raise InputError(f"knobs.{knob}: shape is only for dl_airtime, with a baseline of 1")
        if (peak_bps := config.peaks_bps[0]) is None:
            raise InputError("knobs.dl_airtime: shape needs station.dl_peak_bps")
        return cls(table, peak_bps, config.folder)

    def set(self, level: float) -> None:
        if level >= 1:
            if self._root().get("handle") == _HANDLE:
                self._run("qdisc", "del", "dev", self._device, "root")
            self._before = None
            return
        self._check_device()
        rate_bps = round(level * self._peak_bps)
        burst_bytes = max(rate_bps // 800, 4 * _FULL_PACKET_BYTES)  # 10 ms.
        bucket = ("tbf", "rate", f"{rate_bps}bit", "burst", str(burst_bytes), "latency", "50ms")
        self._run("qdisc", "replace", "dev", self._device, "root", "handle", _HANDLE, *bucket)
        self._before = self._before or {}

    def read(self) -> float | None:
        return self.baseline if self._lost else None

    def check(self) -> Iterator[Finding]:
        try:
            self._check_device()
            yield Finding("shaper", True, "the device has no qdisc of its own")
        except RanwattError as error:
            yield Finding("shaper", False, str(error))

    def amend(self, report: Report, duration_s: float) -> Report:
        return replace(report, downlink=self.add_to(report.downlink, duration_s))

    def _check_device(self) -> None:
        """Raise :class:`Refused` if the network device is missing, or has a qdisc that someone else set."""
        root = self._root()
        if not root:
            raise Refused(f"there is no network device {self._device}")
        if root.get("handle") not in (_HANDLE, _KERNEL_DEFAULT):
            raise Refused(f"{self._device} has a {root.get('kind')} qdisc of its own, which would be lost")

    def add_to(self, link: Link, duration_s: float) -> Link:
        """Add the traffic that the token bucket dropped or holds back to the link's arrivals and backlog."""
        self.seen_at_work = self._lost = False
        if self._before is None or link.arrivals_bps is None:
            return link
        try:
            now = self._root()
        except RanwattError:
            return replace(link, arrivals_bps=None)
        before, self._before = self._before, now
        sent_bytes, sent, dropped, growth_bytes = (
            now.get(key, 0) - before.get(key, 0) for key in ("bytes", "packets", "drops", "backlog")
        )
        self._lost = now.get("handle") != _HANDLE
        if self._lost or min(sent, dropped) < 0:
            return link
        self.seen_at_work = 8 * sent_bytes > _LEAST_PASSED_SHARE * (link.throughput_bps or 0.0) * duration_s
        unseen_bits = 8 * (dropped * (sent_bytes / sent if sent else _FULL_PACKET_BYTES) + growth_bytes)
        held_bits = 8 * now.get("backlog", 0)
        return replace(
            link,
            arrivals_bps=max(link.arrivals_bps + unseen_bits / duration_s, 0.0),
            backlog_bits=(link.backlog_bits or 0) + held_bits if held_bits else link.backlog_bits,
        )

    def _root(self) -> dict[str, Any]:
        """Return the network device's root qdisc with its statistics, or ``{}`` if the device is gone."""
        try:
            qdiscs = json.loads(self._run("-s", "-j", "qdisc", "show"))
            return next((qdisc for qdisc in qdiscs if qdisc["dev"] == self._device and qdisc.get("root")), {})
        except (ValueError, LookupError, TypeError):
            raise Refused("tc printed no usable JSON: it needs iproute2 5.5 or later") from None

    def _run(self, *arguments: str) -> str:
        return run_program([*self._tc, *arguments], self._folder)
