"""The command ``init``, which drafts a node's config from the base station's own."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_agent.commands.options import RootOption


def init(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="srsenb's enb.conf, or a gNB's YAML files in the order of its -c options. "
            "After --, give any settings that are on the stack's command line.",
        ),
    ],
    release: Annotated[
        str | None,
        typer.Option(metavar="YY.MM", help="The gNB's release.  [default: the newest that fits the files]"),
    ] = None,
    root: RootOption = Path("/"),
) -> None:
    """Print a node.toml for a gNB's YAML or srsenb's enb.conf.

    Run it on the base station's host. It changes nothing. The printed config starts with what is left to do:
    the settings to turn on in the stack, and what no config file tells, such as the meter.
    """
    from ranwatt_agent.linux.machine import Machine
    from ranwatt_agent.node.init import draft_config
    from ranwatt_agent.node.stack_config.gnb_releases import parse_release

    draft = draft_config(files, parse_release(release) if release else None, Machine(root))
    sys.stdout.buffer.write(draft.toml().encode())
    if not sys.stdout.isatty():  # The user would otherwise not see the steps.
        print(*draft.instructions(), sep="\n", file=sys.stderr)
