"""Other people's policies: the example's real wheel, and packages that are broken."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_sim.cli import app as sim
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, XAppConfig, load_cells
from ranwatt_xapp.policy import Balance, Mode, Settings, make_policy
from tests.xapp import toys
from tests.xapp.servers import Served

EXAMPLE = Path(__file__).parents[2] / "examples/compass-policy"
FAULTY = """
from dataclasses import replace
from compass_policy import CompassSearch

class Raises(CompassSearch):
    def observe(self, report):
        return 1 / 0

class BareEstimate(CompassSearch):
    def decide(self):
        return replace(super().decide(), power_w=13.0)

class UnknownField(CompassSearch):
    def observe(self, report):
        return ("watts",)

def no_policy(setup, goal, settings):
    return object()
"""
ENTRIES = """[ranwatt.policies]
absent = no_such_module:Policy
raises = faulty:Raises
bare-estimate = faulty:BareEstimate
unknown-field = faulty:UnknownField
no-policy = faulty:no_policy
published = no_such_module:Policy
"""
OTHERS = ("best-constant", "load-following", "exp3", "published", "structured", "informed", "oracle")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", site], cwd=EXAMPLE, check=True
    )
    with zipfile.ZipFile(*site.glob("*.whl")) as wheel:
        wheel.extractall(site)
    (site / "faulty.py").write_text(FAULTY)
    (info := site / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRIES)
    return site


@pytest.fixture(autouse=True)
def installed(site, monkeypatch, caplog):
    caplog.set_level("WARNING", "ranwatt_xapp")  # So that it is put back after `compare`.
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def compare(model):
    words = (
        f"compare --json --no-experiments --scenario own-knob --seeds 1 --periods 60 --model {model}".split()
    )
    result = CliRunner().invoke(sim, words + [f"--without={who}" for who in OTHERS], catch_exceptions=False)
    return json.loads(result.stdout)


def test_it_meets_the_contract_without_pytest():
    program = "import sys, unittest; sys.modules['pytest'] = None; unittest.main('test_compass')"
    result = subprocess.run(
        [sys.executable, "-B", "-c", program], cwd=EXAMPLE, capture_output=True, text=True
    )
    assert result.returncode == 0 and "Ran 7 tests" in result.stderr, result.stderr


def test_serve_runs_it(tmp_path):
    with Served("--state", tmp_path, "--model", "compass", "--delta", 0.1) as server:
        node = toys.Stream(server.wait().address)
        actions = [node.send(toys.setup()).action]
        for sequence in range(1, 5):
            actions.append(node.send(toys.report(sequence, actions[-1])).action)
        node.close()
    assert [action.tx_power_db for action in actions[:4]] == [0, 0, -6, -6]


def test_compare_runs_it_under_the_goals_that_it_has():
    figures = compare("compass")
    regret = figures["bp"]["regret"]["own-knob"]
    assert 0 < regret["compass"]["mean"] < regret["no-control"]["mean"]
    assert list(figures["sbp"]["over_cap_percent"]["own-knob"]) == ["no-control"]


def test_a_file_names_it(tmp_path):
    (path := tmp_path / "cells.toml").write_text('model = "compass"\ndelta = 0.1')
    assert load_cells(path, {})[0].settings.model == "compass"
    path.write_text('cells.a.model = "compas"')
    with pytest.raises(InputError, match=r"cells\.a: there is no model 'compas'; choose from .*compass"):
        load_cells(path, {})


@pytest.mark.parametrize(
    ("model", "message"),
    [("absent", "cannot start: ModuleNotFoundError"), ("no-policy", "lacks goal, observe, recall, decide")],
)
def test_one_that_cannot_start_is_named(tmp_path, model, message):
    cell = CellConfig(Balance(0.1), Settings(model))
    with pytest.raises(InputError, match=message):
        XApp(XAppConfig(tmp_path, listen="127.0.0.1:0", metrics=None, defaults=cell))
    with pytest.raises(InputError, match=message):
        compare(model)


def test_compare_says_where_one_failed():
    with pytest.raises(
        RanwattError, match=r"'raises' failed on own-knob under bp: ZeroDiv.*faulty\.py, line 7"
    ):
        compare("raises")


@pytest.mark.parametrize("model", ["raises", "bare-estimate", "unknown-field"])
def test_one_that_fails_later_leaves_its_cell_at_the_baseline_and_the_store_working(tmp_path, model):
    cell = CellConfig(Balance(0.1), Settings(model))
    with XApp(XAppConfig(tmp_path, listen="127.0.0.1:0", metrics=None, defaults=cell)) as xapp:
        attached = xapp.fleet.attach(toys.setup())
        assert {attached.answer(toys.report(n)).action for n in (1, 2, 3)} == {toys.SPACE.highest}
        assert [row["mode"] for row in toys.stored(xapp.fleet)] == [Mode.FALLBACK] * 3


def test_no_package_displaces_a_built_in_model_and_the_published_one_can_be_served(tmp_path):
    cell = CellConfig(Balance(0.1), Settings("published"))
    XApp(XAppConfig(tmp_path, listen="127.0.0.1:0", metrics=None, defaults=cell)).close()
    assert type(make_policy(toys.setup(), cell.goal, cell.settings)).__name__ == "PublishedPolicy"
