import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_wheel_holds_every_file_of_every_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = {path for path in ROOT.glob("*/ranwatt_*/**/*") if path.is_file() and path.suffix != ".pyc"}
    assert packed == {Path(*path.relative_to(ROOT).parts[1:]).as_posix() for path in files}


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
