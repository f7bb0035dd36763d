import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[4]


def test_the_termination_over_real_sctp():
    command = [ROOT / "scripts/with-sctp", sys.executable, "-m", "tests.xapp.e2.termination.over_sctp"]
    run = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if run.returncode == 77:
        pytest.skip(run.stdout.strip())
    assert run.returncode == 0, run.stdout
    assert "until the node aborts" in run.stdout
