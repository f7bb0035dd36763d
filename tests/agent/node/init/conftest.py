import tomllib
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.node.site_config import load_cells


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Write files, run ``ranwatt-agent init`` on a host without clocks, and load what it prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "host").mkdir(exist_ok=True)

    def init(files, *words):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        arguments = ["init", "--root", "host", *(words or [next(iter(files))])]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        (path := tmp_path / "node.toml").write_text(result.stdout)
        toml, cells = tomllib.loads(result.stdout), load_cells(path)
        steps = " ".join(result.stderr.split())
        return SimpleNamespace(
            text=result.stdout, toml=toml, cells=cells, config=cells[0], steps=steps, lines=result.stderr
        )

    return init
