import contextlib
import math
import os

import grpc
import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.knobs import Knobs, adjustable
from ranwatt_agent.node.telemetry.clock_lease import ClockLease
from ranwatt_agent.node.telemetry.server import TelemetryServer, check_order_exposure
from ranwatt_common import callers, transport
from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_proto import telemetry_pb2, telemetry_pb2_grpc
from ranwatt_sim.host.cpufreq import simulated_clocks
from tests.agent.linux.clocks.trees import settings
from tests.agent.node.rigs import Agent, write_config
from tests.agent.node.test_host_clocks import CAP, HOST, METER, TimedGnb
from tests.common.certificates import Authority
from tests.waiting import eventually

SETUP = Setup("du", ActionSpace((0.0,), (28,), (1.0,), (28,), (1.0,), more={"cpu_mhz": (800, 3000)}), 1000)


class Host:
    now_s, mhz, broken = 0.0, 3000, False

    def __init__(self):
        self.lease = ClockLease(SETUP, self.apply, lambda: self.now_s)

    def apply(self, action):
        if self.broken:
            raise OSError("read-only")
        self.mhz = action["cpu_mhz"]

    def mhz_at(self, now_s):
        self.now_s = now_s
        self.lease.expire()
        return self.mhz


def connect(closing, address, tls=None):
    return telemetry_pb2_grpc.TelemetryStub(closing(transport.open_channel(address, tls)))


def order(stub, levels_mhz, valid_for_ms=600_000):
    try:
        stub.SetClocks(telemetry_pb2.ClockOrder(levels_mhz=levels_mhz, valid_for_ms=valid_for_ms), timeout=60)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_an_order_lasts_from_its_latest_renewal_and_a_failed_restore_is_tried_again():
    host = Host()
    host.lease.order({"cpu_mhz": 800}, 4000)
    assert host.mhz_at(3.9) == 800
    host.lease.order({"cpu_mhz": 800}, 4000)
    assert host.mhz_at(7.8) == 800
    host.broken = True
    assert host.mhz_at(8.0) == 800
    host.broken = False
    assert host.mhz_at(9.0) == 3000


def test_no_order_lands_once_the_service_has_closed():
    host = Host()
    TelemetryServer(SETUP, "127.0.0.1:0", lease=host.lease).close()
    with pytest.raises(RanwattError, match="stopping"):
        host.lease.order({"cpu_mhz": 800}, 4000)


def test_an_unusable_order_changes_nothing(closing):
    host = Host()
    stub = connect(closing, closing(TelemetryServer(SETUP, "127.0.0.1:0", lease=host.lease)).address)
    for levels in ({}, {"cpu_mhz": 900}, {"cpu_mhz": math.nan}, {"cpu_mhz": 800, "dl_airtime": 0.5}):
        assert order(stub, levels) == "INVALID_ARGUMENT"
    assert (order(stub, {"cpu_mhz": 800}, 0), host.mhz) == ("INVALID_ARGUMENT", 3000)


def test_an_agent_that_was_not_told_to_offers_no_clock_and_refuses_orders(closing):
    server = closing(TelemetryServer(SETUP, "127.0.0.1:0"))
    server.publish(Report(1))
    stub = connect(closing, server.address)
    assert not stub.Latest(telemetry_pb2.TelemetryRequest()).clocks
    assert order(stub, {"cpu_mhz": 800}) == "PERMISSION_DENIED"


def test_orders_from_other_hosts_need_mutual_tls(tmp_path, closing):
    with pytest.raises(InputError, match="give --tls"):
        check_order_exposure("0.0.0.0:50052", None)
    host, authority = Host(), Authority(tmp_path)
    server = closing(TelemetryServer(SETUP, "127.0.0.1:0", authority.server(), lease=host.lease))
    assert (order(connect(closing, server.address), {"cpu_mhz": 800}), host.mhz) == ("UNAVAILABLE", 3000)
    neighbour = connect(closing, server.address, authority.client("north", "ranwatt://cell/*"))
    assert (order(neighbour, {"cpu_mhz": 800}), host.mhz) == ("PERMISSION_DENIED", 3000)
    trusted = connect(closing, server.address, authority.client("xapp", "ranwatt://xapp"))
    assert (order(trusted, {"cpu_mhz": 800}), host.mhz) == ("OK", 800)


def test_without_tls_another_user_of_the_host_is_refused(closing, monkeypatch):
    host = Host()
    stub = connect(closing, closing(TelemetryServer(SETUP, "127.0.0.1:0", lease=host.lease)).address)
    monkeypatch.setattr(callers, "owners", lambda *_: {os.geteuid() + 1})
    assert (order(stub, {"cpu_mhz": 800}), host.mhz) == ("PERMISSION_DENIED", 3000)


def test_the_radio_stays_the_rics_and_the_clocks_need_a_gnb(tmp_path):
    simulated_clocks(tmp_path / "host")
    gnb = '[station]\nkind = "gnb"\nwebsocket = "127.0.0.1:1"\nslice = { plmn = "00101", sst = 1 }'
    mcs = '[knobs.dl_mcs]\nprogram = ["true", "{value}"]\nlevels = [10, 28]'
    config = load_config(write_config(tmp_path, gnb, mcs, METER, HOST)).with_clocks_alone()
    assert adjustable(Knobs(Connections(config)).space) == ["cpu_mhz", "uncore_mhz"]
    for lacking in ((METER, HOST), (gnb, METER)):
        with pytest.raises(InputError, match="accept-clocks needs"):
            load_config(write_config(tmp_path, *lacking)).with_clocks_alone()


@pytest.mark.usefixtures("journal")
def test_the_host_ends_as_it_began_after_expiry_short_slack_a_kill_and_an_exit(tmp_path, closing):
    host, gnb = simulated_clocks(tmp_path / "host"), closing(TimedGnb())
    before, config = settings(host), write_config(tmp_path, gnb.table(), METER, HOST)
    low = {"cpu_mhz": 1200, "uncore_mhz": 1200}

    command = "telemetry", "--config", config, "--listen", "127.0.0.1:0"
    unwilling = closing(Agent(tmp_path, *command))
    assert order(connect(closing, unwilling.said("are served on ")), low) == "PERMISSION_DENIED"
    assert (unwilling.end(), settings(host)) == (0, before)

    def start():
        agent = closing(Agent(tmp_path, *command, "--accept-clocks"))
        stub = connect(closing, agent.said("are served on "))
        eventually(lambda: lowered(stub))
        return agent, stub

    def lowered(stub):
        with contextlib.suppress(grpc.RpcError):
            seen = stub.Latest(telemetry_pb2.TelemetryRequest()).report.applied.more
            return order(stub, low) == "OK" and dict(seen) == low and host.read(CAP) == "1200000"

    agent, stub = start()
    assert order(stub, low, valid_for_ms=1) == "OK"
    agent.said("order has expired")
    assert host.read(CAP) == "3000000"
    eventually(lambda: lowered(stub))
    gnb.peak_us = 1990.0
    eventually(lambda: host.read(CAP) == "3000000")
    gnb.peak_us = 400.0
    eventually(lambda: lowered(stub))
    agent.process.kill()
    eventually(lambda: "restored the baseline" in agent.output)
    assert settings(host) == before
    agent, _ = start()
    assert (agent.end(), settings(host)) == (0, before)
