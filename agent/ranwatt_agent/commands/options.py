"""The options and the host connection that the host's and the profiler's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ranwatt_agent.profiler.campaign.host import ProfilingHost

RootOption = Annotated[
    Path,
    typer.Option(
        "--root",
        metavar="DIR",
        envvar="RANWATT_HOST_ROOT",
        exists=True,
        file_okay=False,
        help="Where the host's sys/ and proc/ are, if a container mounts them elsewhere.",
    ),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the writes that an allocation would make, and do nothing.")
]


def connect(context: typer.Context, root: Path) -> "ProfilingHost":
    """Return the host to work on: the real one, or the simulated one under `ranwatt-sim host`."""
    from ranwatt_agent.linux.machine import Machine
    from ranwatt_agent.profiler.campaign.host import ProfilingHost
    from ranwatt_common.undo.journal import default_folder

    host: ProfilingHost = context.obj() if context.obj else ProfilingHost(Machine(root), default_folder())
    return host
