"""Checks that the reference pages list every option, config key and metric, with its true default.

A page lists a setting as a table row whose first cell names it and whose second cell gives its default.
"""

import ast
import dataclasses
import inspect
import itertools
import re
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import BaseModel

import ranwatt_agent.cli
import ranwatt_sim.cli
import ranwatt_xapp.cli
import ranwatt_xapp.config
from ranwatt_agent.node import config as node_config
from ranwatt_agent.node import metrics as node_metrics
from ranwatt_agent.profiler.advice import exporter as workload_metrics
from ranwatt_agent.profiler.campaign.file import Campaign
from ranwatt_xapp.e2 import metrics as e2_metrics
from ranwatt_xapp.e2.osc.config import RicConfig
from ranwatt_xapp.policy import Save, Settings
from ranwatt_xapp.policy.constraints import DEFAULT_DEADLINE

REFERENCE = Path(__file__).parents[1] / "docs/reference"
NODE_COMMANDS = ("init", "launch", "node", "calibrate", "telemetry", "inspect", "doctor", "restore")
PAGE_OF_COMMAND = {
    "ranwatt-xapp": "xapp",
    **{f"ranwatt-agent {command} ": "node" for command in NODE_COMMANDS},
    "ranwatt-agent": "profiler",
    "ranwatt-sim host doctor": "node",
    "ranwatt-sim host": "profiler",
    "ranwatt-sim ric": "e2",
    "ranwatt-sim e2-node": "e2",
    "ranwatt-sim": "simulator",
}
"""The first entry with which a command starts gives the command's page."""
NUMBER = r"(?<![\w.])\d[\d,]*(?:\.\d+)?(?:e-?\d+)?"


def rows(page):
    """Yield each name in the first cell of a table row, with that row's second cell."""
    text = (REFERENCE / f"{page}.md").read_text()
    for first, second in re.findall(r"^\| (`.*?) \|(.*?)\|", text, re.MULTILINE):
        for name in re.findall(r"`\[*([\w.-]+)", first):
            yield name, second


def states(cell, default):
    """Tell whether a table cell gives a default. Any words will do for a setting that is absent or off."""
    if default is True:
        return bool(re.search(r"\b(true|on)\b", cell))
    if default is False:
        return not re.search(r"\b(true|on)\b", cell)
    if isinstance(default, int | float):
        first = re.search(NUMBER, cell)
        return bool(first) and float(first[0].replace(",", "")) == default
    if isinstance(default, list | tuple):
        return all(str(each).removesuffix(".0") in cell for each in default)
    return not isinstance(default, str | Path) or str(default) in cell


def unlisted(page, defaults):
    """Return the ``(name, default)`` pairs for which the page has no row."""
    listed = list(rows(page))
    return [
        (name, default)
        for name, default in defaults
        if not any(name == other and states(cell, default) for other, cell in listed)
    ]


def options(command, path):
    """Yield the page, name and default of each option of a command and of its subcommands."""
    page = next(page for start, page in PAGE_OF_COMMAND.items() if f"{path} ".startswith(start))
    for option in command.params:
        if option.param_type_name == "option" and not option.hidden and option.opts != ["--version"]:
            default = option.default
            if default is None and (told := re.search(rf"\[default: ({NUMBER})[];,]", option.help or "")):
                default = float(told[1].replace(",", ""))  # The command applies this default itself.
            yield from ((page, name, default) for name in (*option.opts, *option.secondary_opts))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from options(subcommand, f"{path} {name}")


def keys(hint):
    """Yield the name and default of each key of a TOML table, and of the tables within it."""
    if inspect.isclass(hint) and issubclass(hint, BaseModel):
        fields = [(name, each.default, each.annotation) for name, each in hint.model_fields.items()]
    elif dataclasses.is_dataclass(hint) and inspect.isclass(hint):
        fields = [(each.name, each.default, each.type) for each in dataclasses.fields(hint) if each.init]
    else:
        yield from itertools.chain.from_iterable(map(keys, get_args(hint)))
        return
    for name, default, inner in fields:
        yield name, default
        yield from keys(inner)


def metric_names(module):
    """Return each name in a module's source that is directly followed by a sentence, its help text."""
    names = set()
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        parts = node.args if isinstance(node, ast.Call) else getattr(node, "elts", [])
        match [getattr(part, "value", None) for part in parts[:2]]:
            case [str(name), str(text)] if name.isidentifier() and text.endswith("."):
                names.add(name)
    return names


@pytest.mark.parametrize("page", sorted(set(PAGE_OF_COMMAND.values())))
def test_a_page_lists_its_commands_options_and_no_others(page):
    apps = {"xapp": ranwatt_xapp.cli.app, "agent": ranwatt_agent.cli.app, "sim": ranwatt_sim.cli.app}
    found = [
        each for name, app in apps.items() for each in options(typer.main.get_command(app), f"ranwatt-{name}")
    ]
    assert unlisted(page, [(name, default) for where, name, default in found if where == page]) == []
    assert {name for name, _ in rows(page) if name.startswith("--")} <= {name for _, name, _ in found}


@pytest.mark.parametrize(
    ("page", "table"),
    [
        ("node", node_config.Config),
        ("xapp", ranwatt_xapp.config._ConfigFile),
        ("e2", RicConfig),
        ("profiler", Campaign),
    ],
)
def test_a_page_lists_every_key_of_its_config_file(page, table):
    # The node fills in `folder` itself, from where its file lies.
    assert unlisted(page, [(name, default) for name, default in keys(table) if name != "folder"]) == []


def test_the_defaults_of_goals_and_learning_are_true():
    cell = ranwatt_xapp.config.CellConfig()
    defaults = {
        **dataclasses.asdict(Settings()),
        **Save().limits,
        DEFAULT_DEADLINE.key: DEFAULT_DEADLINE.limit,
        "policy": cell.goal.name,
        "uncontrolled_share": cell.uncontrolled_share,
        "block_periods": cell.block_periods,
    }
    del defaults["fit_in_background"]  # Only the library has this setting.
    assert unlisted("xapp", defaults.items()) == []


@pytest.mark.parametrize(
    ("page", "prefix", "module"),
    [
        ("metrics", "ranwatt_node_", node_metrics),
        ("e2", "ranwatt_ric_", e2_metrics),
        ("profiler", "ranwatt_workload_", workload_metrics),
    ],
)
def test_a_page_lists_every_metric(page, prefix, module):
    """The xApp's own metrics are checked against a live scrape, in ``tests/xapp/test_metrics.py``."""

    def stems(names):
        return {name.removeprefix(prefix).removesuffix("_total") for name in names}

    exported = stems(metric_names(module))
    assert exported
    assert exported - stems(name for name, _ in rows(page)) == set()
    assert stems(name for name, _ in rows(page) if name.startswith(prefix)) - exported == set()
