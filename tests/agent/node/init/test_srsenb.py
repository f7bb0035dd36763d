import pytest

from ranwatt_common.errors import InputError

ONE_CELL = "cell_list = ( { cell_id = 0x0B; pci = 07; meas_cell_list = ( { pci = 2; } ); } );\n"
SIB = "sib2 = { pusch_cnfg = { enable_64_qam = false; /* enable_64_qam = true; */ }; };"


def files(enb="n_prb = 50", rr=ONE_CELL, sib=SIB):
    return {"enb.conf": f"[enb]\n{enb}\n", "rr.conf": rr, "sib.conf": sib}


def test_the_peak_rates_are_those_of_a_real_srsenb(init, tmp_path):
    config = init(files()).config
    station = config.station
    assert (station.prbs, station.pci, station.rr_cell_id, station.nominal_gain_db) == (50, 7, 11, 0)
    # With its example files srsenb carried 36.6 Mbit/s, and 23 Mbit/s at MCS 23.
    assert config.peaks_bps == pytest.approx((36.6e6, 23e6), rel=0.01)
    assert config.table("ul_mcs").baseline == 23
    assert station.launch[:3] == (
        "srsenb",
        f"{tmp_path}/enb.conf",
        f"--enb_files.rr_config={tmp_path}/rr.conf",
    )


@pytest.mark.parametrize(
    ("changes", "mbps"),
    [  # Block sizes of TS 36.213, table 7.1.7.2.1-1, at 50 PRBs down and 45 up.
        ({"enb": "#n_prb = 50"}, (36.696 / 2, 22.92 * 20 / 45)),
        ({"enb": "n_prb = 50\ntm = 4\nnof_ports = 2"}, (2 * 36.696, 22.92)),
        ({"enb": "n_prb = 50\ntm = 2\nnof_ports = 2"}, (36.696, 22.92)),
        ({"enb": "n_prb = 50\n[scheduler]\npdsch_max_mcs = 10\npusch_max_mcs = 8"}, (7.992, 6.2)),
        ({"enb": "n_prb = 50\n[scheduler]\npdsch_mcs = 20\npdsch_max_mcs = 10"}, (19.848, 22.92)),
        ({"sib": "enable_64_qam = TRUE;"}, (36.696, 32.856)),
    ],
)
def test_the_peak_rates_follow_the_width_the_mode_and_the_mcs(init, changes, mbps):
    assert init(files(**changes)).config.peaks_bps == pytest.approx([1e6 * each for each in mbps], rel=0.001)


@pytest.mark.parametrize(
    ("prbs", "block_bits"),  # TS 36.213, table 7.1.7.2.1-1: index 26 on all PRBs, and 21 on the widest grant.
    [
        (6, (4392, 1992)),
        (15, (11064, 5992)),
        (25, (18336, 9912)),
        (75, (55056, 31704)),
        (100, (75376, 48936)),
    ],
)
def test_the_peak_rates_of_each_width_are_its_block_sizes(init, prbs, block_bits):
    peaks_bps = init(files(f"n_prb = {prbs}")).config.peaks_bps
    assert peaks_bps == pytest.approx([1000 * bits for bits in block_bits], rel=0.03)


def test_an_rr_conf_without_cells_still_gives_the_width(init):
    result = init(files(rr='mac_cnfg = {};\n@include "cells.conf"'))
    assert (result.config.station.prbs, "pci" in result.toml["station"]) == (50, False)
    assert "has no cell_list of its own" in result.steps


def test_options_overrule_the_file_and_reach_the_command_line(init):
    words = "enb.conf", "--", "--enb.n_prb", "100", "--expert.metrics_period_secs=2"
    config = init(files(rr="cell_list = ({cell_id = 1; pci = 1; tx_gain = 6.0})"), *words).config
    assert (config.station.prbs, config.station.nominal_gain_db, config.period_ms) == (100, 6, 2000)
    assert "--enb.n_prb=100" in config.station.launch


def test_a_file_that_a_container_mounts_elsewhere_is_found_beside_enb_conf(init):
    found = {**files("[enb_files]\nrr_config = /mounted/here/cells.conf", rr=""), "cells.conf": ONE_CELL}
    del found["rr.conf"]
    assert init(found).config.station.pci == 7


def test_what_a_missing_file_holds_is_asked_for_by_name(init, monkeypatch):
    monkeypatch.setattr("ranwatt_agent.node.init.srsenb.standard_places", lambda *_: [])
    result = init({"enb.conf": "[enb]\nn_prb = 50"})
    assert result.toml["station"].keys().isdisjoint({"pci", "rr_cell_id", "nominal_gain_db"})
    assert all(name in result.steps for name in ("station.rr_cell_id", "station.ul_peak_bps", "meter.kind"))


def test_several_cells_give_a_site_without_the_nr_cell(init):
    rr = "cell_list = ({cell_id = 1; pci = 1;}, {cell_id = 2; pci = 6; tx_gain = -3.0;});\n"
    result = init(files(rr=f"{rr}nr_cell_list = ({{cell_id = 3; pci = 500;}});"))
    assert [cell["station"] for cell in result.toml["cells"]] == [
        {"pci": 1, "rr_cell_id": 1, "nominal_gain_db": 0},
        {"pci": 6, "rr_cell_id": 2, "nominal_gain_db": -3},
    ]
    assert "leaves out its NR cell" in result.steps


def test_users_text_stays_text(init, tmp_path):
    name, report = 'a"\n[amplifier]\noutput_w = 1 \x1b[2J\\é.conf', "r\"; $(id) '\x7f.json"
    result = init({name: f"[enb]\n[expert]\nreport_json_filename = {report}", "rr.conf": ONE_CELL})
    assert (result.config.station.launch[1], result.toml["station"]["report"]) == (
        f"{tmp_path}/{name}",
        report,
    )
    assert result.config.amplifier is None
    assert (result.text + result.lines).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"enb": "n_prb = 52"}, "n_prb must be 6, 15, 25, 50, 75 or 100"),
        ({"enb": "n_prb = N_PRB"}, "n_prb is not a whole number, but 'N_PRB'"),
        ({"enb": "n_prb = 50\nn_prb = 25"}, "gives enb.n_prb twice"),
        ({"enb": "N_PRB = 50"}, "spells it enb.n_prb"),
        ({"rr": "cell_list = (); nr_cell_list = ({pci = 500});"}, "has no LTE cell"),
        ({"rr": "cell_list = ({cell_id = 1; pci = PCI;});"}, "needs a whole number as its pci"),
        ({"rr": "cell_list = ({cell_id = 1; pci = 1;"}, "are not closed"),
    ],
)
def test_a_config_that_gives_no_node_gets_the_cause(init, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        init(files(**changes))
