import re

import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.site_config import load_cells
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Site

TOP = 'site_id = "lab"\nmeter = { kind = "rapl" }\n'
ENB = TOP + 'station = { kind = "srsenb", console = "enb.console", launch = ["srsenb"] }\n'
GNB = TOP + 'station = { kind = "gnb", websocket = "127.0.0.1:8001" }\n'
LONE = 'cell_id = "a"\nmeter = { kind = "gnb" }\nstation = { kind = "gnb", websocket = "127.0.0.1:8001" }\n'
ONE, TWO = "station.pci = 1\n", "station.pci = 2\nstation.rr_cell_id = 2\n"
MUTE = 'sleep = {{ by = "mute", covered_by = "{}" }}\n'.format
SLICE = 'station.slice = { plmn = "00101", sst = 1 }\n'


def cells(top, first=ONE, second=TWO):
    return f'{top}\n[[cells]]\ncell_id = "a"\n{first}\n[[cells]]\ncell_id = "b"\n{second}'


def test_cells_inherit_the_top_level_and_only_the_first_has_the_clocks(tmp_path, site_file):
    top = ENB + "amplifier = { output_w = 2, idle_w = 5 }\nhost = {}\nknobs.cpu_mhz.levels = [800]"
    first, second = load_cells(site_file(cells(top, ONE, TWO + MUTE("a") + "amplifier.output_w = 4")))
    assert first.station.console == second.station.console == tmp_path / "enb.console"
    assert [(each.amplifier.output_w, each.amplifier.idle_w) for each in (first, second)] == [(2, 5), (4, 5)]
    assert [(each.host.clocks, list(each.knobs)) for each in (first, second)] == [
        (None, ["cpu_mhz"]),
        ((), []),
    ]
    assert (first.site, second.site) == (Site("lab"), Site("lab", "a", 1000))


def test_a_released_file_is_one_cell_that_names_no_site_and_cannot_sleep(site_file):
    path = site_file(LONE)
    assert load_cells(path) == (load_config(path),)
    assert (load_config(path).site, load_config(path).sleep) == (None, None)


def test_a_cover_may_be_on_another_node(site_file):
    sleep = MUTE("c").replace("}", ", cover_on_other_node = true }")
    assert load_cells(site_file(cells(ENB, ONE, TWO + sleep)))[1].site.covered_by == "c"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            cells(ENB, ONE + MUTE("b"), TWO + MUTE("a")),
            "circle: 'a' is covered by 'b', which is covered by 'a'",
        ),
        (cells(ENB, ONE, TWO + MUTE("b")), "cell 'b': sleep.covered_by must name another cell"),
        (cells(ENB, ONE, TWO + MUTE("A")), "names 'A', but the cells are 'a', 'b'"),
        (cells(ENB, ONE, TWO + "period_ms = 20"), "period_ms is the same for all cells"),
        (cells(ENB, ONE, TWO + '[sleep]\nby = "mute"'), "write [cells.sleep]"),
        (cells(ENB, ONE, TWO + 'meter.kind = "rapl"'), "meter is the same for all cells"),
        (cells(ENB, ONE, TWO + "host.clocks = []"), "host.clocks is the same for all cells"),
        (cells(ENB, ONE, TWO + "station.pic = 1"), "cell 'b': station.pic is not a setting"),
        (cells(ENB, ONE, TWO + "knobs = 3"), "cell 'b': knobs"),
        (cells(ENB, ONE, ONE), "each needs a station.pci of its own"),
        (cells(ENB, ONE, "station.pci = 2"), "each needs a station.rr_cell_id of its own"),
        (cells(ENB, ONE, TWO + 'station.report = "other"'), "need the same station.report"),
        (cells(ENB, ONE, 'station.console = "other"'), "cannot both use /tmp/enb_report.json"),
        (cells(ENB, ONE, TWO + 'sleep.by = "stop"'), 'would stop both: use "mute"'),
        (cells(ENB).replace('"b"', '"a"'), "need different names"),
        (cells(ENB).replace('site_id = "lab"', ""), "give site_id at the top"),
        (cells(ENB).replace('"lab"', '" "'), "site_id must be 1 to 128 printable"),
        (
            cells(ENB + 'knobs.dl_airtime = { shape = "sgi", levels = [0.5] }'),
            "set dl_airtime in the same way",
        ),
        (cells(GNB, ONE + SLICE, "station.pci = 2\n" + SLICE), "that cell only"),
        (cells(GNB.replace("websocket", "udp"), ONE, "station.pci = 2"), "over UDP"),
        (cells(TOP, "", ""), "cell 'a' needs a station table"),
        (ENB + "[cells]", "begin each cell's table with [[cells]]"),
        (ENB + "[[cells]]\n" * 33, "at most 32 cells"),
        (LONE + 'sleep.by = "stop"', "needs station.launch"),
        (LONE + 'sleep.by = "mute"', "only for srsenb"),
        (LONE + 'sleep.by = "lock"', "needs plmn and nci"),
        (LONE + 'sleep = { by = "program", off = ["a"], on = ["b"] }', "needs wake_ms"),
        (LONE + MUTE("b"), "sleep.covered_by needs site_id"),
        (LONE + "host.clocks = []", "an empty host.clocks needs site_id"),
        (LONE.replace('1" }', '1", launch = ["gnb"] }'), "launch needs console"),
        (
            LONE.replace('1" }', '1", launch = ["gnb"], console = "c" }') + 'sleep.by = "stop"',
            "another meter",
        ),
        (
            LONE + 'knobs.awake = { program = ["{value}"], levels = [0], baseline = 1 }',
            "from a [sleep] table",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named(site_file, text, words):
    with pytest.raises(InputError, match=f"node.toml.*{re.escape(words)}"):
        load_cells(site_file(text))
