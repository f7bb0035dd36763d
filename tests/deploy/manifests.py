"""Reads the command lines out of the files in deploy/."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from ranwatt_agent.cli import app as agent
from ranwatt_sim.cli import app as sim
from ranwatt_xapp.cli import app as xapp

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"]
APPS = {"ranwatt-agent": agent, "ranwatt-sim": sim, "ranwatt-xapp": xapp}


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"needs {program}")


def parse(words):
    """Return the parameters that the real command takes from these words. It raises if they are wrong."""
    program, name, *arguments = words
    return get_command(APPS[Path(program).name]).commands[name].make_context(name, arguments).params


def unit_values(unit, key):
    lines = (DEPLOY / "systemd" / unit).read_text().replace("\\\n", " ").splitlines()
    return [line.removeprefix(f"{key}=") for line in lines if line.startswith(f"{key}=")]


def unit_command(unit, key="ExecStart", options="", instance="workload"):
    """Return the words that systemd would run."""
    [line] = unit_values(unit, key)
    return shlex.split(line.replace("%i", instance).replace("$OPTIONS", options).replace("$$", "$"))


def relocated(words, places):
    """Swap the deployment's folders and addresses for a test's own."""
    for old, new in places.items():
        words = [word.replace(old, str(new)) for word in words]
    return words
