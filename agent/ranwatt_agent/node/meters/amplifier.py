"""Models the radio amplifier's power, for meters that do not measure it."""

from dataclasses import dataclass, replace

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.carrier import Carrier, McsTable


@dataclass(frozen=True, slots=True)
class Amplifier:
    """The electrical power of a radio's amplifier, modelled as linear in the radiated power::

        P = idle_w + (output_w / efficiency) · 10^(g / 10) · d · (overhead + (1 − overhead) · a)

    g is the TX power in dB relative to nominal, d the downlink's share of the time under TDD, and a the
    share of the downlink's PRBs in use.
    """

    output_w: float
    """The radiated power at the nominal TX power, during a downlink slot that is full."""
    efficiency: float = 0.3
    idle_w: float = 0.0
    overhead: float | None = None
    """The share of ``output_w`` that reference and control signals take. The default is the carrier's."""
    sleep_w: float | None = None
    """The power drawn while the cell sleeps. The default is ``idle_w``."""

    def __post_init__(self) -> None:
        if not (0 < self.output_w < 1e4 and 0 <= self.idle_w < 1e4):
            raise InputError("output_w must be above 0, idle_w at least 0, and both under 10,000")
        if not 0 <= (self.sleep_w or 0) <= self.idle_w:
            raise InputError("sleep_w must lie from 0 to idle_w")
        if not (0 < self.efficiency <= 1 and 0 <= (self.overhead or 0) <= 1):
            raise InputError("efficiency must be above 0, overhead at least 0, and both at most 1")

    def power_w(self, tx_power_db: float, airtime: float, carrier: Carrier) -> float:
        overhead = carrier.idle_radiated_share if self.overhead is None else self.overhead
        load = carrier.downlink.duty_cycle * (overhead + (1 - overhead) * airtime)
        return self.idle_w + self.output_w / self.efficiency * 10 ** (tx_power_db / 10) * load

    def period_w(self, report: Report, setup: Setup) -> float | None:
        """Return the amplifier's watts in a period, or ``None`` if its TX power or airtime is unknown."""
        if report.applied and not report.applied.awake:
            return self.idle_w if self.sleep_w is None else self.sleep_w
        carrier = Carrier.of(setup)
        airtime = airtime_used(report.downlink, carrier.downlink)
        if report.applied is None or airtime is None:
            return None
        return self.power_w(report.applied.tx_power_db, airtime, carrier)

    def add_to(self, report: Report, setup: Setup) -> Report:
        """Return the report with the amplifier's watts added as modelled power, or no power if unknown."""
        added_w = self.period_w(report, setup)
        if report.power_w is None or added_w is None:
            return replace(report, power_w=None, modelled_power_w=None)
        modelled_w = (report.modelled_power_w or 0.0) + added_w
        return replace(report, power_w=report.power_w + added_w, modelled_power_w=modelled_w)


def airtime_used(link: Link, table: McsTable) -> float | None:
    """Return the share of a link's PRBs in use: as reported, or else from its throughput and its MCS.

    A block that failed took airtime too, and is not part of the throughput.
    """
    if link.airtime_used is not None:
        return link.airtime_used
    if not link.throughput_bps:
        return link.throughput_bps
    if link.mcs_used is None:
        return None
    delivered_bps = float(table.rate_bps(link.mcs_used)) * (1 - (link.bler or 0.0))
    return table.data_share * link.throughput_bps / max(delivered_bps, link.throughput_bps)
