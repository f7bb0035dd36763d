"""The expected values are worked by hand from TS 38.101 and the gNB's documented defaults."""

from pathlib import Path

import pytest

from ranwatt_agent.node.stack_config.files import ConfigFile
from ranwatt_agent.node.stack_config.gnb_cells import cell_sections, cell_slices, read_cells
from ranwatt_agent.node.stack_config.gnb_releases import fitting_releases, parse_release
from ranwatt_agent.node.stack_config.gnb_yaml import gnb_settings
from ranwatt_common.errors import InputError
from ranwatt_common.nr_setup import NrLink, TddPattern

N78 = "cell_cfg: {band: 78, common_scs: 30}\n"
USUAL = TddPattern(period_slots=10, dl_slots=6, ul_slots=3, dl_symbols=8)


def settings(*texts, arguments=""):
    return gnb_settings([ConfigFile(Path("gnb.yml"), text) for text in texts], arguments.split())


def cells(*texts, arguments="", release="26.04"):
    return read_cells(settings(*texts, arguments=arguments), release)


@pytest.mark.parametrize(
    ("keys", "prbs", "tdd"),
    [
        ("", 106, False),
        ("band: 78, common_scs: 30, channel_bandwidth_MHz: 100", 273, True),
        ("band: auto, dl_arfcn: 632628, common_scs: 30kHz", 51, True),
        ("band: , dl_arfcn: 368500, channel_bandwidth_MHz: 10", 52, False),
        ("dl_arfcn: 520000, common_scs: 30, channel_bandwidth_MHz: '40'", 106, True),  # n38.
        ("dl_arfcn: 530040", 106, False),  # n7 and n41 both have this channel, and n7 comes first.
        ("dl_arfcn: 530043", 106, True),  # Only n41 has this one.
        ("band: 41, dl_arfcn: 530040", 106, True),
        ("band: 257, common_scs: 120, channel_bandwidth_MHz: 100", 66, True),
        ("band: 3, tdd_ul_dl_cfg: {nof_dl_slots: 5}", 106, False),
    ],
)
def test_the_width_and_the_duplex_mode(keys, prbs, tdd):
    [cell] = cells(f"cell_cfg: {{{keys}}}")
    assert (cell.prbs, cell.nr.tdd) == (prbs, (USUAL,) * tdd)


def test_a_pattern_takes_the_defaults_for_what_it_leaves_out():
    second = "pattern2: {dl_ul_tx_period: 4, nof_dl_slots: 4, nof_dl_symbols: 0, nof_ul_slots: 0}"
    [cell] = cells(N78, f"cell_cfg: {{tdd_ul_dl_cfg: {{dl_ul_tx_period: 6, nof_dl_slots: 2, {second}}}}}")
    assert cell.nr.tdd == (TddPattern(6, 2, 3, 8), TddPattern(4, 4, 0, 0))


def test_a_cell_s_own_pattern_starts_from_the_last_one_parsed():
    entries = (
        "{tdd_ul_dl_cfg: {nof_dl_slots: 7, nof_ul_slots: 2}}, {pci: 2}, {tdd_ul_dl_cfg: {nof_dl_symbols: 6}}"
    )
    found = [cell.nr.tdd for cell in cells(f"{N78}cells: [{entries}]")]
    assert found == [(TddPattern(10, 7, 2, 8),), (USUAL,), (TddPattern(10, 7, 2, 6),)]


@pytest.mark.parametrize(
    ("keys", "release", "downlink", "uplink"),
    [
        ("", "24.10", ("qam64", 1), ("qam64", 1)),
        ("", "25.04", ("qam256", 1), ("qam256", 1)),
        ("pdsch: {mcs_table: qam256}", "24.04", ("qam256", 1), ("qam64", 1)),
        ("pusch: {mcs_table: qam64lowse}", "26.04", ("qam256", 1), ("qam64lowse", 1)),
        ("nof_antennas_dl: 4, nof_antennas_ul: 4", "25.10", ("qam256", 4), ("qam256", 1)),
        ("nof_antennas_dl: 4, pdsch: {max_rank: 2}", "25.10", ("qam256", 2), ("qam256", 1)),
        ("nof_antennas_ul: 2, srs: {srs_period_ms: 20}", "25.10", ("qam256", 1), ("qam256", 2)),
        ("nof_antennas_ul: 2, srs: {srs_period_ms: 20}", "24.10", ("qam64", 1), ("qam64", 1)),
        ("nof_antennas_ul: 4, srs: {type_enabled: periodic}", "26.04", ("qam256", 1), ("qam256", 4)),
        (
            "nof_antennas_dl: 2, pdcch: {dedicated: {dci_format_0_1_and_1_1: false}}",
            "26.04",
            ("qam64", 1),
            ("qam64", 1),
        ),
    ],
)
def test_the_tables_and_layers(keys, release, downlink, uplink):
    [cell] = cells(f"cell_cfg: {{{keys}}}", release=release)
    assert (cell.nr.downlink, cell.nr.uplink) == (NrLink(*downlink), NrLink(*uplink))


def test_cells_overrule_cell_cfg_key_by_key_and_take_the_radio_s_ports_in_turn():
    text = """
        cell_cfg: {band: 78, common_scs: 30, nof_antennas_dl: 2, pdsch: {mcs_table: qam64, max_ue_mcs: 20}}
        cells:
          - {pci: 5, pdsch: &slow {max_ue_mcs: 9}}
          - {pci: 0x10, channel_bandwidth_MHz: 10, nof_antennas_dl: 1}
          - {pci: 010, pdsch: *slow, <<: {channel_bandwidth_MHz: 40}}  # The gNB ignores a merge key.
    """
    found = [(c.pci, c.prbs, c.nr.downlink.mcs_table, c.top_mcs["dl"], [*c.tx_ports]) for c in cells(text)]
    assert found == [(5, 51, "qam64", 9, [0, 1]), (16, 24, "qam64", 20, [2]), (8, 51, "qam64", 9, [3, 4])]


def test_the_command_line_wins_then_the_last_file_then_the_first_of_a_file_s_duplicates():
    first = "cell_cfg: {pci: 1, pci: 2, channel_bandwidth_MHz: 5}\ncell_cfg: {pci: 3, nof_antennas_dl: 2}"
    later = "cell_cfg: {channel_bandwidth_MHz: 10, pdsch: {max_ue_mcs: 5}, pusch: {max_ue_mcs: 6}}"
    [cell] = cells(
        first, later, arguments="-c a.yml b.yml cell_cfg pusch --max_ue_mcs 7 log --all_level info"
    )
    assert (cell.pci, cell.prbs, cell.nr.downlink.layers, cell.top_mcs) == (1, 52, 2, {"dl": 5, "ul": 7})


def test_a_cell_s_slice_starts_from_the_common_slice_in_its_place():
    common = "cell_cfg: {slicing: [{sst: 1, sched_cfg: {max_prb_policy_ratio: 60}}, {sst: 2, sd: 0xffffff}]}"
    found = settings(common, "cells: [{slicing: [{sd: 7}]}, {pci: 2}]")
    own, inherited = (cell_slices(found, cell) for cell in cell_sections(found))
    assert own == {(1, 7): (0, 60, 0)}
    assert inherited == {(1, None): (0, 60, 0), (2, None): (0, 100, 0)}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("cell_cfg: {channel_bandwidth_MHz: 100}", "no channel_bandwidth_MHz of 100 at a common_scs of 15"),
        ("cell_cfg: {channel_bandwidth_MHz: '${BW}'}", r"is not a whole number, but '\$\{BW\}'"),
        ("cell_cfg: {channel_bandwidth_mhz: 10}", "spells it channel_bandwidth_MHz"),
        ("cell_cfg: {pdsch: {mcs_table: qam1024}}", "pdsch.mcs_table is not qam64 or qam256"),
        (f"{N78}cell_cfg: {{tdd_ul_dl_cfg: {{nof_dl_slots: 8}}}}", "TDD pattern or layers are unusable"),
        ("cells: {pci: 1}", "cells must be a list"),
        (f"cells: [{'{pci: 1}, ' * 65}]", "cells has over 64 entries"),
        ("cell_cfg: {nof_antennas_dl: 999999999}", "is over 8"),
    ],
)
def test_an_unusable_setting_is_named(text, complaint):
    with pytest.raises(InputError, match=complaint):
        cells(text)


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("amf: {addr: 10.0.0.1}", "23.03", "24.04"),
        ("cu_cp: {amf: {addr: 10.0.0.1}}", "24.10", "26.04"),
        ("cu_cp: {amf: {addr: 10.0.0.1}}\nmetrics: {enable_json_metrics: true}", "24.10", "24.10"),
        ("metrics: {enable_json: true, port: 55555}", "25.04", "25.04"),
        ("remote_control: {enabled: true}\nexpert_execution: {threads: {main_pool: }}", "25.10", "26.04"),
        ("amf: {addr: 10.0.0.1}\nmetrics: {enable_json: true}", "25.04", "26.04"),  # The metrics decide.
    ],
)
def test_the_keys_tell_the_releases(text, first, last):
    releases = fitting_releases(settings(text))
    assert (releases[0], releases[-1]) == (first, last)


def test_a_version_counts_as_the_release_before_it():
    assert [*map(parse_release, ("24.10.1", "23.5", "25.07", "27.04"))] == [
        "24.10",
        "23.05",
        "25.04",
        "26.04",
    ]
    with pytest.raises(InputError, match="is not a release"):
        parse_release("latest")
