import inspect
import json
from pathlib import Path

import pytest

from ranwatt_common.errors import InputError
from ranwatt_xapp.commands import options
from ranwatt_xapp.config import XAppConfig, goal_values, load_cells, make_goal
from ranwatt_xapp.policy import Balance, Cap, Model, Save, Settings
from ranwatt_xapp.rpc.goal_wire import decode_goal, encode_goal

FILE = """
delta = 0.5
model = "published"

[cells.north]
power_cap_w = 12

[cells."south.1"]
cost_curve = [[10, 0], [14.5, 4]]
explore_sigmas = 1
start_from = "old.csv"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "cells.toml").write_text(text, encoding)
        return load_cells(tmp_path / "cells.toml", flags)

    return load


def test_a_cell_comes_before_flags_and_flags_before_the_top_level(load, tmp_path):
    common, cells, _ = load(FILE, delta=0.25, seed=None)
    assert (common.goal, common.settings) == (Balance(0.25), Settings(Model.PUBLISHED))
    assert cells["north"].goal == Cap(12)
    assert cells["south.1"].goal == Balance(0.25, ((10, 0), (14.5, 4)))
    assert cells["south.1"].settings == Settings(Model.PUBLISHED, explore_sigmas=1)
    assert cells["south.1"].start_from == tmp_path / "old.csv"


@pytest.mark.parametrize(
    ("top", "table", "goal"),
    [
        ("power_cap_w = 18", "serve_share = 0.9", Save(0.9, power_cap_w=18)),
        ("power_cap_w = 18", "policy = 'save'", Save(power_cap_w=18)),
        ("power_cap_w = 18\nslot_share = 0.6", "delta = 0.1", Balance(0.1, power_cap_w=18, slot_share=0.6)),
        ("speed_share = 0.9", "power_cap_w = 12", Cap(12, speed_share=0.9)),
        ("", "power_cap_w = 12", Cap(12)),
        ("power_cap_w = 18\nslot_share = 0.6", "unset = ['power_cap_w']", Save(slot_share=0.6)),
        ("speed_share = 0.5", "unset = ['speed_share']", Save()),
    ],
)
def test_a_table_changes_only_what_it_names(load, top, table, goal):
    assert load(f"{top}\n[cells.a]\n{table}")[1]["a"].goal == goal


def test_a_flag_keeps_the_cap_in_the_file(load):
    assert load("power_cap_w = 18", serve_share=0.9)[0].goal == Save(0.9, power_cap_w=18)


def test_a_table_or_a_flag_turns_newcomer_probes_off(load):
    common, cells, _ = load("[cells.cabled]\nnewcomer_probes = false")
    assert (common.settings.newcomer_probes, cells["cabled"].settings.newcomer_probes) == (True, False)
    assert not load("", newcomer_probes=False)[0].settings.newcomer_probes


def test_a_policy_may_be_in_capitals(load):
    assert load("policy = 'SBP'\npower_cap_w = 12")[0].goal == Cap(12)


def test_a_file_from_notepad_reads_the_same(load):
    assert load(FILE.replace("\n", "\r\n"), "utf-8-sig") == load(FILE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[cells.a]\npower_cap = 12", "cells.a: power_cap is not a setting"),
        ("[cells.a]\npolicy = 'sbp'", "cells.a: policy sbp needs power_cap_w"),
        ("policy = 'save'\ndelta = 1", "delta belongs to policy bp"),
        ("unset = ['cap']", "unset takes any of .*power_cap_w"),
        ("power_cap_w = 9\nunset = ['power_cap_w']", "both given and unset"),
        ("speed_share = 1.5", "speed_share must be above 0 and at most 1"),
        ("policy = 'fast'", "policy must be one of save, bp, sbp"),
        ("power_cap_w = '12 W'", "power_cap_w: Input should be a valid number"),
        ("power_cap_w = true", "power_cap_w: Input should be a valid number"),
        ("power_cap_w = nan", "power_cap_w must be above 0"),
        ("serve_share = 99", "serve_share must be above 0 and at most 1"),
        ("uncontrolled_share = 10", "uncontrolled_share must be 0, or from"),
        ("delta = 0,5", "is not TOML.*line 1"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_the_example_is_valid():
    common, cells, _ = load_cells(Path(__file__).parents[2] / "examples/cells.toml", {})
    assert (common.uncontrolled_share, cells["rooftop"].goal) == (0.1, Cap(12))


def test_retention_of_nothing_is_refused():
    with pytest.raises(InputError, match="--retention-days"):
        XAppConfig(retention_days=0)


@pytest.mark.parametrize("goal", [Save(0.9), Balance(0.0), Balance(2.0, ((1.0, 0.0), (3.0, 9.0))), Cap(12.5)])
def test_a_goal_survives_the_store_and_the_wire(goal):
    assert make_goal(json.loads(json.dumps(goal_values(goal)))) == goal
    assert make_goal(decode_goal(encode_goal(goal_values(goal)))) == goal


def test_a_cost_curve_is_read_from_its_flag():
    assert make_goal(options.goal_flags("BP", None, 1.0, "10:0, 14:4", None)) == Balance(
        1.0, ((10, 0), (14, 4))
    )
    with pytest.raises(InputError, match="--cost-curve"):
        options.goal_flags(None, None, 1.0, "10,14", None)


def test_the_help_gives_the_real_default_share():
    assert f"[default: {Save().serve_share}]" in inspect.getsource(options)
