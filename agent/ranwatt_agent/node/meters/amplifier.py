"""Models the radio amplifier's power, for meters that do not measure it."""

from dataclasses import dataclass, replace

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.carrier import Carrier


@dataclass(frozen=True, slots=True)
class Amplifier:
    """The electrical power of a radio's amplifier, modelled as linear in the radiated power::

        P = idle_w + (output_w / efficiency) · 10^(g / 10) · (overhead + (1 − overhead) · a)

    g is the TX power in dB relative to nominal, and a the share of the downlink in use.
    """

    output_w: float
    """The radiated power at the nominal TX power, with the downlink fully loaded."""
    efficiency: float = 0.3
    idle_w: float = 0.0
    overhead: float = 0.15
    """The share of ``output_w`` that reference and control signals take in an empty cell."""

    def __post_init__(self) -> None:
        if not (0 < self.output_w < 1e4 and 0 <= self.idle_w < 1e4):
            raise InputError("output_w must be above 0, idle_w at least 0, and both under 10,000")
        if not (0 < self.efficiency <= 1 and 0 <= self.overhead <= 1):
            raise InputError("efficiency must be above 0, overhead at least 0, and both at most 1")

    def power_w(self, tx_power_db: float, airtime: float) -> float:
        load = self.overhead + (1 - self.overhead) * airtime
        return self.idle_w + self.output_w / self.efficiency * 10 ** (tx_power_db / 10) * load

    def add_to(self, report: Report, setup: Setup) -> Report:
        """Return the report with the amplifier's watts added as modelled power, or no power if unknown."""
        airtime = _airtime(report.downlink, setup)
        if report.power_w is None or report.applied is None or airtime is None:
            return replace(report, power_w=None, modelled_power_w=None)
        added_w = self.power_w(report.applied.tx_power_db, airtime)
        modelled_w = (report.modelled_power_w or 0.0) + added_w
        return replace(report, power_w=report.power_w + added_w, modelled_power_w=modelled_w)


def _airtime(downlink: Link, setup: Setup) -> float | None:
    """Return the share of the downlink in use: as reported, or else throughput / rate at the MCS used."""
    if downlink.airtime_used is not None:
        return downlink.airtime_used
    if not downlink.throughput_bps:
        return downlink.throughput_bps
    if downlink.mcs_used is None:
        return None
    rate_bps = Carrier.of(setup).downlink.rate_bps(round(downlink.mcs_used))
    return min(downlink.throughput_bps / float(rate_bps), 1.0)
