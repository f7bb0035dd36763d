"""Holds ``save`` to its share over the long run, which no forecast of the next period can do alone."""

from typing import Final

from ranwatt_xapp.policy.structured.link import LinkState

_MOST_CREDIT: Final = 3.0
_MOST_DEBT: Final = 10.0
_MEAN_PERIODS: Final = 100
_CREDIT_TO_PROBE: Final = 2.7


class Allowance:
    """The traffic that one link may still lose, in periods of its mean traffic.

    Each period adds 1 − share, and takes away what was lost that the uncontrolled cell, whose settings are
    given, would have served. A link in credit may spend it on learning its rate. A link in debt keeps room
    for a surge like the one that it lost traffic to, until the debt is paid.
    """

    def __init__(self, link: LinkState, tx_power_db: float, mcs_cap: int, airtime_cap: float) -> None:
        self._link, self._uncontrolled = link, (tx_power_db, mcs_cap, airtime_cap)
        self._credit = _CREDIT_TO_PROBE
        self._periods, self._mean_bps = 0, 0.0
        self.surge = 1.0
        """The factor on the demand to have room for."""

    @property
    def may_probe(self) -> bool:
        """Whether to try a tight cap, as only a full link shows its rate in reports without the airtime."""
        link = self._link
        return self._credit > _CREDIT_TO_PROBE and not (link.shows_rate or link.blind or link.backlog_bps)

    def settle(self, serve_share: float) -> None:
        """Account for the period that the link has just observed."""
        link = self._link
        self._periods = min(self._periods + 1, _MEAN_PERIODS)
        self._mean_bps += (link.throughput_bps + link.lost_bps - self._mean_bps) / self._periods
        lost = 0.0
        if link.overflowed:
            tx_power_db, mcs_cap, airtime_cap = self._uncontrolled
            cqi = float(link.channel.cqi(tx_power_db))
            spare_bps = link.capacity_bps((mcs_cap, airtime_cap), cqi) - link.throughput_bps
            lost = min(link.lost_bps, max(spare_bps, 0)) / self._mean_bps
        self._credit = min(max(self._credit + 1 - serve_share - lost, -_MOST_DEBT), _MOST_CREDIT)
        if self._credit >= 0:
            self.surge = 1.0
        elif lost > 1 - serve_share:
            self.surge = max(self.surge, link.demand.surprise)
