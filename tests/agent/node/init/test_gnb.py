import textwrap

import pytest
import yaml

from ranwatt_agent.node.doctor.node import check_config
from ranwatt_common.errors import InputError
from ranwatt_common.nr_setup import TddPattern
from ranwatt_sim.host.cpufreq import simulated_clocks
from tests.agent.node.rigs import PosedGnb

CELL = "cell_cfg: {dl_arfcn: 632628, band: 78, channel_bandwidth_MHz: 20, common_scs: 30, pci: 3}\n"
ZMQ = f"{CELL}ru_sdr: {{device_driver: zmq, tx_gain: 75}}\n"


def served(*slices):
    areas = f"[{{plmn_list: [{{tai_slice_support_list: [{', '.join(slices)}]}}]}}]"
    return f"cu_cp: {{amf: {{supported_tracking_areas: {areas}}}}}\n"


def asked_yaml(result):
    """Return the lines that the step on metrics gives to copy."""
    lines = result.lines.partition("Turn on the gNB's metrics")[2].splitlines()[2:]
    return textwrap.dedent("\n".join(lines[: next(n for n, line in enumerate(lines) if line[0] != " ")]))


def test_the_peak_rates_are_those_of_a_real_gnb(init):
    station = init({"gnb.yml": ZMQ}).config.station
    assert (station.prbs, station.pci, station.websocket) == (51, 3, "127.0.0.1:8001")
    # OCUDU 26.04 carried 57 and 25 Mbit/s on this carrier.
    assert (station.dl_peak_bps, station.ul_peak_bps) == pytest.approx((57e6, 25e6), rel=0.05)
    assert (station.nominal_gain_db, station.slice) == (None, None)


def test_the_settings_for_srsue_lower_the_downlink_as_on_a_real_gnb(init):
    pdcch = "{dedicated: {ss2_type: common, dci_format_0_1_and_1_1: false}, common: {coreset0_index: 12}}"
    result = init({"gnb.yml": f"ru_sdr:\ncell_cfg: {{band: 3, pdcch: {pdcch}}}"})
    # OCUDU 26.04 carried 57 and 75 Mbit/s on this carrier.
    assert result.config.peaks_bps == pytest.approx((57e6, 75e6), rel=0.05)
    assert "the 96 PRBs that CORESET 0 leaves" in result.text


def test_limits_on_the_mcs_and_the_prbs_lower_the_peak_rates(init):
    limits = "cell_cfg: {pdsch: {max_ue_mcs: 4}, pusch: {start_rb: 10, end_rb: 30}}"
    free, limited = init({"gnb.yml": ZMQ}).config, init({"gnb.yml": ZMQ + limits}).config
    assert (limited.table("dl_mcs").baseline, limited.table("ul_mcs").baseline) == (4, None)
    dl_share, ul_share = (new / old for new, old in zip(limited.peaks_bps, free.peaks_bps, strict=True))
    assert dl_share == pytest.approx(2 * 602 / (8 * 948), rel=0.03)  # MCS 4 and 27 of table 5.1.3.1-2.
    assert 20 / 51 < ul_share < 20 / 40  # The control channels take some of the 51 PRBs.


@pytest.mark.parametrize(
    ("release", "switch", "address"),
    [
        ("24.04", "enable_json_metrics", "udp"),
        ("24.10.1", "enable_json_metrics", "udp"),
        ("25.04", "enable_json", "udp"),
        ("25.10", "enable_json", "websocket"),
    ],
)
def test_it_asks_for_a_release_s_metrics_until_they_are_on(init, release, switch, address):
    first = init({"gnb.yml": ZMQ}, "gnb.yml", "--release", release)
    lines = yaml.safe_load(asked_yaml(first))
    assert (lines["metrics"][switch], "remote_control" in lines) == (True, address == "websocket")
    assert address in first.toml["station"]
    second = init({"ranwatt.yml": asked_yaml(first)}, "gnb.yml", "ranwatt.yml", "--release", release)
    assert ("metrics" in second.steps, "does not know" in second.steps) == (False, False)


def test_an_assumed_release_is_called_so(init):
    assert "fits 24.10 to 26.04, and everything here assumes 26.04" in init({"gnb.yml": ZMQ + served()}).steps
    old = init({"gnb.yml": ZMQ + served() + "metrics: {enable_json_metrics: true, addr: 10.0.0.4, port: 9}"})
    assert (old.config.station.udp, old.config.nr.downlink.mcs_table) == ("10.0.0.4:9", "qam64")
    assert ("assumes" in old.steps, "--insecure" in old.steps, old.config.meter.kind) == (False, True, "rapl")
    upgraded = init({}, "gnb.yml", "--release", "26.04")
    assert "Remove or replace metrics.enable_json_metrics, metrics.addr, metrics.port," in upgraded.steps


@pytest.mark.parametrize(
    ("text", "words", "pattern"),
    [
        ("rf_driver: {tx_gain: 70}", [], (10, 6, 3, 0)),
        (
            "rf_driver: {tx_gain: 70}\ncell_cfg: {tdd_ul_dl_cfg: {pattern1: "
            "{dl_ul_tx_period: 2.5, nof_dl_slots: 3, nof_dl_symbols: 10, nof_ul_slots: 1}}}",
            [],
            (5, 3, 1, 10),
        ),
        ("ru_sdr: {tx_gain: 70}\nmetrics: {json_metrics_filename: m.json}", [], (10, 6, 3, 8)),
        ("ru_sdr: {tx_gain: 70}", ["--release", "23.10.1"], (10, 6, 3, 8)),
    ],
)
def test_a_release_without_metrics_gets_its_carrier_and_a_step_to_upgrade(init, text, words, pattern):
    result = init({"gnb.yml": CELL + text}, "gnb.yml", *words)
    station = result.config.station
    assert (station.prbs, station.nominal_gain_db, station.nr.tdd) == (51, 70, (TddPattern(*pattern),))
    assert station.nr.downlink.mcs_table == "qam64"
    assert result.steps.startswith("1. Upgrade the gNB")
    assert "ranwatt.yml" not in result.steps  # That release would refuse the keys of the metrics.


def test_an_sdr_s_gain_the_address_and_the_period(init):
    text = f"{CELL}ru_sdr: {{tx_gain: 62.5}}\nremote_control: {{bind_addr: 0.0.0.0, port: 9000}}\n"
    text += "metrics: {periodicity: {du_report_period: 5000}}"
    result = init({"gnb.yml": text}, "gnb.yml", "--", "cell_cfg", "--nof_antennas_dl", "2")
    station = result.config.station
    assert (station.nominal_gain_db, station.tx_ports, station.websocket) == (62.5, (0, 1), "127.0.0.1:9000")
    assert result.config.period_ms == 5000
    assert ("mkfifo" in result.steps, "no password" in result.steps) == (True, True)


def test_a_slowed_dummy_radio_lengthens_the_period(init):
    result = init({"gnb.yml": f"{CELL}ru_dummy: {{time_scaling: 5}}"})
    assert (result.config.period_ms, "du_report_period" in result.steps) == (5000, False)


@pytest.mark.parametrize(
    ("slicing", "offered", "expected", "step"),
    [
        ("{sst: 1, sd: 9, sched_cfg: {min_prb_policy_ratio: 10}}", [], (1, 9, 10), "Choose meter.kind"),
        ("{sst: 1}, {sst: 2}", ["{sst: 2}"], (2, None, 0), "Choose meter.kind"),
        ("{sst: 1}, {sst: 2}", [], None, "choose station.slice"),
        ("{sst: 1}", ["{sst: 1, sd: 5}"], None, "choose station.slice"),
        ("{sst: 1, sched_cfg: {ded_prb_policy_ratio: 5}}", [], None, "No slice can be capped"),
        ("", ["{sst: 1, sd: 5}"], None, "slicing: [{sst: 1, sd: 5}]"),
    ],
)
def test_a_slice_is_capped_only_if_no_other_could_be_meant(init, slicing, offered, expected, step):
    result = init({"gnb.yml": f"{ZMQ}{served(*offered)}cell_cfg: {{plmn: 001001, slicing: [{slicing}]}}"})
    member = result.config.station.slice
    assert (member and (member.sst, member.sd, member.min_percent)) == expected
    assert step in result.steps
    assert member is None or member.plmn == "001001"


def test_the_clocks_are_knobs_only_on_a_host_that_has_them(init, tmp_path):
    assert init({"gnb.yml": ZMQ}).config.host is None
    simulated_clocks(tmp_path / "host")
    assert init({"gnb.yml": ZMQ}).config.host.slot_deadline_us == 2500
    assert init({}, "gnb.yml", "--release", "25.04").config.host is None  # It cannot time its slots.
    assert init({"gnb.yml": f"{CELL}ru_dummy: {{time_scaling: 60}}"}).config.host.slot_deadline_us is None


def test_several_cells_give_a_site_in_which_none_sleeps(init):
    cells = "[{pci: 1, slicing: [{sst: 1}]}, {pci: 2, channel_bandwidth_MHz: 10}, {pci: 2, enabled: false}]"
    first, second = site = init({"gnb.yml": f"{CELL}ru_sdr:\ncells: {cells}"}).cells
    found = [(cell.station.pci, cell.station.prbs, cell.station.tx_ports, cell.sleep) for cell in site]
    assert found == [(1, 51, (0,), None), (2, 24, (1,), None)]
    assert (first.station.slice.exclusive, second.station.slice) == (True, None)
    assert first.site_id == second.site_id is not None
    over_udp = init({}, "gnb.yml", "--release", "25.04")
    assert ([cell.station.pci for cell in over_udp.cells], "only the first" in over_udp.steps) == ([1], True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (served("{sst: 1}"), "Where the CU and the DU run apart"),
        ("", "describes no radio and no carrier"),
        (f"{ZMQ}cells: [{{}}, {{}}]", "gives 2 cells the pci 3"),
        (f"{ZMQ}remote_control: {{bind_addr: 'x\"\\n[meter]'}}", "bind_addr is not an address"),
        (f"{ZMQ}cell_cfg: {{plmn: PLMN, slicing: [{{sst: 1}}]}}", "plmn is not five or six digits"),
        (f"{CELL}ru_sdr: {{tx_gain: 500}}", "station.nominal_gain_db"),
        ("cell_cfg:\n  pci: 1\n band: 3", "is not YAML, at line 3"),
    ],
)
def test_a_config_that_gives_no_node_gets_the_cause(init, text, complaint):
    with pytest.raises(InputError, match=complaint):
        init({"gnb.yml": text})


def test_doctor_passes_the_printed_config(init, tmp_path, closing):
    port = closing(PosedGnb()).address.partition(":")[2]
    text = f"{ZMQ.replace('pci: 3', 'slicing: [{sst: 1, sd: 1}]')}remote_control: {{port: {port}}}"
    quick = f"period_ms = 50\n{init({'gnb.yml': text}).text}"
    (tmp_path / "node.toml").write_text(quick)
    findings = {each.subject: each for each in check_config(tmp_path / "node.toml")}
    assert findings["knobs"].detail == "dl_airtime, ul_airtime"
    assert findings["metrics"].ok
