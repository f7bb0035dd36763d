"""The ``ranwatt-xapp`` command."""

from ranwatt_common.cli import make_app, run
from ranwatt_xapp.commands import history, operate, serve, termination

app = make_app(
    "Learn which radio settings serve each cell's traffic for the fewest watts.\n\n"
    "Start with serve. Then attach a base station with `ranwatt-agent node`, or simulated cells with"
    " `ranwatt-sim run`."
)
for group in (serve, operate, history, termination):
    app.add_typer(group.app)


def main() -> None:
    run(app)
