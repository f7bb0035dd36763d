"""The commands ``doctor``, which checks the host, and ``restore``, which undoes a dead agent's changes."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_agent.commands.options import RootOption, connect
from ranwatt_common.errors import RanwattError

_INDENT = " " * 26


def _report(mark: str, subject: str, detail: str, remedy: str = "") -> None:
    head = f"{mark:5} {subject:19} "
    print(textwrap.fill(detail, 110, initial_indent=head, subsequent_indent=_INDENT, break_on_hyphens=False))
    if remedy:
        print(textwrap.indent(remedy.rstrip(), _INDENT))


def doctor(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also check this node's base station and meter.")
    ] = None,
    root: RootOption = Path("/"),
) -> None:
    """Say what this host supports, and how to enable the rest.

    It changes nothing. The exit status is 1 if a dead agent left a setting in place, or a check of
    --config fails. A feature that the host lacks is not a failure.
    """
    from ranwatt_agent.node import recovery
    from ranwatt_agent.node.doctor.host import survey
    from ranwatt_agent.node.doctor.node import check_config
    from ranwatt_agent.profiler.campaign.checkup import check_host

    host = connect(context, root)
    for check in check_host(host):
        _report("ok" if check.ok else "no", check.subject, check.detail)
    for line in survey(host.machine):
        _report(*line)
    held, left = host.journal.survey()
    if held:
        _report("ok", "in use", held)
    stale = [*filter(None, [left]), *recovery.describe_stale_cells(host.journal_folder)]
    for setting in stale:
        _report("FAIL", "stale setting", setting, "Run: ranwatt-agent restore")
    if not stale:
        _report("ok", "stale settings", "none")
    findings = check_config(config) if config else []
    for finding in findings:
        _report("ok" if finding.ok else "FAIL", finding.subject, finding.detail, finding.remedy)
    if stale or not all(finding.ok for finding in findings):
        raise typer.Exit(1)


def restore(context: typer.Context, root: RootOption = Path("/")) -> None:
    """Undo the settings that a dead agent left in place.

    It undoes allocations on this host, and settings on base stations. A running agent's settings are left
    alone. The exit status is 0 if there was nothing to undo.
    """
    from ranwatt_agent.node import recovery

    host = connect(context, root)
    steps: list[Callable[[], list[str]]] = [
        lambda: [f"restored {undone}" for undone in filter(None, [host.journal.restore()])],
        lambda: recovery.restore(host.journal_folder),
    ]
    lines, failures = [], []
    for step in steps:  # Restore the cells even if the host cannot be restored, and the reverse.
        try:
            lines += step()
        except (RanwattError, OSError) as error:
            failures.append(str(error))
    if lines or not failures:
        print("\n".join(lines) or "nothing to restore")
    if failures:
        raise RanwattError("; ".join(failures))
