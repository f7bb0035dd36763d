"""Things for a node to talk to: an xApp that does as it is told, and poses that run in a thread."""

import os
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from ranwatt_common import transport, wire
from ranwatt_common.actions import Action
from ranwatt_common.messages import Control
from ranwatt_proto import e2_pb2_grpc
from ranwatt_sim.emulators.gnb import UdpGnb, WebSocketGnb
from ranwatt_sim.emulators.real_time import RealTimeCell
from ranwatt_sim.emulators.srsenb import Srsenb
from ranwatt_sim.world.air import NR_20MHZ
from tests.ports import free_port
from tests.waiting import eventually

AGENT = str(Path(sys.executable).with_name("ranwatt-agent"))
DATA = Path(__file__).with_name("data")
PERIOD_S = 0.05
BASELINE = Action(0.0, 28, 1.0, 28, 1.0)


class ScriptedXApp(e2_pb2_grpc.E2Servicer):
    """Answers every message with ``action``, while ``answering`` is set."""

    def __init__(self, action, fallback=BASELINE, valid_for_ms=60_000, address="127.0.0.1:0", tls=None):
        self.action, self.fallback, self.valid_for_ms = action, fallback, valid_for_ms
        self.address, self._tls = address, tls
        self.setups, self.reports = [], []
        self.refusal = None
        self.answering = threading.Event()
        self.answering.set()
        self.start()

    def start(self):
        self._server = transport.make_server(8)
        e2_pb2_grpc.add_E2Servicer_to_server(self, self._server)
        self.address, _ = transport.start_server(self._server, self.address, [], self._tls)

    def close(self):
        self._server.stop(None).wait()

    def Attach(self, messages, context):
        for message in messages:
            if self.refusal:
                context.abort(self.refusal, "not today")
            if message.HasField("setup"):
                self.setups.append(wire.decode_setup(message.setup))
            else:
                self.reports.append(wire.decode_report(message.report))
            while not self.answering.wait(0.01):
                if not context.is_active():
                    return
            yield wire.encode_control(
                Control(message.report.sequence, self.action, self.fallback, self.valid_for_ms)
            )

    def next_report(self, condition):
        """Wait for a Report, from now on, that meets ``condition``."""
        start = len(self.reports)
        return eventually(lambda: next(filter(condition, self.reports[start:]), None))


class _Posed:
    def _run(self, pose):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=pose.run, args=(self._stop,))
        self._thread.start()

    def close(self):
        self._stop.set()
        self._thread.join()


class PosedSrsenb(_Posed):
    """As if started with ``srsenb <> enb.console >> enb.out``."""

    TABLE = """
        [station]
        kind = "srsenb"
        console = "enb.console"
        console_log = "enb.out"
        report = "report.json"
    """

    def __init__(self, folder, sched_caps=False, **load):
        self.stage, self.fifo = RealTimeCell(PERIOD_S, **load), folder / "enb.console"
        if not self.fifo.exists():
            os.mkfifo(self.fifo)
        self._stdin, self._stdout = self.fifo.open("r+b", buffering=0), (folder / "enb.out").open("a")
        self._run(
            Srsenb(
                self.stage, folder / "report.json", self._stdin.fileno(), self._stdout, sched_caps=sched_caps
            )
        )

    def close(self):
        super().close()
        self._stdin.close()
        self._stdout.close()


class PosedGnb(_Posed):
    def __init__(self, address="127.0.0.1:0", dl_mbps=6.0, idle_every_s=None, **quirks):
        self.stage = RealTimeCell(PERIOD_S, dl_mbps, idle_every_s=idle_every_s, air=NR_20MHZ)
        self.pose = WebSocketGnb(self.stage, address, **quirks)
        self.address = self.pose.address
        self._run(self.pose)

    def table(self, sd=1, more=""):
        return f"""
            [station]
            kind = "gnb"
            websocket = "{self.address}"
            slice = {{ plmn = "00101", sst = 1, sd = {sd}{more} }}
        """


class PosedUdpGnb(_Posed):
    def __init__(self, **quirks):
        self.stage, address = RealTimeCell(PERIOD_S, air=NR_20MHZ), f"127.0.0.1:{free_port()}"
        self.table = f'[station]\nkind = "gnb"\nudp = "{address}"'
        self._run(UdpGnb(self.stage, address, **quirks))


def write_config(folder, *tables, cell_id="lab"):
    path = folder / f"{cell_id}.toml"
    path.write_text("\n".join([f'cell_id = "{cell_id}"', f"period_ms = {1000 * PERIOD_S:.0f}", *tables]))
    return path


def wall_table(meter):
    return f'[meter]\nkind = "gpm8213"\naddress = "{meter.address}"\nincludes_radio = true\ninterval_ms = 10'


class Agent:
    """A ``ranwatt-agent`` process."""

    def __init__(self, folder, *arguments):
        self._output = folder / f"agent-{time.monotonic_ns()}.out"
        with self._output.open("w") as file:
            command = [AGENT, *map(str, arguments)]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file)

    @property
    def output(self):
        return self._output.read_text()

    def said(self, opening):
        """Wait for a line that holds ``opening``, and return the rest of it."""
        eventually(lambda: opening in self.output or self.process.poll() is not None)
        assert opening in self.output, self.output
        return self.output.partition(opening)[2].partition("\n")[0]

    def exposition(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.said("metrics are at "), timeout=60) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        for family in text_string_to_metric_families(self.exposition()):
            for sample in family.samples:
                if sample.name == f"ranwatt_node_{name}" and labels.items() <= sample.labels.items():
                    return sample.value
        return None

    def end(self):
        self.process.terminate()
        return self.process.wait(60)

    def close(self):
        self.end()
        self.process.stdin.close()
