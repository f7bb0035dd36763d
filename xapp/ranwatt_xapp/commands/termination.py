"""The command that runs or stops the E2 termination."""

from typing import Annotated

import typer

from ranwatt_xapp import defaults
from ranwatt_xapp.commands import options

app = typer.Typer()


@app.command()
def termination(
    e2: options.E2Address = None,
    flexric: options.FlexRicAddress = None,
    flexric_e2ap: options.FlexRicE2ap = None,
    state: options.State = defaults.STATE,
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure", help="Accept E2 nodes beyond loopback, although E2 has no authentication."
        ),
    ] = False,
    stop: Annotated[
        bool,
        typer.Option("--stop", help="Stop the running termination, which first lifts the xApp's PRB caps."),
    ] = False,
) -> None:
    """Run or stop the process that holds the E2 nodes' connections.

    `serve --e2` and `serve --flexric` start this process by themselves, and leave it running, because a gNB
    connects only once. Run it yourself to put it under a service manager. Give it the xApp's --state.
    """
    from ranwatt_xapp.e2.termination import process

    if not stop:
        process.run(state, process.E2Peers(e2, flexric, flexric_e2ap, insecure))
    elif process.stop(state):
        print("The E2 termination has stopped.")
    else:
        print(f"No E2 termination is running for {state}.")
