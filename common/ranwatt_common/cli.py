"""The options, logging and error handling that ranwatt's three command-line programs share."""

import logging
import os
import signal
import sys
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_common.errors import RanwattError
from ranwatt_common.text import printable

TlsOption = Annotated[
    Path | None,
    typer.Option("--tls", metavar="DIR", help="Use mutual TLS, with ca.crt, tls.crt and tls.key from DIR."),
]
InsecureOption = Annotated[
    bool, typer.Option("--insecure", help="Allow listening beyond loopback without TLS.")
]
ExposeMetricsOption = Annotated[
    bool, typer.Option("--expose-metrics", help="Allow serving metrics, which have no TLS, beyond loopback.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ranwatt {version('ranwatt')}")
        raise typer.Exit


def make_app(summary: str) -> typer.Typer:
    """Return a Typer application with ``--version`` and plain-text help, and no subcommands yet."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )

    @app.callback(help=summary)
    def _root(
        _version: Annotated[
            bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
        ] = False,
    ) -> None:
        pass

    return app


def _printable_lines(text: str) -> str:
    """Escape control characters, and indent later lines so that none looks like a log message of its own."""
    first, *others = map(printable, text.split("\n"))
    return "\n".join([first, *(line if line.startswith(" ") else f"  {line}" for line in others)])


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable_lines(super().format(record))


def run(app: typer.Typer) -> None:
    """Run a command, turning the failures that a user can act on into one line and exit status 1."""
    # The matrices here are small: threaded BLAS would only spin on cores that a base station needs.
    # This takes effect because the commands import NumPy only once they run.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in ("ranwatt_common", "ranwatt_xapp", "ranwatt_agent", "ranwatt_sim"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app()
    except (RanwattError, OSError) as error:
        sys.exit(_printable_lines(f"error: {error}"))


def stop_on_signals() -> threading.Event:
    """Return an event that Ctrl-C, SIGTERM or a closed terminal will set, instead of ending the process."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, lambda *_: stop.set())
    return stop
