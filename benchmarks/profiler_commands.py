"""The CPU time of each profiling command, on a small input and on ten times as many runs.

    python benchmarks/profiler_commands.py

The profiles have 25 allocations of the simulated host's program. Times include starting Python.
"""

import itertools
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from ranwatt_common.transport import open_channel
from ranwatt_proto.advisor_pb2 import RecommendRequest
from ranwatt_proto.advisor_pb2_grpc import AdvisorStub

RUNS = (15, 150)
GRID = list(itertools.product((1, 2, 4, 8, 16), (100, 200, 400, 900, 2000)))
CLAIM = "--deadline 0.2 --probability 0.8"
EIGHT = " ".join(f"{number}.model" for number in range(8)) + " --cache-ways 20 --memguard-mibps 2000"
COMMANDS = {
    "profile, of `true`": "ranwatt-agent profile --runs {runs} --events task-clock --out true.csv -- true",
    "campaign, simulated": "ranwatt-sim host campaign train.toml --out train.csv",
    "": "ranwatt-sim host campaign holdout.toml --out holdout.csv",
    "import-perf": "ranwatt-agent import-perf {perf} --out perf.csv",
    "fit": "ranwatt-agent fit train.csv --out model",
    "describe": "ranwatt-agent describe model",
    "predict, unprofiled": "ranwatt-agent predict model --context cache_ways=3,memguard_mibps=500 --at 0.2",
    "validate, two contexts": "ranwatt-agent validate model holdout.csv",
    "recommend": f"ranwatt-agent recommend model {CLAIM}",
    "serve, one Recommend": "ranwatt-agent serve model --listen 127.0.0.1:0 --metrics 127.0.0.1:0",
    "share, 8 programs": f"ranwatt-agent share {EIGHT} --step-mibps 100",
    "share, 8 deadlines": f"ranwatt-agent share {EIGHT} --step-mibps 100 --probability 0.8"
    + " --deadline 2" * 8,
}


def campaign(grid, runs):
    rows = (f'w{w}b{b} = {{ cpus = "2", cache_ways = {w}, memguard_mibps = {b} }}\n' for w, b in grid)
    return f'command = "controller"\nruns = {runs}\nbaseline = false\n[allocations]\n' + "".join(rows)


def cpu_s(command, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if "serve" in command:
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
            address = next(line for line in server.stderr if "gRPC on" in line).split("gRPC on ")[1]
            with open_channel(address.split(",")[0]) as channel:
                AdvisorStub(channel).Recommend(RecommendRequest(deadline_s=0.2, probability=0.8))
            server.send_signal(signal.SIGTERM)
    else:
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(runs, folder):
    (folder / "train.toml").write_text(campaign(GRID, runs))
    (folder / "holdout.toml").write_text(campaign([(4, 400), (3, 500)], runs))
    lines = "".join(f"{step / 100:.9f},{900 + step},,instructions,1000,100.00,,\n" for step in range(1, 500))
    for number in range(runs):
        (folder / f"run{number}.txt").write_text(lines)
    perf = " ".join(f"run{number}.txt" for number in range(runs))
    for name, command in COMMANDS.items():
        yield cpu_s(command.format(runs=runs, perf=perf).split(), folder)
        for number in range(8 * (name == "fit")):
            shutil.copy(folder / "model", folder / f"{number}.model")


def main():
    columns = []
    for runs in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(list(measure(runs, Path(folder))))
    print(f"| Command | {RUNS[0]} runs | {RUNS[1]} runs | Ratio |")
    for name, small_s, large_s in zip(COMMANDS, *columns, strict=True):
        if name:
            print(f"| {name} | {small_s:.1f} s | {large_s:.1f} s | {large_s / small_s:.1f} |")


if __name__ == "__main__":
    main()
