import numpy as np

from ranwatt_agent.profiles import Profile, Run

CONTEXTS = {"allocation=2MB,input=a": 400, "allocation=8MB,input=a": 100}


def ramp(runs=20, seed=0, contexts=CONTEXTS):
    """Runs of two 40 ms cycles whose misses per 10 ms rise from each context's level to 1.8 times that."""
    rng = np.random.default_rng(seed)
    made = []
    for context, level in contexts.items():
        for index in range(runs):
            time_s = (np.arange(1, 9) / 100 + rng.uniform(0, 1e-4, 8)).round(9)
            counts = np.column_stack([rng.poisson(level * (1 + 10 * time_s)), rng.poisson(0.1, 8)]) * 1.0
            made.append(Run(str(index), time_s, counts, context, np.array([[0, 0.04], [0.05, 0.08]])))
    return Profile(("llc_misses", "page_faults"), made, {"interval_s": 0.01, "cpu": "synthetic"})
