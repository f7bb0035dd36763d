import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import RanwattError
from ranwatt_sim.commands.host import app


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('cpus = "2", mba_mibps = 100', "percent"),
        ('cpus = "2", cache_ways = 50', "ways"),
        ('cpus = "99"', "99"),
    ],
)
def test_truth_refuses_what_the_campaign_refuses(tmp_path, monkeypatch, settings, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.toml").write_text(f'command = "controller"\nruns = 1\nallocations.a = {{ {settings} }}\n')
    for command in ("campaign c.toml --out p.csv", "truth c.toml --deadline 0.2"):
        with pytest.raises(RanwattError, match=cause):
            CliRunner().invoke(app, command, catch_exceptions=False)
