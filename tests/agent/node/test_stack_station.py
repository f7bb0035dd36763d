"""Stations opened from a config file, in this process."""

import contextlib
import json
import socket
import threading
from dataclasses import replace

import pytest

from ranwatt_agent.node import periods
from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.equipment import open_equipment
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.knobs import adjustable
from ranwatt_common import wire
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.guard import Trouble
from ranwatt_sim.emulators.gnb import SliceRatios
from tests.agent.node.rigs import (
    BASELINE,
    DATA,
    PERIOD_S,
    PosedGnb,
    PosedSrsenb,
    PosedUdpGnb,
    write_config,
)
from tests.ports import free_port
from tests.waiting import eventually

GNB_METER = '[meter]\nkind = "gnb"'
CPU_METER = '[meter]\nkind = "cpu_time"\nidle_w = 1\ncore_w = 1\n[amplifier]\noutput_w = 1'
CAPS = "\n".join(
    f'[knobs.{knob}]\nconsole = "sched_cap {knob} {{value}}"\nlevels = [{level}]'
    for knob, level in (("dl_mcs", 8), ("dl_airtime", 0.5), ("ul_mcs", 4), ("ul_airtime", 0.3))
)


@pytest.fixture
def opened(tmp_path, journal):
    with contextlib.ExitStack() as stack:

        def open_(*tables, cell_id="lab"):
            config = load_config(write_config(tmp_path, *tables, cell_id=cell_id))
            return stack.enter_context(open_equipment(config, journal, threading.Event(), control=True))

        yield open_


@pytest.fixture
def enb(tmp_path, closing):
    return closing(PosedSrsenb(tmp_path, sched_caps=True, dl_mbps=40, ul_mbps=30))


@pytest.fixture
def gnb(closing):
    return closing(PosedGnb())


def until(source, condition):
    return eventually(lambda: (report := source.measure()) and condition(report) and report)


def test_all_five_knobs_take_effect_through_console_lines(enb, opened):
    equipment = opened(enb.TABLE, CAPS, CPU_METER)
    equipment.await_station()
    lowest = replace(equipment.station.setup().actions.lowest, tx_power_db=-4.0)
    equipment.station.apply(lowest)
    report = until(
        equipment.station, lambda report: report.applied == lowest and report.downlink.mcs_used <= 8
    )
    assert enb.stage.action == lowest
    assert report.downlink.throughput_bps == pytest.approx(0.5 * 6.968e6, rel=0.1)
    assert report.uplink.throughput_bps == pytest.approx(0.3 * 3.24e6, rel=0.1)


def test_knobs_that_a_stock_srsenb_refuses_are_not_declared(tmp_path, closing, request, monkeypatch):
    monkeypatch.setattr("ranwatt_agent.node.stations.console._ANSWER_TIMEOUT_S", 60)
    enb = closing(PosedSrsenb(tmp_path))
    equipment = request.getfixturevalue("opened")(enb.TABLE, CAPS, CPU_METER)
    equipment.await_station()
    assert [len(levels) for levels in equipment.station.setup().actions.levels()] == [20, 1, 1, 1, 1]


def test_the_gain_is_relative_to_the_cell_s_own(enb, opened):
    equipment = opened(enb.TABLE, "nominal_gain_db = -3", CPU_METER)
    equipment.station.apply(replace(BASELINE, tx_power_db=-2.0))
    eventually(lambda: enb.stage.action.tx_power_db == -5)


def test_a_lost_cqi_restores_the_baseline_at_once(enb, opened):
    equipment = opened(enb.TABLE, "[knobs.tx_power_db]\nlevels = [-40]", CPU_METER)
    cell = GuardedCell(
        equipment.station, equipment.meter, amplifier=load_config(enb.fifo.with_name("lab.toml")).amplifier
    )
    until(cell, lambda report: report.downlink.cqi_worst)
    cell.guard.set(replace(BASELINE, tx_power_db=-40.0))
    assert until(cell, lambda report: report.downlink.cqi_worst is None).ue_count == 3
    assert cell.guard.troubles == {Trouble.CQI_LOST: 1}
    eventually(lambda: enb.stage.action == BASELINE)
    until(cell, lambda report: report.downlink.cqi_worst)


def test_a_program_gets_its_arguments_without_a_shell(tmp_path, enb, opened):
    knob = '[knobs.dl_airtime]\nprogram = ["touch", "{percent} {x};$HOME"]\nlevels = [0.25]'
    opened(enb.TABLE, knob, CPU_METER).station.apply(replace(BASELINE, dl_airtime=0.25))
    assert (tmp_path / "25 {x};$HOME").exists()


def test_a_program_that_fails_leaves_the_action_unknown(enb, opened):
    knob = '[knobs.dl_mcs]\nprogram = ["test", "{value}", "=", "28"]\nlevels = [8]'
    station = opened(enb.TABLE, knob, CPU_METER).station
    with pytest.raises(RanwattError, match="dl_mcs: test ended with status 1"):
        station.apply(replace(BASELINE, dl_mcs=8))
    assert until(station, bool).applied is None


def test_a_bucket_that_went_with_the_core_is_not_credited_and_is_set_again(enb, opened, monkeypatch):
    qdisc = {"dev": "sgi", "root": True, "handle": "0:"}

    def tc(arguments, _):
        if "replace" in arguments:
            qdisc["handle"] = "7277:"
        return json.dumps([qdisc])

    monkeypatch.setattr("ranwatt_agent.node.actuators.shaper.run_program", tc)
    station = opened(enb.TABLE, '[knobs.dl_airtime]\nshape = "sgi"\nlevels = [0.5]', CPU_METER).station
    station.apply(half := replace(BASELINE, dl_airtime=0.5))
    until(station, lambda report: report.applied == half)
    qdisc["handle"] = "0:"
    assert until(station, bool).applied is None
    station.apply(half)
    assert qdisc["handle"] == "7277:"


def test_the_csv_is_refused_as_a_report_file(tmp_path, opened):
    (tmp_path / "report.json").write_bytes((DATA / "srsenb-metrics.csv").read_bytes())
    with pytest.raises(InputError, match="report_json_enable"):
        opened(PosedSrsenb.TABLE, CPU_METER)


def test_one_meter_serves_one_cell(gnb, opened):
    opened(gnb.table(), GNB_METER)
    with pytest.raises(RanwattError, match="one meter serves one node"):
        opened(gnb.table(), GNB_METER, cell_id="second")


def test_a_subscription_that_falls_silent_is_made_again(gnb, opened, monkeypatch):
    monkeypatch.setattr(periods, "_GRACE_S", 0.1)
    station = opened(gnb.table(), GNB_METER).station
    until(station, bool)
    gnb.pose.subscribers.clear()
    eventually(lambda: station.measure() is None)
    assert until(station, bool).ue_count == 3


def test_a_gnb_without_json_metrics_names_the_key(gnb, opened, monkeypatch):
    monkeypatch.setattr(periods, "_GRACE_S", 0.1)
    gnb.pose._answer = lambda *_: {"cmd": "metrics_subscribe", "error": "Unknown command type"}
    station = opened(gnb.table(), GNB_METER).station
    assert station.measure() is None
    assert "set metrics.enable_json to true" in station.complaint


def test_udp_with_many_ues_with_none_and_with_short_periods(opened, closing):
    port, gnb = free_port(), closing(socket.socket(type=socket.SOCK_DGRAM))
    station = opened(f'[station]\nkind = "gnb"\nudp = "127.0.0.1:{port}"', GNB_METER).station
    assert station.setup().actions.size == 1

    def send(at_s, count, cqi=10):
        ue = {"pci": 1, "cqi": cqi, "dl_brate": 1000.0, "ul_brate": 0.0, "dl_bs": 0, "bsr": 0}
        ues = [{"ue_container": ue | {"rnti": rnti}} for rnti in range(count)]
        message = json.dumps({"timestamp": at_s, "ue_list": ues}, indent=2)
        return gnb.sendto(message.encode(), ("127.0.0.1", port))

    assert send(1.0, 300) > 50_000
    assert station.measure().downlink.throughput_bps == 300_000
    send(1.05, 0)
    assert station.measure().ue_count == 0
    send(1.075, 1, cqi=8), send(1.1, 1, cqi=12)
    report = station.measure()
    assert (report.duration_ms, report.downlink.cqi_mean, report.downlink.cqi_variance) == (50, 10, 4)


def test_the_meter_s_kind_is_declared(gnb, opened):
    assert opened(gnb.table(), GNB_METER).station.setup().meter == "gnb"


def test_a_slice_s_own_shares_are_kept_and_restored(tmp_path, journal, closing):
    gnb = closing(PosedGnb(shares=SliceRatios(35, 60)))
    config = load_config(
        write_config(tmp_path, gnb.table(more=", min_percent = 35, max_percent = 60"), GNB_METER)
    )
    with open_equipment(config, journal, threading.Event(), control=True) as equipment:
        setup = equipment.station.setup()
        assert (setup.actions.dl_airtime, setup.baseline.ul_airtime) == ((0.35, 0.4, 0.5, 0.6), 0.6)
        equipment.station.apply(replace(BASELINE, dl_airtime=0.4, ul_airtime=0.4))
        assert gnb.pose.shares == (35, 40, 0)
    assert gnb.pose.shares == (35, 60, 0)


@pytest.mark.parametrize(("more", "knobs"), [("", []), (", exclusive = true", ["dl_airtime", "ul_airtime"])])
def test_with_two_cells_the_cap_is_only_for_a_slice_that_is_ours_alone(closing, opened, more, knobs):
    gnb = closing(PosedGnb(neighbour=True))
    equipment = opened(gnb.table(more=more), "pci = 1", GNB_METER)
    equipment.await_station()
    actions = equipment.station.setup().actions
    equipment.station.apply(actions.lowest)
    assert (adjustable(actions), gnb.stage.action) == (knobs, actions.lowest)


def test_an_idle_neighbour_s_udp_messages_are_not_our_periods(closing, opened):
    station = opened(closing(PosedUdpGnb(neighbour=True)).table, "pci = 1", GNB_METER).station
    until(station, lambda report: report.ue_count and report.duration_ms)
    reports = [until(station, bool) for _ in range(8)]
    assert {report.ue_count for report in reports} == {3}
    assert all(5e6 < report.downlink.throughput_bps < 7e6 for report in reports)


def test_the_gnb_s_power_says_when_it_reaches_into_the_period_before(closing, opened):
    equipment = opened(closing(PosedGnb(power_period_s=4 * PERIOD_S)).table(), GNB_METER)
    report = until(
        GuardedCell(equipment.station, equipment.meter), lambda report: report.power_w and report.sequence > 9
    )
    assert report.power_span_ms > 3000 * PERIOD_S


@pytest.mark.parametrize("stack", ["srsenb", "gnb"])
def test_a_ue_that_goes_idle_is_neither_lost_nor_silent(tmp_path, closing, request, stack):
    if stack == "srsenb":
        table = closing(PosedSrsenb(tmp_path, idle_every_s=12 * PERIOD_S)).TABLE
    else:
        table = closing(PosedGnb(idle_every_s=12 * PERIOD_S)).table() + "dl_peak_bps = 36.7e6"
    station, reports = request.getfixturevalue("opened")(table, CPU_METER).station, []
    until(station, lambda report: report.ue_count == 3 and report.duration_ms)
    until(station, lambda report: reports.append(report) or report.ue_count == 2)
    assert {(report.ues_lost, report.downlink.cqi_worst is None) for report in reports} == {(0, False)}


def test_ues_whose_links_fail_are_lost(tmp_path, closing, request, monkeypatch):
    monkeypatch.setattr("ranwatt_sim.station.streams.LISTED_WITHOUT_SIGNAL_S", 3 * PERIOD_S)
    enb = closing(PosedSrsenb(tmp_path))
    station = request.getfixturevalue("opened")(enb.TABLE, CPU_METER).station
    until(station, lambda report: report.ue_count == 3)
    enb.stage.set(tx_power_db=-60.0)
    assert until(station, lambda report: report.ue_count == 0).ues_lost == 3


def test_a_report_in_an_old_layout_is_named_as_the_cause_of_the_silence(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(periods, "_GRACE_S", 0.1)
    station = opened(PosedSrsenb.TABLE, CPU_METER).station
    (tmp_path / "report.json").write_bytes((DATA / "srsenb-21.04.json").read_bytes())
    assert station.measure() is None
    assert "from release 21.10" in station.complaint


def test_an_mcs_in_initial_safe_can_be_sent(enb, opened):
    setup = opened("initial_safe = [{ dl_mcs = 8 }]", enb.TABLE, CAPS, CPU_METER).station.setup()
    assert wire.encode_setup(setup).initial_safe[0].dl_mcs == 8
