import contextlib
import json
import os
import signal
import sys
import threading
from collections import defaultdict
from pathlib import Path

import pytest

from ranwatt_agent.node import periods
from ranwatt_agent.node.equipment import open_cells
from ranwatt_agent.node.equipped_node import EquippedNode
from ranwatt_agent.node.site_config import load_cells
from ranwatt_agent.node.sleep import methods, sleeper
from ranwatt_agent.node.stations import launch
from ranwatt_agent.node.stations.console import Console
from ranwatt_common import wire
from ranwatt_common.messages import Control
from tests.agent.node.rigs import ScriptedXApp
from tests.waiting import eventually


class SiteXApp(ScriptedXApp):
    """Answers each cell with its baseline, changed by that cell's ``levels``."""

    def __init__(self):
        self.levels, self.setup_of, self.reports_of = defaultdict(dict), {}, defaultdict(list)
        super().__init__(None)

    def Attach(self, messages, context):
        setup = wire.decode_setup(next(messages).setup)
        self.setup_of[setup.cell_id], sequence = setup, 0
        while self.answering.wait(60) and context.is_active():
            action = setup.baseline.with_levels(self.levels[setup.cell_id])
            yield wire.encode_control(Control(sequence, action, setup.baseline, self.valid_for_ms))
            if (message := next(messages, None)) is None:
                return
            self.reports_of[setup.cell_id].append(wire.decode_report(message.report))
            sequence = message.report.sequence

    def sees(self, cell_id, condition=bool, **levels):
        """Wait for a Report from now on that has these applied ``levels``, and meets ``condition``."""
        reports = self.reports_of[cell_id]
        start = len(reports)

        def fits(report):
            return (
                report.applied
                and levels.items() <= dict(report.applied.items()).items()
                and condition(report)
            )

        return eventually(lambda: next(filter(fits, reports[start:]), None))

    def order(self, cell_id, **levels):
        self.levels[cell_id] |= levels
        return self.sees(cell_id, **levels)


class SmallSrsenb:
    """The files of one ``small_srsenb.py``, whichever process has started it."""

    def __init__(self, folder, name, cells=1):
        self.folder, self.name = folder, name
        launch = [sys.executable, "-IS", str(Path(__file__).with_name("small_srsenb.py")), name, str(cells)]
        self.keys = f'kind = "srsenb", console = "{name}.console", report = "{name}.json"'
        self.keys += f", launch = {json.dumps(launch)}"

    def flag(self, kind):
        return self.folder / f"{self.name}.{kind}"

    @property
    def state(self):
        return json.loads(self.flag("state").read_text())

    @property
    def running(self):
        with contextlib.closing(Console(self.flag("console"))) as console:
            return console.has_reader

    def close(self):
        if self.running:
            with contextlib.suppress(ProcessLookupError):  # It may have ended since.
                os.kill(self.state["pid"], signal.SIGKILL)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(sleeper, "FIRST_RETRY_S", 0.05)
    monkeypatch.setattr(sleeper, "_CHECK_S", 0.05)
    monkeypatch.setattr(methods, "SURVIVAL_S", 0.3)
    monkeypatch.setattr(periods, "_POLL_S", 0.05)
    monkeypatch.setattr(launch, "FIRST_PAUSE_S", 0.1)


@pytest.fixture
def srsenb(tmp_path, closing):
    return lambda name, cells=1: closing(SmallSrsenb(tmp_path, name, cells))


@pytest.fixture
def xapp(closing):
    return closing(SiteXApp())


@pytest.fixture
def site_file(tmp_path):
    def write(*tables, name="node"):
        path = tmp_path / f"{name}.toml"
        path.write_text("\n".join(["period_ms = 50", *tables]))
        return path

    return write


@pytest.fixture
def running(journal, xapp):
    """Return a context manager that runs a config file's node in a thread, and gives it with its stations."""

    @contextlib.contextmanager
    def run(path):
        stop = threading.Event()
        with open_cells(load_cells(path), journal, stop, control=True, reports_to_xapp=True) as cells:
            node = EquippedNode(cells, xapp.address)
            thread = threading.Thread(target=node.run, args=(None, stop))
            thread.start()
            try:
                yield node, {each.config.cell_id: each.station for each in cells}
            finally:
                stop.set()
                thread.join()

    return run
