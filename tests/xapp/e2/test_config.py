import json
import re
from pathlib import Path

import pytest
import yaml

from ranwatt_common.addresses import is_loopback
from ranwatt_common.errors import InputError
from ranwatt_xapp.e2.osc.config import RicConfig, load_ric
from ranwatt_xapp.e2.osc.descriptor import describe

DEPLOY = Path(__file__).parents[3] / "deploy/ric"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "ric.toml").write_text(text, encoding="utf-8")
        return load_ric(tmp_path / "ric.toml")

    return load


def test_the_defaults_are_on_loopback(load):
    config = load("")
    assert all(map(is_loopback, (config.e2mgr, config.submgr, config.e2term, config.http, config.rmr)))
    assert (config.appmgr, config.rmr_routes, config.patience_s) == (None, None, 4)


def test_a_file_from_windows(load, tmp_path):
    node = load(
        '\ufeff[nodes.du]\r\ncontrol = "CCC"\r\nagent_tls = "tls"\r\nslice = { sd = 0xabc }\r\n'
    ).nodes["du"]
    assert (node.control, node.agent_tls, node.slice.sd) == ("ccc", tmp_path / "tls", 2748)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('rmr = "0.0.0.0:4560"', "set expose = true"),
        ('http = "0.0.0.0:8080"\nexpose = true', "advertise must give"),
        ('e2mgr = "http://localhost:3800"', "e2mgr: .* is not HOST:PORT"),
        ("period = 5", "period is not a setting .*period_ms"),
        ("silence_s = 1", "longer than a period"),
        ("[nodes.du]\nagnet = 1", "nodes.du.agnet is not a setting .*agent"),
        ("[nodes.du]\nlevels = [0.2, 0.5]", "must ascend to 1"),
        ("[nodes.du]\nlevels = [0.255, 1]", "whole percentages"),
        ("[nodes.du]\nlevels = [0.05, 1]\nprbs = 24", "fewer than 2 of 24 PRBs"),
        ('[nodes.du]\nslice = { sd = "000010" }', "slice.sd: .*integer"),
        ("[nodes.du]\nslice = { min_percent = 60, max_percent = 30 }", "must be below max_percent"),
        ("[nodes.du]\nslice = { min_percent = 0.3 }", "slice.min_percent: .*integer"),
        ("[nodes.du]\nslice = { max_percent = 20 }", "levels: none lies from"),
        (
            '[nodes.du]\ncontrol = "ccc"\nslice = { min_percent = 30, dedicated_percent = 10 }',
            "takes that share away",
        ),
        ('[nodes.a]\n[nodes.b]\ncell_id = "a"', "same cell_id"),
        ("e2mgr: x", "is not TOML"),
    ],
)
def test_a_mistake_is_named(load, text, problem):
    with pytest.raises(InputError, match=problem):
        load(text)


def test_the_descriptor_is_the_one_that_the_xapp_serves():
    config, shipped = (
        load_ric(DEPLOY / "config-file.json"),
        json.loads((DEPLOY / "config-file.json").read_text()),
    )
    served = describe(config, 8080, 4560)
    assert {key: shipped[key] for key in served} == served
    assert config.rmr_host == "service-ricxapp-ranwatt-rmr.ricxapp"


def test_the_overlay_listens_where_the_static_routes_lead(load):
    overlay = yaml.safe_load(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", (DEPLOY / "compose.yml").read_text()))
    text = overlay["configs"]["ranwatt-ric"]["content"]
    host = overlay["services"]["ranwatt"]["networks"]["ric_network"]["ipv4_address"]
    assert load(text).rmr == f"{host}:4560"
    assert load(text).nodes == RicConfig().nodes
    (node,) = load(re.sub("^# ", "", text, flags=re.M)).nodes.values()
    assert node.agent
