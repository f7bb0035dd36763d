import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
AGENT_FOLDERS = ("agent", "common", "proto")


def build(project, target, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
    subprocess.run(command, cwd=project, check=True)
    [built] = folder.iterdir()
    return built


def packed(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def sources(*folders):
    paths = (path for folder in folders for path in ROOT.glob(f"{folder}/ranwatt_*/**/*"))
    return [path for path in paths if path.is_file() and path.suffix != ".pyc"]


def in_a_wheel(paths):
    return {Path(*path.relative_to(ROOT).parts[1:]).as_posix() for path in paths}


def test_the_wheel_holds_every_file_of_every_package(tmp_path):
    assert packed(build(ROOT, "wheel", tmp_path)) == in_a_wheel(sources("*"))


def test_the_agent_s_wheel_holds_its_three_packages_from_a_checkout_and_from_a_source_archive(tmp_path):
    shutil.unpack_archive(build(ROOT / "agent", "sdist", tmp_path / "sdist"), tmp_path / "unpacked")
    for index, project in enumerate((ROOT / "agent", *(tmp_path / "unpacked").iterdir())):
        assert packed(build(project, "wheel", tmp_path / str(index))) == in_a_wheel(sources(*AGENT_FOLDERS))


def test_the_agent_alone_requires_what_it_imports_as_the_whole_does():
    whole, agent = PYPROJECT["project"], tomllib.loads((ROOT / "agent/pyproject.toml").read_text())["project"]
    assert agent["version"] == f"{whole['version']}+agent"
    assert agent["requires-python"] == whole["requires-python"]
    code = "".join(path.read_text() for path in sources(*AGENT_FOLDERS) if path.suffix == ".py")
    modules, providers = re.findall(r"^ *(?:from|import) (\w+)", code, re.MULTILINE), packages_distributions()
    imported = {canonicalize_name(name) for module in set(modules) for name in providers.get(module, ())}
    needed = [line for line in whole["dependencies"] if canonicalize_name(Requirement(line).name) in imported]
    assert agent["dependencies"] == needed


def test_the_pins_are_complete_and_within_the_packages_ranges():
    lines = (ROOT / "requirements-dev.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    project = PYPROJECT["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["postgres"]]
    # What torch needs depends on its build, which the platform chooses.
    wanted += [line for name in pins if name != "torch" for line in requires(name) or ()]
    for requirement in map(Requirement, wanted):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            name = canonicalize_name(requirement.name)
            assert name in pins and requirement.specifier.contains(pins[name]), requirement
