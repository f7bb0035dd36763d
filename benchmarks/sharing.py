"""How close `share` and `recommend` come to the best, given a few of each program's allocations.

    python benchmarks/sharing.py FOLDER

FOLDER holds NAME-train.csv and NAME-holdout.csv for each program. Together the two cover a whole grid of
cache_ways and memguard_mibps. The models see only the first, and brute force on both gives the best.
"""

import itertools
import sys
from pathlib import Path

import numpy as np

from ranwatt_agent.models import fit_model
from ranwatt_agent.profiler.advice.bound import Requirement
from ranwatt_agent.profiler.advice.deadline import advise
from ranwatt_agent.profiler.advice.sharing import SharingProgram, best_split
from ranwatt_agent.profiler.campaign.labels import read_label
from ranwatt_agent.profiles import read_profile

HOSTS = list(itertools.product((16, 20, 28), (1152, 1440, 2160)))  # Ways and MiB/s.
RESOURCES = ("cache_ways", "memguard_mibps")


def true_times_s(*paths):
    runs = [run for path in paths for run in read_profile(path).runs]
    return {tuple(read_label(run.context, {}).allocation.amounts.values()): run.time_s[-1] for run in runs}


def timings_of(model):
    return {label: fitted.timing for label, fitted in model.fitted.items()}


def least_total_s(tables, ways, mibps):
    """Try every allocation of each program, keeping the least time for each pair of summed amounts."""
    totals = {(0, 0): 0.0}
    for table in tables:
        before, totals = totals, {}
        for ((w, b), so_far_s), ((own_w, own_b), time_s) in itertools.product(before.items(), table.items()):
            if (key := (w + own_w, b + own_b))[0] <= ways and key[1] <= mibps:
                totals[key] = min(totals.get(key, np.inf), so_far_s + time_s)
    return min(totals.values())


def splits(models, truths):
    programs = {
        name: SharingProgram(name, timings_of(model), {}, RESOURCES) for name, model in models.items()
    }
    mixes = [mix for count in (2, 3, 4) for mix in itertools.combinations_with_replacement(models, count)]
    excess, even = [], []
    for mix, (ways, mibps) in itertools.product(mixes, HOSTS):
        own, tables = [programs[name] for name in mix], [truths[name] for name in mix]
        chosen = [tuple(each.allocation.amounts.values()) for each in best_split(own, ways, mibps, None)]
        best_s = least_total_s(tables, ways, mibps)
        excess.append(sum(table[key] for table, key in zip(tables, chosen, strict=True)) / best_s - 1)
        equal = max(key for key in tables[0] if key[0] <= ways / len(mix) and key[1] <= mibps / len(mix))
        even.append(sum(table[equal] for table in tables) / best_s - 1)
    for name, values in (("share", excess), ("an even split", even)):
        print(f"{len(values)} cases, {name}: {np.mean(values):.2%} over the best, {max(values):.2%} at worst")


def suggestions(name, model, truth):
    """Each allocation has one run, which proves a probability of 0.5 at 50 % confidence."""
    profiled, named, late, count = [], [], 0, 0
    for deadline_s in np.quantile(list(truth.values()), (np.arange(50) + 0.5) / 50):
        advice = advise(timings_of(model), {"duration_s": None}, Requirement(deadline_s, 0.5, 0.5))
        if not advice.choice:  # Only an unprofiled allocation is this fast.
            continue
        needed = min(key for key, time_s in truth.items() if time_s <= deadline_s)
        choice = final = tuple(advice.choice.allocation.amounts.values())
        if advice.worth_confirming:
            suggested, count = tuple(advice.worth_confirming.amounts.values()), count + 1
            late += truth[suggested] > deadline_s
            final = suggested if truth[suggested] <= deadline_s else choice
        profiled.append(np.divide(choice, needed) - 1)
        named.append(np.divide(final, needed) - 1)
    before, after = (
        "{:+.1%} ways and {:+.1%} bandwidth".format(*np.mean(each, axis=0)) for each in (profiled, named)
    )
    print(f"{name}, {len(named)} deadlines: {count} suggestions, of which {late} would miss")
    print(f"  against the smallest, the profiled choice takes {before}; after confirming, {after}")


def main(folder):
    pairs = {
        path.name.removesuffix("-train.csv"): (path, path.with_name(path.name.replace("train", "holdout")))
        for path in sorted(folder.glob("*-train.csv"))
        if "cache_ways" in path.read_text()
    }
    models = {name: fit_model(read_profile(train)) for name, (train, _) in pairs.items()}
    truths = {name: true_times_s(*paths) for name, paths in pairs.items()}
    splits(models, truths)
    for name, model in models.items():
        suggestions(name, model, truths[name])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
