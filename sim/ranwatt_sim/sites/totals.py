"""The sums over a site's run from which its saving and its users' speed follow."""

from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

from ranwatt_common.page import J_PER_KWH, Headline
from ranwatt_sim.datasets.load import MS_PER_HOUR
from ranwatt_sim.sites.episode import SiteEpisode
from ranwatt_sim.world.base import Floats


@dataclass(frozen=True, slots=True)
class SiteTotals:
    """Sums over the periods of a site's run. The totals of a run's parts add up to those of the whole."""

    periods: int
    hours: float
    energy_kwh: float
    uncontrolled_kwh: float
    load_bps: Floats
    """Each link's traffic, summed over the periods."""
    kept_bps: Floats
    """The same sum, with each period's traffic multiplied by the share of their speed that users kept."""
    asleep_hours: Floats
    """Each cell's time asleep."""

    @classmethod
    def of(cls, episode: SiteEpisode) -> Self:
        period_h, load_bps = episode.scenario.period_ms / MS_PER_HOUR, episode.own_bps.sum(axis=-1)
        return cls(
            len(episode.truths),
            len(episode.truths) * period_h,
            episode.energy_kwh,
            episode.uncontrolled.energy_kwh,
            load_bps.sum(axis=0),
            (load_bps * episode.speed_shares).sum(axis=0),
            episode.column("asleep").sum(axis=0) * period_h,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*(mine + its for mine, its in zip(astuple(self), astuple(other), strict=True)))

    @property
    def saved_kwh(self) -> float:
        return self.uncontrolled_kwh - self.energy_kwh

    @property
    def speed_kept(self) -> list[float | None]:
        """The share of their speed that users kept on each link, or ``None`` for a link without traffic."""
        sums = zip(self.kept_bps.tolist(), self.load_bps.tolist(), strict=True)
        return [kept_bps / load_bps if load_bps else None for kept_bps, load_bps in sums]

    def headline(self, note: str = "") -> Headline:
        saved_share = self.saved_kwh / self.uncontrolled_kwh
        return Headline(saved_share, J_PER_KWH * self.saved_kwh, self.speed_kept[0], modelled=True, note=note)

    def summary(self, cell_ids: list[str]) -> dict[str, Any]:
        """Return the run's figures, as the commands print them in JSON."""
        downlink, uplink = (share and round(100 * share, 2) for share in self.speed_kept)
        return {
            "periods": self.periods,
            "hours": round(self.hours, 4),
            "energy_saved_percent": round(100 * self.saved_kwh / self.uncontrolled_kwh, 2),
            "saved_kwh": round(self.saved_kwh, 6),
            "uncontrolled_kwh": round(self.uncontrolled_kwh, 6),
            "speed_kept_percent": downlink,
            "upload_speed_kept_percent": uplink,
            "asleep_hours": dict(zip(cell_ids, np.round(self.asleep_hours, 4).tolist(), strict=True)),
        }
