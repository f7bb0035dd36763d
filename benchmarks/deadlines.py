"""How often later runs break a claim about a deadline, and how many sound claims are refused.

    python benchmarks/deadlines.py [PROFILE.csv ...]

Each window of consecutive runs makes its tightest claim: the shortest deadline that it proves with
probability 0.9 at 95 % confidence. The claim is broken if under 90 % of the next 120 runs meet that deadline.
The figures in brackets are those of Clopper and Pearson's bound, which takes the runs as independent. Each
profile adds its run times as one more series. The series in UNSEEN had no part in choosing the bound's form.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from ranwatt_agent.profiler.advice.bound import OnTimeBound, Requirement, clopper_pearson
from ranwatt_agent.profiler.advice.deadline import assess
from ranwatt_agent.profiler.campaign.file import read_campaign
from ranwatt_agent.profiles import read_profile
from ranwatt_agent.profiles.timing import Timing
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.server import promised
from ranwatt_sim.host.workload import Workload

PROBABILITY, LATER, WINDOWS, TRIALS = 0.9, 120, (30, 60, 120, 300), 600
ROOT = Path(__file__).parents[1]
XZ = ROOT / "tests/agent/profiler/advice/xz-run-times-ms.txt"


def autoregression(rng, runs, memory):
    return np.sqrt(1 - memory**2) * lfilter([1], [1, -memory], rng.normal(size=runs + 500))[500:]


def episodes(rng, runs, mean_runs):
    """Number the consecutive episodes of random length that the runs fall in."""
    return (rng.random(runs) < 1 / mean_runs).cumsum()


def pink(rng, runs):
    spectrum = np.fft.rfft(rng.normal(size=4096))[1:] / np.sqrt(np.arange(1, 2049))
    noise = np.fft.irfft(np.append(0, spectrum))
    return noise[:runs] / noise.std()


# Each gives log run times, to which independent noise of 0.05 is added.
DRIFTS = {
    "autoregression": lambda rng, n: 0.08 * autoregression(rng, n, rng.choice([0.9, 0.98])),
    "level shifts, every 40 runs": lambda rng, n: rng.normal(0, 0.1, n + 1)[episodes(rng, n, 40)],
    "a cycle of 50 to 400 runs": lambda rng, n: (
        0.1 * np.sin(np.arange(n) / rng.uniform(8, 64) + 7 * rng.random())
    ),
    "random walk": lambda rng, n: rng.normal(0, 0.01, n).cumsum(),
    "1/f noise": lambda rng, n: 0.1 * pink(rng, n),
    "drifting scatter": lambda rng, n: rng.exponential(0.05, n) * np.exp(0.7 * autoregression(rng, n, 0.95)),
    "slow episodes of 10 runs": lambda rng, n: 0.4 * (rng.random(n + 1) < 0.15)[episodes(rng, n, 10)],
    "steady slowing, 5 % in 100 runs": lambda rng, n: 0.0005 * np.arange(n),
    "independent": lambda rng, n: np.zeros(n),
}
UNSEEN = {
    "a neighbour on and off, every 15 runs": lambda rng, n: (
        0.2 * ((episodes(rng, n, 15) + rng.integers(2)) % 2)
    ),
    "a sawtooth of 30 to 150 runs": lambda rng, n: (
        0.25 * ((np.arange(n) / rng.uniform(30, 150) + rng.random()) % 1)
    ),
    "heavy-tailed shocks that fade": lambda rng, n: lfilter([0.03], [1, -0.85], rng.standard_t(3, n + 50))[
        50:
    ],
    "fast and slow memory together": lambda rng, n: (
        0.07 * (autoregression(rng, n, 0.6) + autoregression(rng, n, 0.99))
    ),
    "a queue of other jobs": lambda rng, n: 0.05 * np.abs(3 * autoregression(rng, n, 0.95)).round(),
}
STEEP = {"steady slowing, 30 % in 100 runs": lambda rng, n: 0.003 * np.arange(n)}


def bound_of(times_s, deadline_s=1.0):
    return OnTimeBound(Timing(times_s[:, None]), Requirement(deadline_s, PROBABILITY))


def independent_deadline_s(times_s):
    runs = len(times_s)
    hits = next(
        k for k in range(runs * 8 // 10, runs + 1) if clopper_pearson(k / runs, runs, 0.95) >= PROBABILITY
    )
    return np.sort(times_s)[hits - 1]


def broken(series, runs):
    """Return the share of claims broken, as text. Each series has ``runs`` runs and then the later ones."""
    claims = np.array(
        [
            (bound_of(each[:runs]).shortest_deadline_s(), independent_deadline_s(each[:runs]))
            for each in series
        ]
    )
    ours, theirs = ((series[:, None, runs:] <= claims[..., None]).mean(axis=2) < PROBABILITY).mean(axis=0)
    return f"{100 * ours:.1f} % ({100 * theirs:.0f} %)", np.median(claims[:, 0] / claims[:, 1])


def row(name, series_by_window):
    cells = [broken(series, runs) for runs, series in zip(WINDOWS, series_by_window, strict=True)]
    print(f"| {name} | {' | '.join(text for text, _ in cells)} | {cells[1][1]:.2f} |", flush=True)


def recorded(name, times_s):
    row(name, (np.lib.stride_tricks.sliding_window_view(times_s, runs + LATER) for runs in WINDOWS))


def against_the_simulation(rng):
    """Compare the advice on the paper's campaign with the simulated host's exact probabilities."""
    campaign = read_campaign(ROOT / "examples/path-tracker/talk.toml")
    timings, cases = {}, defaultdict(list)
    for context in campaign.contexts():
        workload, resources = Workload.of(context.command), promised(context.allocation, Hardware(), 1)
        cycles_s = np.array([workload.simulate(resources, 1.0, rng)[2] for _ in range(campaign.runs)])
        timings[context.label] = Timing(np.diff(cycles_s)[..., 0])
        cases[context.allocation].append((workload, resources))
    metadata = {"allocations": {name: each.model_dump() for name, each in campaign.all_allocations().items()}}
    assessments, outcomes = assess(timings, metadata, Requirement(1.0)), Counter()
    for deadline_s in np.linspace(0.1, 0.4, 301):
        proven = [each.shortest_deadline_s <= deadline_s for each in assessments]
        true = [
            all(w.chance_on_time(r, deadline_s) >= 0.99 for w, r in cases[a.allocation]) for a in assessments
        ]
        named, smallest = ([*each, True].index(True) for each in (proven, true))
        outcomes["the smallest" if named == smallest else "larger" if named > smallest else "too small"] += 1
    print(f"talk.toml, 301 deadlines at 0.99: {dict(outcomes)}")


def main():
    rng = np.random.default_rng(2027)

    def draw(drift, runs):
        return np.exp([drift(rng, runs) + rng.normal(0, 0.05, runs) for _ in range(TRIALS)])

    print(f"| Series | {' | '.join(f'{runs} runs' for runs in WINDOWS)} | Deadline ratio at 60 runs |")
    recorded("xz on a busy host", np.loadtxt(XZ).ravel() / 1000)
    for name, drift in (DRIFTS | UNSEEN | STEEP).items():
        row(name, (draw(drift, runs + LATER) for runs in WINDOWS))
    for path in sys.argv[1:]:
        recorded(path, np.array([run.time_s[-1] for run in read_profile(Path(path)).runs]))
    for runs in (60, 120, 300, 1000):
        series = draw(DRIFTS["independent"], runs)
        kept = [bound_of(each).lower_bound(independent_deadline_s(each)) >= PROBABILITY for each in series]
        print(
            f"{runs} independent runs: {100 * np.mean(kept):.1f} % of the tightest claims are still granted"
        )
    against_the_simulation(np.random.default_rng(0))


if __name__ == "__main__":
    main()
