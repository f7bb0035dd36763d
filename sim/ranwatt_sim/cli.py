"""The ``ranwatt-sim`` command."""

from ranwatt_common import cli
from ranwatt_sim.commands import cells, studies
from ranwatt_sim.host import commands as host
from ranwatt_sim.poses import commands as poses
from ranwatt_sim.ric import commands as ric

app = cli.make_app("Simulated cells and hosts, to run ranwatt without hardware. Start with demo.")
app.add_typer(cells.app)
app.add_typer(studies.app)
app.add_typer(ric.app)
app.add_typer(host.app, name="host")
app.add_typer(poses.app, name="pose")


def main() -> None:
    cli.run(app)
