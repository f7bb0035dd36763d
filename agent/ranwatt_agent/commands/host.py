"""The commands about the host itself."""

import typer

from ranwatt_agent.commands import advising, host_care, profiling

app = typer.Typer()
for command in (
    profiling.profile,
    profiling.campaign,
    profiling.include_dir,
    advising.recommend,
    advising.serve,
    host_care.doctor,
    host_care.restore,
):
    app.command()(command)
