"""Judges sleep by load on recorded traffic, against an oracle and a fixed threshold.

    python benchmarks/sleep.py LOAD.csv ... [--shares 0.9 0.7] [--wake-s 10 600] [--period-s 30]

Each file is the load of a site with three equal carriers, of which the first covers the others. A file is
scaled so that 39 % of its hours have a downlink load under 10 % of capacity, as 39 % of the cell-hours of
1,020 commercial stations have (ITU AI/ML in 5G Challenge, 2023). The rule was fixed before any policy ran.

The oracle knows each half hour's traffic. It holds the set of sleeping carriers that draws least and still
keeps the share on both links, as a mean over that half hour weighted by traffic. It wakes in no time and as
often as it likes. The threshold lets a carrier sleep while its users' load is under 4 % of its capacity.
The oracle's speeds and watts are worked out here, from the carriers' figures alone.
"""

import argparse
import itertools
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import Report
from ranwatt_common.page import PageTable
from ranwatt_common.radio.speed import download_speed_bps
from ranwatt_sim.datasets.load import MS_PER_HOUR, Load
from ranwatt_sim.datasets.load_csv import read_load
from ranwatt_sim.sites.episode import SiteEpisode, play_site
from ranwatt_sim.sites.equipment import UPLINK_CAPACITY, CarrierSpec, Equipment
from ranwatt_sim.sites.scenario import SiteScenario
from ranwatt_sim.world.base import Floats
from ranwatt_xapp.policy import Decision, Goal, Mode, Save, SitePolicy, make_site_policy

THRESHOLD_LOAD = 0.04
ORACLE_MS = MS_PER_HOUR // 2
EXCESS = 1.5


def scaled(load: Load, equipment: Equipment, mean_load: float | None) -> Load:
    """Scale both links alike: to a mean downlink load if one is given, and else by the stated rule."""
    if mean_load is not None:
        return load.scaled(mean_load * equipment.dl_capacity_bps / load.bps[:, 0].mean())
    return equipment.usually_loaded(load)


def oracle_saving(load: Load, equipment: Equipment, share: float) -> float:
    """Return the share of the site's energy that the oracle saves, by trying every set of sleepers."""
    carriers = equipment.carriers
    capacity_bps = 1e6 * np.array([[each.dl_mbps for each in carriers], [each.ul_mbps for each in carriers]])
    idle_w, full_w, asleep_w = np.array([(each.idle_w, each.full_w, each.asleep_w) for each in carriers]).T
    own_bps = load.bps[:, :, None] * capacity_bps[0] / capacity_bps[0].sum()  # By period, link and carrier.
    usual_bps = download_speed_bps(capacity_bps, own_bps)
    starts = np.arange(0, len(load), max(ORACLE_MS // load.period_ms, 1))

    def by_half_hour(asleep: tuple[bool, ...]) -> Floats:
        """Return each half hour's sum of watts with these carriers asleep, or ∞ if users lose too much."""
        carried_bps = np.where(asleep, 0.0, own_bps)
        carried_bps[..., 0] += (own_bps * asleep).sum(axis=-1)
        speed_bps = download_speed_bps(capacity_bps, carried_bps)
        kept = np.where(asleep, speed_bps[..., :1], speed_bps) / usual_bps
        slack = np.add.reduceat((own_bps * (kept - share)).sum(axis=-1), starts)
        awake_w = idle_w + (full_w - idle_w) * np.minimum(carried_bps[:, 0] / capacity_bps[0], 1)
        power_w = equipment.host_w + np.where(asleep, asleep_w, awake_w).sum(axis=-1)
        return np.where((slack >= 0).all(axis=-1), np.add.reduceat(power_w, starts), np.inf)

    sets = itertools.product((False, True), repeat=len(carriers) - 1)
    energies = np.array([by_half_hour((False, *asleep)) for asleep in sets])
    return float(1 - energies.min(axis=0).sum() / energies[0].sum())


@dataclass
class Threshold:
    """The O-RAN SC energy rApp's rule. It is told each carrier's own load, even while that carrier sleeps."""

    scenario: SiteScenario
    equipment: Equipment
    goal: Goal
    periods: int = 0

    def observe(self, reports: Mapping[str, Report]) -> Mapping[str, tuple[str, ...]]:
        self.periods += 1
        return {}

    def recall(self, periods: Iterable[Mapping[str, Report]], *, similar: bool = False) -> None:
        pass

    def decide(self, awake: Mapping[str, bool] | None = None) -> Mapping[str, Decision]:
        decisions, last_bps = {}, self.scenario.own_bps[self.periods - 1, 0]
        for setup, carrier, bps in zip(self.scenario.setups, self.equipment.carriers, last_bps, strict=True):
            action = setup.uncontrolled
            if self.periods and setup.can_sleep and bps < THRESHOLD_LOAD * 1e6 * carrier.dl_mbps:
                action = action.with_levels({AWAKE: 0})
            decisions[setup.cell_id] = Decision(action, setup.uncontrolled, Mode.EXPLOIT, "threshold")
        return decisions


def run(scenario: SiteScenario, policy: SitePolicy) -> SiteEpisode:
    return SiteEpisode(scenario, [truth for truth, _, _ in play_site(scenario, policy)])


def row(name: str, episode: SiteEpisode, share: float, oracle: float) -> list[str]:
    too_slow = (1 - episode.speed_shares > EXCESS * (1 - share)).any(axis=-1)
    return [
        name,
        f"{100 * episode.saving:.1f} %",
        f"{episode.saving / oracle:.2f}" if oracle else "-",
        f"{100 * too_slow.mean():.2f} %",
        str(episode.most_sleeps_a_day),
        *(f"{100 * kept:.1f} %" for kept in episode.speed_kept),
    ]


def judge(path: Path, options: argparse.Namespace, wake_s: float) -> PageTable:
    equipment = Equipment(
        tuple(CarrierSpec(dl, UPLINK_CAPACITY * dl, wake_s=wake_s) for dl in options.dl_mbps)
    )
    load = scaled(read_load(path), equipment, options.mean_load)
    load = load.resampled(round(1000 * options.period_s) if options.period_s else load.period_ms)
    if options.days:
        periods = round(options.days * 24 * MS_PER_HOUR / load.period_ms)
        load = Load(load.bps[:periods], load.period_ms, load.end_unix_ms[:periods])
    scenario = equipment.under(load)
    threshold, rows = run(scenario, Threshold(scenario, equipment, Save())), []
    for share in options.shares:
        oracle = oracle_saving(load, equipment, share)
        if not options.no_learner:
            started_s = time.process_time()
            learner = run(scenario, make_site_policy(scenario.setups, Save(speed_share=share)))
            cost_ms = 1000 * (time.process_time() - started_s) / len(load)
            rows.append(row(f"{share}: ranwatt ({cost_ms:.1f} CPU ms a period)", learner, share, oracle))
        rows.append(row(f"{share}: sleep under 4 % load", threshold, share, oracle))
        rows.append([f"{share}: oracle", f"{100 * oracle:.1f} %", "1.00", "", "", "", ""])
    mean_load = load.bps[:, 0].mean() / equipment.dl_capacity_bps
    days = load.duration_ms / 24 / MS_PER_HOUR
    title = (
        f"{path.name}: {days:.1f} days at a mean load of {100 * mean_load:.1f} %, "
        f"in periods of {load.period_ms / 1000:g} s, waking in {wake_s:g} s"
    )
    header = [
        "Share",
        "Saved",
        "Of the oracle's",
        "Over 1.5 × the loss",
        "Most sleeps a day",
        "DL kept",
        "UL kept",
    ]
    return PageTable(title, "", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("loads", nargs="+", type=Path, metavar="LOAD.csv")
    parser.add_argument("--shares", nargs="+", type=float, default=[0.9, 0.7])
    parser.add_argument("--wake-s", nargs="+", type=float, default=[CarrierSpec().wake_s, 600.0])
    parser.add_argument("--period-s", type=float, help="by default, the step between the file's rows")
    parser.add_argument("--mean-load", type=float, help="scale to this mean share of the downlink's capacity")
    parser.add_argument("--dl-mbps", nargs="+", type=float, default=[100.0] * 3, help="the cover's first")
    parser.add_argument("--days", type=float, help="run only the first so many days")
    parser.add_argument("--no-learner", action="store_true", help="run only the oracle and the threshold")
    options = parser.parse_args()
    for path, wake_s in itertools.product(options.loads, options.wake_s):
        print(judge(path, options, wake_s), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
