"""Tables of figures, for a terminal or a page."""

from collections.abc import Mapping
from typing import Final

from ranwatt_common.page import PageTable

_LABELS: Final = {
    "periods": "Periods",
    "energy_saved_percent": "Energy saved",
    "host_saved_percent": "  in the host (fitted to measurements)",
    "amplifier_saved_percent": "  in the amplifier (modelled)",
    "speed_kept_percent": "Download speed kept",
    "slowest_speed_kept_percent": "  5th percentile",
    "upload_speed_kept_percent": "Upload speed kept",
    "delay_ms": "A small packet's delay, ms",
    "uncontrolled_delay_ms": "  without control",
    "traffic_served_percent": "Fixed-rate traffic served",
    "oracle_saving_reached_percent": "Share of the oracle's saving",
    "regret": "Regret",
    "uncontrolled_regret": "Regret without control",
    "periods_over_cap": "Periods over the cap",
    "periods_with_ue_lost": "Periods with a UE lost",
    "periods_with_change_percent": "Periods with a change, after the first 100",
}


def figure_text(key: str, value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.1f} %" if key.endswith("percent") else f"{value:,}"


def figures_table(cells: Mapping[str, Mapping[str, float | None]]) -> PageTable:
    """Return each cell's :func:`ranwatt_sim.evaluation.score.summary` as a column."""
    labels, shown = _LABELS, set(_LABELS).intersection(*cells.values())
    if "speed_kept_percent" in shown:  # Files wait, so even a very slow cell delivers nearly all their bits.
        shown.remove("traffic_served_percent")
    else:  # Fixed-rate streams have no speed, so their oracle may save more than a speed share allows.
        labels = labels | {"oracle_saving_reached_percent": "Share of the oracle's saving at any speed"}
    return PageTable(
        "Against the same cell uncontrolled",
        "Both savings are shares of the whole cell's energy. A CPU meter such as RAPL sees only the host's.",
        ["", *cells],
        [
            [label, *(figure_text(key, figures[key]) for figures in cells.values())]
            for key, label in labels.items()
            if key in shown
        ],
    )
