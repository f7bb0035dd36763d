"""The image, the compose files and the units agree with the commands, and with each other."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from ranwatt_common.undo.journal import default_folder
from ranwatt_xapp.config import load_cells
from tests.deploy.manifests import COMPOSE, DEPLOY, ROOT, needs, parse, unit_command, unit_values

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
AGENT_UNITS = ("ranwatt-node.service", "ranwatt-advisor@.service")


def test_every_container_keeps_its_state_in_the_images_volume():
    [volume] = re.findall(r"^VOLUME (.+)", DOCKERFILE, re.MULTILINE)
    [container] = json.loads((DEPLOY / "ric/config-file.json").read_text())["containers"]
    for words in (
        json.loads(DOCKERFILE.rpartition("\nCMD ")[2]),
        COMPOSE["xapp"]["command"].split(),
        yaml.safe_load((DEPLOY / "ric/compose.yml").read_text())["services"]["ranwatt"]["command"],
        container["command"] + container["args"],
    ):
        assert str(parse(words)["state"]) == volume


def test_the_build_context_holds_all_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {package.partition("/")[0] for package in packages} | {project["project"]["readme"], "LICENSE"}
    assert needed <= set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_compose_publishes_on_loopback_only():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", ())]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    assert "ports" not in COMPOSE["xapp"]  # It has no TLS, and Docker would hide which user is calling.


def test_the_xapp_on_a_ric_has_no_privileges_and_a_log_that_rotates():
    on_ric = yaml.safe_load((DEPLOY / "ric/compose.yml").read_text())["services"]["ranwatt"]
    for key in ("cap_drop", "security_opt", "logging"):
        assert on_ric[key] == COMPOSE["xapp"][key]


def test_compose_mounts_files_that_exist():
    sources = [
        volume.partition(":")[0] for service in COMPOSE.values() for volume in service.get("volumes", ())
    ]
    assert {(DEPLOY / source).exists() for source in sources if source.startswith(".")} == {True}


def test_compose_scrapes_its_xapp_and_sets_goals_for_its_own_cells():
    port = parse(COMPOSE["xapp"]["command"].split())["metrics"].rpartition(":")[2]
    assert yaml.safe_load((DEPLOY / "compose/targets.yml").read_text()) == [{"targets": [f"xapp:{port}"]}]
    simulator = parse(COMPOSE["simulator"]["command"].split())
    named = load_cells(DEPLOY / "compose/cells.toml", {}).cells
    assert set(named) < {f"{simulator['name']}-{seed}" for seed in range(simulator["cells"])}


def test_the_default_targets_are_where_the_units_serve_metrics():
    advisor = unit_command("ranwatt-advisor@.service")
    commands = [
        unit_command("ranwatt-xapp.service"),
        unit_command("ranwatt-node.service"),
        advisor[advisor.index("sh") + 1 :],
    ]
    xapp, node, optional = (parse(words)["metrics"] for words in commands)
    text = (DEPLOY / "prometheus/targets.yml").read_text()
    assert yaml.safe_load(text) == [{"targets": [xapp, node]}]
    assert f"# - {optional} " in text


@pytest.mark.parametrize("unit", AGENT_UNITS)
def test_every_stop_of_the_agent_restores_from_its_users_own_journal(unit, monkeypatch):
    words = unit_command(unit, "ExecStopPost")
    assert words[1] == "restore" and parse(words)
    [user], [state] = unit_values(unit, "User"), unit_values(unit, "StateDirectory")
    assert re.search(rf"^u {user} .* /var/lib/{state}$", (DEPLOY / "systemd/sysusers.conf").read_text(), re.M)
    monkeypatch.delenv("RANWATT_JOURNAL_DIR")
    monkeypatch.setenv("HOME", f"/var/lib/{state}")
    monkeypatch.setattr("os.geteuid", lambda: 999)
    assert unit_values(unit, "Environment") == [f"RANWATT_JOURNAL_DIR={default_folder()}"]


@pytest.mark.parametrize("option", ["--pid=1", "--no-such-option"])
def test_the_advisor_is_not_restarted_after_a_refusal(tmp_path, option):
    command = ["ranwatt-agent", "serve", tmp_path / "absent.model", option]
    status = subprocess.run(command, capture_output=True).returncode
    assert (
        str(status) in " ".join(unit_values("ranwatt-advisor@.service", "RestartPreventExitStatus")).split()
    )


def test_the_e2_termination_is_where_the_xapps_unit_looks_for_it():
    termination, xapp = (parse(unit_command(f"ranwatt-{name}.service")) for name in ("e2", "xapp"))
    assert termination["state"] == xapp["state"]
    assert unit_values("ranwatt-e2.service", "User") == unit_values("ranwatt-xapp.service", "User")


def test_the_install_steps_lower_the_level_that_refuses_the_advisor():
    page = (ROOT / "docs/guides/operations.md").read_text()
    [name] = re.findall(r"install .* (deploy/\S+) /etc/sysctl\.d/", page)
    assert "kernel.perf_event_paranoid = 2" in (ROOT / name).read_text().splitlines()


@needs("systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    for unit in DEPLOY.glob("systemd/*.service"):
        text = unit.read_text().replace("/opt/ranwatt/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    for unit, name in zip(AGENT_UNITS, ("shaping.conf", "marks.conf"), strict=True):
        (tmp_path / f"{unit}.d").mkdir()
        shutil.copy(DEPLOY / "systemd" / name, tmp_path / f"{unit}.d")
    shutil.copy(DEPLOY / "systemd/clocks.conf", tmp_path / f"{AGENT_UNITS[0]}.d")
    units = ["ranwatt-xapp.service", "ranwatt-node.service", "ranwatt-advisor@ranwatt-node.service"]
    units.append("ranwatt-e2.service")
    result = subprocess.run(
        ["systemd-analyze", "verify", *(tmp_path / unit for unit in units)], capture_output=True, text=True
    )
    assert (result.returncode, re.findall(".*ranwatt.*", result.stderr)) == (0, [])
