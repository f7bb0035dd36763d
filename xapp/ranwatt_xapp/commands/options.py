"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ranwatt_common.errors import InputError

State = Annotated[Path, typer.Option(metavar="DIR", help="The folder with the xApp's SQLite store.")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        envvar="RANWATT_DATABASE",
        help="Use PostgreSQL in place of --state, as postgresql://USER@HOST:5432/NAME.",
    ),
]
E2Address = Annotated[
    str | None,
    typer.Option(
        "--e2", metavar="HOST:PORT", help="Accept E2 nodes here over SCTP, such as 127.0.0.1:36421."
    ),
]
FlexRicAddress = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Reach E2 nodes through FlexRIC's RIC, such as 127.0.0.1:36422."),
]
FlexRicE2ap = Annotated[
    int | None,
    typer.Option("--flexric-e2ap", metavar="2|3", help="The E2AP version for which FlexRIC was built."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]

Policy = Annotated[
    str | None,
    typer.Option(
        metavar="save|bp|sbp",
        help="save: the least power that keeps users' speed (the default). "
        "bp: the best trade-off between traffic and power. sbp: the most traffic under a power cap.",
    ),
]
ServeShare = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="For save: the share of the traffic to serve.  [default: 0.995]"),
]
Delta = Annotated[
    float | None,
    typer.Option(
        metavar="X",
        help="For bp: the reward that one watt, or one unit of --cost-curve, costs, such as 0.25. "
        "Serving all of one link's traffic earns a reward of 0.69.",
    ),
]
CostCurve = Annotated[
    str | None,
    typer.Option(
        metavar="W:COST,...", help="For bp: what power costs, as rising points such as 10:0,14:4,16:20."
    ),
]
PowerCap = Annotated[
    float | None,
    typer.Option(
        metavar="W", help="A power cap in watts. On a cell with no cap yet, it implies --policy sbp."
    ),
]
SpeedShare = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="The share of their download speed that users keep.  [default: 0.9 under save, otherwise 0]",
    ),
]
Limits = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="KEY=VALUE", help="Set any limit, such as slot_share=0.7. Repeatable."),
]
Unset = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY",
        help="Return a setting to its default. --unset power_cap_w removes the cap. Repeatable.",
    ),
]


def goal_flags(
    policy: str | None,
    serve_share: float | None,
    delta: float | None,
    cost_curve: str | None,
    power_cap_w: float | None,
    speed_share: float | None = None,
    limits: list[str] | None = None,
    unset: list[str] | None = None,
) -> dict[str, Any]:
    """Return the values of the command line's goal options, under their keys in the TOML file."""
    try:
        pairs = [point.split(":") for point in cost_curve.split(",")] if cost_curve is not None else []
        points = [(float(watts), float(cost)) for watts, cost in pairs]
    except ValueError:
        raise InputError(
            f"--cost-curve takes points such as 10:0,14:4,16:20, and is {cost_curve!r}"
        ) from None
    from ranwatt_xapp.policy.constraints import CONSTRAINTS

    try:
        more = {key: float(value) for key, _, value in (each.partition("=") for each in limits or ())}
    except ValueError:
        more = {"": 0.0}
    if not more.keys() <= CONSTRAINTS.keys():
        raise InputError(f"--limit takes KEY=NUMBER, with a key among {', '.join(CONSTRAINTS)}")
    return {
        "policy": policy,
        "unset": [key.replace("-", "_") for key in unset] if unset else None,
        "serve_share": serve_share,
        "delta": delta,
        "cost_curve": points or None,
        "power_cap_w": power_cap_w,
        "speed_share": speed_share,
    } | more
