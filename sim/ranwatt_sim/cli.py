"""The ``ranwatt-sim`` command."""

from ranwatt_common import cli
from ranwatt_sim.commands import emulate, host, ric, runs, site, studies

app = cli.make_app("Simulated cells and hosts, to run ranwatt without hardware. Start with demo.")
app.add_typer(runs.app)
app.add_typer(site.app)
app.add_typer(studies.app)
app.add_typer(ric.app)
app.add_typer(host.app, name="host")
app.add_typer(emulate.app, name="pose")


def main() -> None:
    cli.run(app)
