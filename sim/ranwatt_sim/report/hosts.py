"""What a day's control of a host's clocks saved, beside the other ways of setting them."""

from collections.abc import Mapping, Sequence
from typing import Final

from ranwatt_common.page import PageTable
from ranwatt_sim.episode import Scenario
from ranwatt_sim.evaluation.clock_score import ClockBaselines, package_w
from ranwatt_sim.report.text import figure_text
from ranwatt_sim.station.streams import Truth

HostFigures = dict[str, dict[str, float | None]]

MODELLED_WATTS: Final = (
    "These watts are modelled: no public data gives a RAN stack's power against its clock. To measure your "
    "own host's, add a [host] table to node.toml and run `ranwatt-agent calibrate` under load."
)
_WAYS: Final = {
    "tuned": "srsRAN's tuning: top clocks",
    "governor": "Default governor (ondemand, modelled)",
    "best_constant": "Best safe constant, in hindsight",
    "ranwatt": "ranwatt, from a cold start",
}
_COLUMNS: Final = {
    "package_w": "Package, W",
    "saved_percent": "Saved",
    "made_late_percent": "Periods made late",
    "speed_kept_percent": "Speed kept",
}


def host_figures(scenario: Scenario, truths: Sequence[Truth]) -> HostFigures:
    """Return power, saving, late periods and speed for a run, and for three other ways of setting clocks."""
    others = ClockBaselines(scenario, len(truths))

    def figures(run: Sequence[Truth]) -> dict[str, float | None]:
        score = others.judge(run)
        values = package_w(run), score.saved_percent, score.made_late_percent, score.speed_kept_percent
        return {
            key: value and round(value, 1 if key == "package_w" else 3)
            for key, value in zip(_COLUMNS, values, strict=True)
        }

    runs = others.tuned, others.governor, others.best_constant, truths
    return dict(zip(_WAYS, map(figures, runs), strict=True))


def hosts_table(hosts: Mapping[str, HostFigures]) -> PageTable:
    rows = []
    for host, ways in hosts.items():
        rows.append([host.capitalize(), *[""] * len(_COLUMNS)])
        for way, label in _WAYS.items():
            rows.append([f"  {label}", *(figure_text(key, ways[way][key]) for key in _COLUMNS)])
    return PageTable(
        "The host's clocks, on a stock stack with RAPL alone", MODELLED_WATTS, ["", *_COLUMNS.values()], rows
    )
