"""Times a site through a real `serve`, against the same cells with a meter and a goal each.

    python -m benchmarks.site_answers [--cells 3 12] [--periods 200]

Each cell has its own gRPC stream, and all cells report at once. The two xApps take turns period by period, so
that both meet the same load on the machine. Then each is restarted, and all its cells attach at once.
"""

import argparse
import contextlib
import tempfile
import time
from dataclasses import replace

import numpy as np

from benchmarks.fleet import ROOT, START_SPACING_PERIODS, cpu_s, moving_cell, serve
from ranwatt_common.messages import Site
from tests.xapp.toys import Stream


class Run:
    """An xApp with some cells, which form one site if ``site`` is given."""

    def __init__(self, stack, count, site):
        scenario, self._stack, self._site = moving_cell(), stack, site
        self._state = stack.enter_context(tempfile.TemporaryDirectory())
        self._setups = [
            replace(scenario.setup, cell_id=f"c{n}", run_id="run", site=site) for n in range(count)
        ]
        self._cells = [scenario.cell() for _ in range(count)]
        for index, cell in enumerate(self._cells):  # So that the cells do not change in step.
            for _ in range(START_SPACING_PERIODS * index):
                cell.measure()
        self.answers_s, self._server = [], None

    def start(self):
        """Start the xApp anew, attach every cell, and return the CPU seconds that attaching took."""
        if self._server:
            self._server.process.terminate()
            self._server.process.wait()
        self._server = self._stack.enter_context(serve(ROOT, "--state", self._state)).wait()
        self._streams = [
            self._stack.enter_context(contextlib.closing(Stream(self._server.address))) for _ in self._cells
        ]
        before_s = self.cpu_s
        self._exchange(self._setups)
        return self.cpu_s - before_s

    @property
    def cpu_s(self):
        return cpu_s(self._server)

    def step(self, period):
        reports = [replace(cell.measure(), end_unix_ms=1000 * period) for cell in self._cells]
        if self._site:
            power_w = sum(report.power_w for report in reports)
            reports = [replace(report, power_w=power_w) for report in reports]
        started_s = time.monotonic()
        self._exchange(reports)
        self.answers_s.append(time.monotonic() - started_s)

    def _exchange(self, messages):
        for stream, message in zip(self._streams, messages, strict=True):
            stream.post(message)
        for stream, cell in zip(self._streams, self._cells, strict=True):
            cell.apply(stream.receive().action)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", nargs="+", type=int, default=[3, 12])
    parser.add_argument("--periods", type=int, default=200)
    options = parser.parse_args()
    print(f"{'ms':34}{'cells':>6}{'site':>9}{'apart':>9}{'ratio':>7}")
    for count in options.cells:
        with contextlib.ExitStack() as stack:
            runs = Run(stack, count, Site("site")), Run(stack, count, None)
            for run in runs:
                run.start()
            before_s = np.array([run.cpu_s for run in runs])
            for period in range(1, options.periods + 1):
                for run in runs:
                    run.step(period)
            rows = {
                "CPU time of a period": (np.array([run.cpu_s for run in runs]) - before_s) / options.periods,
                "Median time to the last Control": [np.median(run.answers_s) for run in runs],
                "CPU time to resume": [run.start() for run in runs],
            }
        for name, (site_s, apart_s) in rows.items():
            print(
                f"{name:34}{count:6}{1000 * site_s:9.1f}{1000 * apart_s:9.1f}{site_s / apart_s:7.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
