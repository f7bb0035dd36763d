"""The contract that every power meter must meet, and each meter's own failure cases."""

import contextlib
import itertools
import json
import math
import os
import queue
import subprocess
import threading
import tty

import pytest

from ranwatt_agent.node.meters.cpu_time import CpuTimeMeter
from ranwatt_agent.node.meters.gpm8213 import Gpm8213
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_agent.node.meters.prometheus import PrometheusQuery
from ranwatt_agent.node.meters.rapl import RaplMeter
from ranwatt_agent.node.meters.sampled import InstrumentReading, PolledMeter
from ranwatt_common.errors import RanwattError
from ranwatt_sim.emulators.meter import WallMeter
from tests.agent.node.meters.servers import http_server, vector
from tests.ports import free_port
from tests.waiting import eventually


class Supply:
    """The watts that a meter under test should read, or ``None`` while the meter has failed."""

    watts = 20.0


@contextlib.contextmanager
def rapl(supply, folder):
    zone, energy_uj, seconds = folder / "intel-rapl:0", [0], itertools.count()
    zone.mkdir()
    (zone / "name").write_text("package-0\n")

    def clock():
        energy_uj[0] += round(1e6 * (supply.watts or 0))
        (zone / "energy_uj").write_text(f"{energy_uj[0]}\n" if supply.watts else "")
        return next(seconds)

    yield RaplMeter(folder, clock=clock)


@contextlib.contextmanager
def cpu_time(supply, folder):
    stat, ticks = folder / "7/stat", [0]
    stat.parent.mkdir()

    class Ticking(CpuTimeMeter):
        def read(self):
            ticks[0] += round(((supply.watts or 10) - 10) / 10 * os.sysconf("SC_CLK_TCK"))
            stat.write_text(f"7 (srs) enb) {'S' if supply.watts else 'Z'}{' 0' * 10} {ticks[0]} 0 0 0\n")
            return super().read()

    yield Ticking("srs) enb", idle_w=10, core_w=10, proc=folder, clock=itertools.count().__next__)


@contextlib.contextmanager
def gpm_lan(supply, _):
    with contextlib.closing(WallMeter(lambda: supply.watts or math.nan, "127.0.0.1:0")) as device:
        yield PolledMeter(Gpm8213(f"socket://{device.address}"), 0.005)


@contextlib.contextmanager
def serial_port(answer):
    device, port = os.openpty()
    tty.setraw(port)

    def serve():
        with contextlib.suppress(OSError), os.fdopen(device, "r+b", buffering=0) as line:
            for query in line:
                assert query.endswith(b"\r\n")
                if reply := answer(query.decode().strip()):
                    line.write(f"{reply}\r\n".encode())

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield os.ttyname(port)
    finally:
        os.close(port)
        thread.join()


@contextlib.contextmanager
def gpm_serial(supply, _):
    device = WallMeter(lambda: supply.watts or math.inf, "127.0.0.1:0")
    device.close()
    with serial_port(device.answer) as port, contextlib.closing(PolledMeter(Gpm8213(port), 0.005)) as meter:
        yield meter


@contextlib.contextmanager
def prometheus(supply, _):
    with http_server(lambda _: vector(supply.watts)) as address:
        yield PolledMeter(PrometheusQuery(f"http://{address}", "watts"), 0.005)


@pytest.mark.parametrize("source", [rapl, cpu_time, gpm_lan, gpm_serial, prometheus])
def test_the_contract(source, tmp_path):
    """A meter follows power, forgets earlier periods, is silent when it knows nothing, and recovers."""
    supply = Supply()

    def reads(watts):
        reading = meter.read()
        assert reading is None or 20 <= reading.power_w <= 30
        return reading and reading.power_w == pytest.approx(watts) and reading

    with source(supply, tmp_path) as meter, contextlib.closing(meter):
        assert meter.excludes_radio  # Unless the user says otherwise.
        assert eventually(lambda: reads(20)).modelled_power_w == (20 if source is cpu_time else None)
        supply.watts = 30.0
        eventually(lambda: reads(30))
        supply.watts = None
        eventually(lambda: (reads(30), getattr(meter, "complaint", True))[1] and meter.read() is None)
        assert meter.read() is None
        supply.watts = 20.0
        eventually(lambda: reads(20))


@pytest.mark.parametrize("outlier_w", [4294967295000 / 1e6, math.nan, math.inf, 0.0, -3.0])
def test_an_impossible_sample_is_left_out_of_the_mean(outlier_w):
    answers_w, all_taken = [10.0, outlier_w, 14.0], threading.Event()

    class Scripted:
        def sample(self):
            if not answers_w:
                all_taken.set()
            return InstrumentReading(answers_w.pop(0) if answers_w else outlier_w)

        def close(self):
            pass

    with contextlib.closing(PolledMeter(Scripted(), 0.002)) as meter:
        assert all_taken.wait(30)
        assert meter.read() == PowerReading(12.0)
        assert meter.read() is None


def test_a_real_gpm_8213_s_replies(shared_data):
    replies, asked = json.loads((shared_data / "host/meters/gpm8213-replies.json").read_text())["replies"], []
    with serial_port(lambda query: asked.append(query) or replies.get(query, "").strip()) as port:
        with contextlib.closing(Gpm8213(port)) as meter:
            assert meter.sample().power_w == 17.688  # Another item is NAN.
        eventually(lambda: asked[-1] == ":COMM:REM 0")
    assert [query for query in asked[:-1] if not query.endswith("?")] == []


def test_a_gpm_8213_that_lacks_power_or_answers_out_of_turn():
    identity, items = "GWINSTEK,GPM-8213,X,V1.05", ["Urms", "Irms", "PF", "Q"]
    values = [identity, "17.5E+00,1,2,3"]

    def answer(query):
        if query == ":NUMERIC:NORMAL:ITEM1 P":
            items[0] = "P"
        elif query == ":NUMERIC:NORMAL:VALUE?":
            return values.pop(0)
        return {"*IDN?": identity, ":NUMERIC:NORMAL:HEADER?": ",".join(items)}.get(query)

    with serial_port(answer) as port, contextlib.closing(Gpm8213(port, timeout_s=60)) as meter:
        with pytest.raises(RanwattError, match="GPM-8213 at /dev/"):
            meter.sample()
        assert meter.sample().power_w == 17.5


def test_a_slow_instrument_s_old_answers_are_not_mixed_with_its_new_one():
    answers = queue.Queue()

    class Scripted:
        def sample(self):
            return answers.get()

        def close(self):
            pass

    def period(*samples):
        for sample in (
            *samples,
            InstrumentReading(math.nan),
            InstrumentReading(math.nan),
        ):  # These two show that the rest are in.
            answers.put(sample)
        eventually(answers.empty)
        return meter.read()

    meter = PolledMeter(Scripted(), 0)
    assert period(InstrumentReading(10.0), InstrumentReading(12.0)) == PowerReading(11.0)
    assert period(InstrumentReading(12.0, 3.0)).power_age_ms >= 3000
    assert period(InstrumentReading(12.0), InstrumentReading(12.0), InstrumentReading(15.0)) == PowerReading(
        15.0
    )
    threading.Timer(0.05, answers.put, [InstrumentReading(1.0)]).start()
    meter.close()


def test_a_real_prometheus(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    scrape = {"job_name": "self", "scrape_interval": "2s", "static_configs": [{"targets": [address]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))

    def ask(query):
        try:
            return PrometheusQuery(f"http://{address}/", query, timeout_s=60).sample().power_w
        except (RanwattError, OSError) as error:
            return str(error)

    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: ask("vector(100) + 52.5") == 152.5)
            assert ask("2 * 21") == 42
            assert ask('watts{plug="a&b"}') == "the query must give one series, and gives 0"
            assert ask('vector(1) or label_replace(vector(2), "a", "b", "", "")').endswith("gives 2")
            assert "refused the query: invalid parameter" in ask("watts{")
            eventually(lambda: ask("up") == 1)
            labels = PrometheusQuery(f"http://{address}", "up", 60).series("up")
            assert labels == [{"__name__": "up", "instance": address, "job": "self"}]
            plain, derived = (PrometheusQuery(f"http://{address}", q, 60).sample() for q in ("up", "2 * up"))
            assert 0 < plain.age_s < 60 and (derived.power_w, derived.age_s) == (2, None)
        finally:
            server.kill()
