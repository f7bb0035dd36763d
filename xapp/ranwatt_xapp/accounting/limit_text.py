"""A missed limit in words, for `status` and `report` alike."""


def describe_miss(key: str, link: str | None, limit: float, value: float) -> str:
    """Return what the cell did and what its goal asks, for the fields of a ``limits.LimitResult``."""
    if key == "power_cap_w":
        return f"the cell drew a mean of {value:.2f} W, and its cap is {limit:g} W"
    side, goal = (link or "").upper(), f"the goal is {100 * limit:g} %"
    if key == "speed_share":
        return f"users kept an estimated {100 * value:.0f} % of their {side} speed, and {goal}"
    return f"the {side} served {100 * value:.1f} % of its traffic, and {goal}"
