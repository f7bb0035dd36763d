"""The phrases that ``status`` and ``report`` share. This module imports nothing, to keep ``status`` quick."""


def describe_miss(key: str, link: str | None, limit: float, value: float, weakest_ue: bool) -> str:
    """Return a sentence that gives the ``value`` that a site reached and the ``limit`` that its goal set."""
    if key == "power_cap_w":
        return f"the mean power was {value:.2f} W, and the cap is {limit:g} W"
    side, goal = (link or "").upper(), f"the goal is {100 * limit:g} %"
    if key == "slot_share":
        return f"at a lowered clock, the slowest slots took {100 * value:.0f} % of their deadline, and {goal}"
    if weakest_ue:
        return f"the weakest UE kept an estimated {100 * value:.0f} % of its {side} speed, and {goal}"
    if key == "speed_share":
        return f"users kept an estimated {100 * value:.0f} % of their {side} speed, and {goal}"
    return f"the {side} served {100 * value:.1f} % of its traffic, and {goal}"


def describe_shared_meter(cell_id: str) -> str:
    """Return why a cell's saving is unknown, given the id of another cell on its meter."""
    return f"the power readings match those of cell {cell_id!r}, so the two cells share a meter"


def describe_speed(shares: dict[str, tuple[float, float | None]]) -> str:
    """Return users' speed as text, given by link the share of it that the mean and the weakest UE kept."""
    links = "; ".join(
        f"{link.upper()} {100 * mean:.0f} %"
        + ("" if weakest is None else f", weakest UE {100 * weakest:.0f} %")
        for link, (mean, weakest) in sorted(shares.items())
    )
    return links and f"{links}, of the speed without control"
