"""Two nodes that read one device, however their configs reach it."""

import contextlib
import json
import socket
import subprocess
import threading

import pytest

from ranwatt_agent.node import meter_identity
from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.equipment import open_equipment
from ranwatt_agent.node.meters.prometheus import PrometheusQuery
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_common.errors import InputError, RanwattError
from tests.agent.node.rigs import write_config
from tests.ports import free_port
from tests.waiting import eventually


def gnb(way="websocket"):
    return f'[station]\nkind = "gnb"\n{way} = "127.0.0.1:{free_port()}"'


def meter(kind, **settings):
    lines = (f"{key} = {json.dumps(value)}" for key, value in {"kind": kind, **settings}.items())
    return "\n".join(["[meter]", *lines])


def sources(tmp_path, station, table, stop=None):
    config = load_config(write_config(tmp_path, station, table))
    return meter_identity.meter_sources(config, stop or threading.Event())


@pytest.fixture
def shared(tmp_path, journal):
    """Open two nodes, and tell whether the second is refused for its meter."""

    def shared(first, second, ways=("websocket", "websocket")):
        with contextlib.ExitStack() as stack:
            try:
                for cell_id, table, way in zip("ab", (first, second), ways, strict=True):
                    config = load_config(write_config(tmp_path, gnb(way), table, cell_id=cell_id))
                    stack.enter_context(open_equipment(config, journal, threading.Event(), control=True))
            except RanwattError as error:
                assert "one meter serves one node" in str(error)
                return True
        return False

    return shared


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """The port of a real server that scrapes itself under two jobs."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    jobs = [{"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]} for job in "ab"]
    (folder / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
    )

    def scraped():
        with contextlib.suppress(RanwattError, OSError):
            return len(PrometheusQuery(f"http://127.0.0.1:{port}", "up").series("up")) == 2

    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(["prometheus", *options], cwd=folder) as server:
        try:
            eventually(scraped)
            yield port
        finally:
            server.kill()


@pytest.mark.parametrize("ways", [("websocket", "websocket"), ("websocket", "udp")])
def test_two_gnbs_on_one_host_read_the_same_rapl(shared, ways):
    assert shared(meter("gnb"), meter("gnb"), ways)


@pytest.mark.parametrize(
    ("query", "same"),
    [
        ("up { job = 'a' }", True),
        ('sum by (job) (up{job!="b"}) * 1e3  # watts', True),
        ('avg_over_time({__name__="up", job=~"a|z"}[1m] offset 5s)', True),
        ("sum(up)", True),
        ('up{job="b"}', False),
        ('scrape_duration_seconds{job="a"}', False),
    ],
)
def test_queries_that_read_the_same_series_are_one_meter(shared, prometheus, query, same):
    first = meter("prometheus", url=f"http://127.0.0.1:{prometheus}", query='up{job="a"}')
    assert shared(first, meter("prometheus", url=f"http://localhost:{prometheus}/", query=query)) == same


@pytest.mark.parametrize(("query", "same"), [("sum(w{b='2', a='1'})", True), ('w{a="1",b="3"}', False)])
def test_while_prometheus_is_down_the_selectors_decide(shared, query, same):
    url = f"http://127.0.0.1:{free_port()}"
    first, second = (meter("prometheus", url=url, query=each) for each in ('w{a="1",b="2"}', query))
    assert shared(first, second) == same


def test_a_wall_meter_is_known_by_any_of_its_names(shared, tmp_path):
    port, device, link = free_port(), tmp_path / "ttyACM0", tmp_path / "by-id"
    link.symlink_to(device)
    assert shared(*(meter("gpm8213", address=f"{host}:{port}") for host in ("localhost", "127.0.0.1")))
    assert shared(*(meter("gpm8213", device=str(path)) for path in (device, link)))
    assert not shared(*(meter("gpm8213", address=f"127.0.0.1:{each}") for each in (port, free_port())))


def test_a_node_that_only_observes_names_its_meter_to_the_xapp(tmp_path, journal):
    def declared(table):
        config = load_config(write_config(tmp_path, gnb(), table))
        with open_equipment(config, journal, threading.Event(), control=False) as equipment:
            return equipment.station.setup().meter_id

    other = meter("gpm8213", device=str(tmp_path / "ttyACM0"))
    assert declared(meter("gnb")) == declared(meter("gnb")) != declared(other)


@pytest.mark.parametrize(("port", "same"), [("veth1a2b", True), ("eno1", False)])
def test_gnbs_in_this_host_s_containers_read_its_rapl(tmp_path, monkeypatch, port, same):
    """The bridge has 198.51.100.0/24. With a real interface on it, those addresses may be other hosts'."""
    (tmp_path / "sys/class/net/br0/brif" / port).mkdir(parents=True)
    (tmp_path / "proc/net").mkdir(parents=True)
    (tmp_path / "proc/net/route").write_text(
        "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n"
        "br0 006433C6 00000000 0001 0 0 0 00FFFFFF 0 0 0\n"
    )
    monkeypatch.setenv("RANWATT_HOST_ROOT", str(tmp_path))

    def named(host):
        station = f'[station]\nkind = "gnb"\nwebsocket = "{host}:8001"'
        return sources(tmp_path, station, meter("gnb"))

    assert (named("198.51.100.2") == named("198.51.100.3") == named("127.0.0.1")) == same
    assert named("203.0.113.2") != named("127.0.0.1")


def test_gnbs_behind_tunnels_are_told_apart_by_their_machines(shared):
    first, second = meter("gnb", host="203.0.113.1"), meter("gnb", host="203.0.113.2")
    assert not shared(first, second) and not shared(first, meter("gnb"))
    assert shared(first, first)


@pytest.mark.parametrize("sender", ["127.0.0.1", "127.0.0.2"])
def test_a_gnb_that_sends_udp_to_any_address_is_known_by_the_sender(tmp_path, monkeypatch, sender):
    """127.0.0.2 stands for another machine."""
    monkeypatch.setattr(meter_identity, "is_own", lambda ip: ip == "127.0.0.1")
    port, done = free_port(), threading.Event()

    def send_metrics():
        with socket.socket(type=socket.SOCK_DGRAM) as gnb_socket:
            gnb_socket.bind((sender, 0))
            while not done.wait(0.02):
                gnb_socket.sendto(b'{"timestamp": 1.0, "ue_list": []}', ("127.0.0.1", port))

    threading.Thread(target=send_metrics).start()
    try:
        by_udp = sources(tmp_path, f'[station]\nkind = "gnb"\nudp = "0.0.0.0:{port}"', meter("gnb"))
    finally:
        done.set()
    assert (by_udp == sources(tmp_path, gnb(), meter("gnb"))) == (sender == "127.0.0.1")
    assert by_udp == sources(tmp_path, gnb(), meter("gnb", host=sender))


def test_the_wait_for_a_udp_sender_ends_on_a_stop(tmp_path):
    stop = threading.Event()
    stop.set()
    with pytest.raises(Stopped):
        sources(tmp_path, f'[station]\nkind = "gnb"\nudp = "0.0.0.0:{free_port()}"', meter("gnb"), stop)


@pytest.mark.parametrize("way", ["websocket", "udp"])
def test_the_gnb_meter_is_refused_on_a_host_with_two_packages(tmp_path, monkeypatch, journal, way):
    monkeypatch.setenv("RANWATT_HOST_ROOT", str(tmp_path))
    monkeypatch.setattr("ranwatt_agent.node.periods._GRACE_S", 0)
    cpus = tmp_path / "sys/devices/system/cpu"
    for cpu, package in enumerate("001"):
        (cpus / f"cpu{cpu}/topology").mkdir(parents=True)
        (cpus / f"cpu{cpu}/topology/physical_package_id").write_text(package)
    (cpus / "online").write_text("0-1")
    assert sources(tmp_path, gnb(way), meter("gnb"))

    (cpus / "online").write_text("0-2")
    path = write_config(tmp_path, gnb(way), meter("gnb"))
    with (
        pytest.raises(InputError, match=r'2 CPU packages: set meter\.kind to "rapl"') as refusal,
        open_equipment(load_config(path), journal, threading.Event(), control=False),
    ):
        pass
    assert str(refusal.value) in [finding.detail for finding in check_config(path)]
    assert sources(tmp_path, gnb(way), meter("rapl"))
    monkeypatch.setattr(meter_identity, "is_own", lambda ip: False)  # The gNB is on another machine.
    assert sources(tmp_path, gnb(way), meter("gnb"))
