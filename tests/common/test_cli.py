import subprocess
import sys

PROGRAM = r"""
import logging, typer
from ranwatt_common import cli, errors

app = typer.Typer()

@app.command()
def fail():
    logging.warning("cell %s", "\x1b[2Ja\nforged")
    raise errors.InputError("no \x1b]0;b\x07")

cli.run(app)
"""


def test_a_terminal_obeys_nothing_in_a_log_or_an_error():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stderr.endswith("cell \\x1b[2Ja\n  forged\nerror: no \\x1b]0;b\\x07\n")
    assert result.returncode == 1
