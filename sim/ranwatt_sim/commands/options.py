"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Final

import typer

from ranwatt_common.errors import InputError

MAX_PERIODS: Final = 100_000

Seed = Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="Seeds the load, channel and noise.")]
Json = Annotated[bool, typer.Option("--json", help="Print only a summary, as one JSON object.")]
Trace = Annotated[
    Path | None,
    typer.Option(
        metavar="CSV",
        help="Replay this table of measured power and throughput, in the layout of Ayala-Romero et al.",
    ),
]
Contexts = Annotated[
    Path | None,
    typer.Option(
        metavar="CSV",
        help="Take load and channel from srsLTE's per-UE metrics, or from `ranwatt-xapp export`.",
    ),
]
ContextCell = Annotated[
    str | None, typer.Option(metavar="ID", help="The cell to replay, if --contexts has several.")
]
Delta = Annotated[float | None, typer.Option(metavar="X", help="For bp: the reward that one watt costs.")]
PowerCap = Annotated[float | None, typer.Option(metavar="W", help="For sbp: the power cap in watts.")]
SpeedShare = Annotated[
    float | None,
    typer.Option(
        metavar="S",
        help="The share of their uncontrolled speed that users must keep; 0 sets no limit.  "
        "[default: 0.9 under save]",
    ),
]


def report_path(
    given: Path | None, default: str, as_json: bool, sources: Iterable[Path | None] = ()
) -> Path | None:
    """Return the HTML report's path, or ``None`` for no report. An unusable path is refused before the run.

    :param sources: the files that the run reads.
    """
    path = given or (None if as_json else Path(default))
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"--report must name a file in a folder that exists, and is {path}")
    if path and path.exists() and any(path.samefile(source) for source in sources if source):
        raise InputError(f"--report would overwrite the measurements in {path}")
    return path
