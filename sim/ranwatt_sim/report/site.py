"""What a simulated site saved: as JSON, as text and as a page."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from ranwatt_common import page
from ranwatt_common.page import Headline, PageTable, Picture
from ranwatt_sim.datasets.load import MS_PER_DAY, MS_PER_HOUR
from ranwatt_sim.report.plots import BLACK, COLOURS, GREEN, GREY, panels
from ranwatt_sim.report.text import figure_text
from ranwatt_sim.sites.episode import SiteEpisode
from ranwatt_sim.sites.equipment import Equipment
from ranwatt_sim.sites.totals import SiteTotals
from ranwatt_sim.world.base import Floats

MODELLED_SITE: Final = (
    "A site's watts are modelled. By default they follow the relative powers of a radio in 3GPP TR 38.864, "
    "and Ravi Shankar Prasad's measurements of a host with and without a gNB."
)
_CARRIER_COLOURS: Final = (COLOURS[0], COLOURS[5], COLOURS[4], COLOURS[3], COLOURS[1])
_SLOWEST_SHARE: Final = 0.01


@dataclass(frozen=True)
class SiteResult:
    """A site's run beside the same run with every carrier awake."""

    equipment: Equipment
    episode: SiteEpisode
    speed_share: float
    """The share of their speed that the goal promised to the site's users."""
    source: str
    """Words that say where the load came from, such as "a real cell's hourly load"."""

    @cached_property
    def totals(self) -> SiteTotals:
        return SiteTotals.of(self.episode)

    @property
    def cell_ids(self) -> list[str]:
        return [setup.cell_id for setup in self.episode.scenario.setups]

    @property
    def headline(self) -> Headline:
        carriers, hours = len(self.cell_ids), self.totals.hours
        span = f"{hours:.3g} hours" if hours < 48 else f"{hours / 24:.3g} days"
        return self.totals.headline(
            f"A simulated site with {carriers} carrier{'s' * (carriers > 1)} over {span} of {self.source}, "
            "against the same site with every carrier awake."
        )

    def summary(self) -> dict[str, Any]:
        episode = self.episode
        loads = episode.own_bps[:, 0].sum(axis=-1) / self.equipment.dl_capacity_bps
        return self.totals.summary(self.cell_ids) | {
            "slowest_speed_kept_percent": round(
                100 * float(np.quantile(episode.speed_shares[:, 0], _SLOWEST_SHARE)), 2
            ),
            "most_sleeps_a_day": episode.most_sleeps_a_day,
            "mean_load_percent": round(100 * float(loads.mean()), 2),
            "peak_load_percent": round(100 * float(loads.max()), 2),
        }

    def tables(self) -> list[PageTable]:
        carriers = [
            [cell_id, f"{each.dl_mbps:g} / {each.ul_mbps:g}", f"{each.idle_w:g} / {each.full_w:g}"]
            + ([f"{each.asleep_w:g}", f"{each.wake_s:g}", f"{hours:.1f}"] if index else ["-", "-", "never"])
            for index, (cell_id, each, hours) in enumerate(
                zip(self.cell_ids, self.equipment.carriers, self.totals.asleep_hours, strict=True)
            )
        ]
        return [
            site_table(self.summary()),
            PageTable(
                f"The carriers, on a host of {self.equipment.host_w:g} W",
                "The first carrier takes the users of the others while they sleep.",
                ["", "DL / UL, Mbit/s", "Idle / full, W", "Asleep, W", "Wakes in, s", "Hours asleep"],
                carriers,
            ),
        ]

    def text(self) -> str:
        headline = self.headline
        return "\n\n".join([f"{headline}\n{textwrap.fill(headline.note, 100)}", *map(str, self.tables())])

    def sections(self) -> list[PageTable | Picture]:
        note = "Carriers sleep while the load is light enough for the first carrier to take their users."
        means = " The curves are hourly means." * self._is_long
        return [Picture("The site", note + means, self.plot()), *self.tables()]

    def html(self) -> str:
        introduction = (
            "ranwatt started with nothing learned, and was asked to keep "
            f"{100 * self.speed_share:g} % of users' speed."
        )
        return page.render(
            "What this site saves", introduction, self.sections(), MODELLED_SITE, self.headline
        )

    @property
    def _span_h(self) -> float:
        """The hours from the first period to the last, with any gaps between them."""
        return float(np.ptp(self.episode.scenario.end_unix_ms)) / MS_PER_HOUR

    @property
    def _is_long(self) -> bool:
        return self._span_h > 72

    def plot(self) -> Figure:
        """Plot each carrier's traffic, who is awake, the site's power, and the speed that users kept."""
        episode, period_ms = self.episode, self.episode.scenario.period_ms
        starts_ms = episode.scenario.end_unix_ms[: len(episode.truths)] - period_ms
        gaps = np.flatnonzero(np.diff(starts_ms) > period_ms) + 1
        x = (starts_ms - starts_ms[0] // MS_PER_DAY * MS_PER_DAY) / (
            MS_PER_DAY if self._is_long else MS_PER_HOUR
        )
        x = np.insert(x, gaps, x[gaps])

        def curve(values: ArrayLike, smoothed: bool = self._is_long) -> Floats:
            """Return values with a break at each gap in the load, as hourly means if the run is long."""
            width = max(MS_PER_HOUR // period_ms, 1) if smoothed else 1
            means: Floats = uniform_filter1d(np.asarray(values, float), width, axis=0)
            return np.insert(means, gaps, np.nan, axis=0)

        x_label = "Days since the first midnight" if self._is_long else "Hour of the day"
        figure, (load, awake, power, speed) = panels(4, 1, (10, 7), x_label, heights=(3, 1.3, 3, 2))
        colours = np.resize(_CARRIER_COLOURS, len(self.cell_ids))
        load.stackplot(x, curve(episode.column("served_bps")[..., 0] / 1e6).T, colors=colours, linewidth=0)
        serving = curve(episode.column("serving_share"), smoothed=False) > 0
        for row, colour in enumerate(colours):
            awake.fill_between(x, row - 0.36, row + 0.36, serving[:, row], step="post", color=colour, lw=0)
        awake.set_yticks(range(len(colours)), self.cell_ids)
        awake.grid(visible=False, axis="y")

        power_w, usual_w = curve(episode.power_w), curve(episode.uncontrolled.power_w)
        power.plot(x, usual_w, color=GREY, linewidth=1, label="every carrier awake")
        power.plot(x, power_w, color=GREEN, linewidth=1.2, label="with ranwatt")
        power.fill_between(x, power_w, usual_w, color=GREEN, alpha=0.2, linewidth=0, label="saved")
        power.set_ylim(bottom=0)
        speed.plot(x, curve(100 * episode.speed_shares[:, 0]), color=GREEN, linewidth=1)
        speed.axhline(100 * self.speed_share, color=BLACK, linestyle="--", linewidth=0.8, label="the goal")
        speed.update_datalim([(x[0], 100 * self.speed_share - 10), (x[0], 101)])

        for panel, title in (
            (load, "Downlink traffic on each carrier, Mbit/s"),
            (awake, "Carriers awake"),
            (power, "The site's modelled power, W"),
            (speed, "Download speed kept, %"),
        ):
            panel.set_title(title, loc="left", fontsize=10)
        for panel in (power, speed):
            panel.legend(fontsize=8, loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False)
        if not self._is_long:
            speed.xaxis.set_major_locator(MultipleLocator(3 if self._span_h < 36 else 6))
            speed.xaxis.set_major_formatter(lambda hour, _: f"{hour % 24:g}")
        return figure


def site_table(figures: dict[str, Any]) -> PageTable:
    """Return the figures of :meth:`SiteTotals.summary` or :meth:`SiteResult.summary` as a table."""
    labels = {
        "uncontrolled_kwh": "Energy with every carrier awake, kWh",
        "saved_kwh": "Energy saved, kWh",
        "speed_kept_percent": "Download speed kept",
        "slowest_speed_kept_percent": "  in the worst 1 % of the periods",
        "upload_speed_kept_percent": "Upload speed kept",
        "most_sleeps_a_day": "Most sleeps of a carrier in a day",
        "mean_load_percent": "Mean load, of the downlink's capacity",
        "peak_load_percent": "Peak load",
    }
    rows = [
        [label, f"{figures[key]:z,.3f}" if key.endswith("kwh") else figure_text(key, figures[key])]
        for key, label in labels.items()
        if key in figures
    ]
    return PageTable("The site's figures", "", [], rows)
