"""The ``ranwatt-agent`` command."""

from ranwatt_agent.commands import host, init
from ranwatt_agent.commands import node as radio
from ranwatt_agent.commands.profiler import collect, fit, predict, recommend, serve, share
from ranwatt_common.cli import make_app, run

app = make_app(
    "Connect a base station to the ranwatt xApp, or profile a program and predict its performance.\n\n"
    "For a base station, run init, doctor, calibrate and then node. For a program, run profile or"
    " campaign, then fit, then predict or recommend."
)
app.command()(init.init)
app.add_typer(radio.app)
for command in (
    *(host.doctor, host.restore),
    *(collect.profile, collect.campaign, collect.include_dir),
    *(fit.import_perf, fit.fit, fit.describe, predict.predict, predict.validate),
    *(recommend.recommend, share.share, serve.serve),
):
    app.command()(command)


def main() -> None:
    run(app)
