"""The ``ranwatt-agent`` command."""

from ranwatt_agent.commands import bridge, host
from ranwatt_agent.commands import node as radio
from ranwatt_common.cli import make_app, run

app = make_app(
    "Attach a base station to the xApp, and profile and predict workloads on its host.\n\n"
    "For a base station: doctor, calibrate, then node. For a workload: profile or campaign, fit, then predict"
    " or recommend."
)
for group in (radio, host, bridge):
    app.add_typer(group.app)


def main() -> None:
    run(app)
