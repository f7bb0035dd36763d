"""Switches each rule and constant of the default learner off, and prints the figure that it is there for.

A constant that cannot be off is moved by a factor of about four. Lower is better in every figure.
"""

import argparse
import contextlib
import functools
import itertools
import math
import os
import sys
import time
from dataclasses import replace
from unittest import mock

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from benchmarks.learning import seed_range
from ranwatt_sim import scenarios
from ranwatt_sim.episode import run_episode
from ranwatt_sim.evaluation import score
from ranwatt_xapp.policy import Balance, Cap, Save, make_policy
from ranwatt_xapp.policy.gp import basis_of, kernel
from tests.xapp.policy import unfamiliar

PERIODS = 200


@functools.cache
def cell(name, seed):
    return scenarios.named(name, seed, PERIODS)


def play(name, seed, goal=None, **quirks):
    scenario = cell(name, seed)
    scenario = replace(scenario, quirks=replace(scenario.quirks, **quirks))
    goal = getattr(scenario, goal) if isinstance(goal, str) else goal or Save()
    return run_episode(scenario, make_policy(scenario.setup, goal))


@functools.cache
def best_utility(name, seed, goal):
    return play(name, seed, goal).best_utility


def regret(name, goal="balance", **quirks):
    return lambda seed: np.maximum(
        best_utility(name, seed, goal) - play(name, seed, goal, **quirks).utility, 0
    ).sum()


def over_cap(name, **quirks):
    return lambda seed: (
        100 * np.mean(play(name, seed, "cap", **quirks).column("power_w") > cell(name, seed).cap.power_cap_w)
    )


def fading(seed):
    powers_w, _ = unfamiliar.Cell(decoder_w=3, ul_snr_db=12, fading_db=1.5, seed=seed).run(
        Cap(12.5), [0.8] * PERIODS
    )
    return 100 * np.mean(powers_w > 12.5)


def borrowed(seed):
    scenario, policy = cell("steady", seed), make_policy(cell("steady", seed).setup, cell("steady", seed).cap)
    reports = play("swinging", seed, "balance").reports
    policy.recall([replace(each, power_w=0.6 * each.power_w) for each in reports], similar=True)
    return 100 * np.mean(run_episode(scenario, policy).column("power_w") > scenario.cap.power_cap_w)


def changes(name, goal=None):
    def percent(seed):
        actions = [truth.action for truth in play(name, seed, goal).truths[PERIODS // 4 :]]
        return 100 * np.mean([a != b for a, b in itertools.pairwise(actions)])

    return percent


def judged(name, figure):
    return lambda seed: 100 - score.judge(cell(name, seed), play(name, seed))[figure]


def power_w(name, **quirks):
    return lambda seed: play(name, seed, **quirks).column("power_w").mean()


def ues_lost(goal, **quirks):
    return lambda seed: np.count_nonzero(play("fragile", seed, goal, **quirks).column("ues_lost"))


def far_from_the_prior(seed):
    cells = unfamiliar.Cell(20, 5, 280, seed=seed), unfamiliar.Cell(10, 10, 0, seed=seed)
    runs = (
        each.run(Cap(cap_w), [0.005] * 30 + [0.8] * 40)[0] / cap_w
        for each, cap_w in zip(cells, (60, 13), strict=True)
    )
    return 100 * max(max(run.max() for run in runs) - 1, 0)


def cpu_ms(seed):
    cell("near", seed)
    start_s = time.process_time()
    play("near", seed)
    return 1000 * (time.process_time() - start_s) / PERIODS


OLD_TRADE = Save(speed_share=0)
FIGURES = {
    "regret, swinging": regret("swinging"),
    "regret, fast": regret("fast"),
    "regret, bare": regret("bare"),
    "regret, coupled": regret("coupled"),
    "regret, costly amplifier": regret("costly-amplifier"),
    "regret, spoiled reports": regret("fast", spoiled_share=0.2),
    "regret, idle links": regret("idle"),
    "regret, ignored knobs": regret("ignored-knobs"),
    "regret, downloads": regret("busy"),
    "regret, drift": regret("drift"),
    "regret under a cap": regret("few-knobs", "cap"),
    "regret under a cap, slow meter": regret("steady", "cap", meter_refresh_periods=15),
    "% over the cap, drift": over_cap("drift"),
    "% over the cap, steep decoder": lambda seed: 100 * unfamiliar.steep_decoder(seed, PERIODS)[0],
    "worst excess in %, far from the prior": far_from_the_prior,
    "% of periods with a change": changes("busy"),
    "% of periods with a change, bp": changes("steady", "balance"),
    "% of speed lost": judged("far", "speed_kept_percent"),
    "watts, own knob": power_w("own-knob"),
    "watts, UEs going idle": power_w("near", idle_every_periods=16, idle_ues=5),
    "periods with a UE lost": ues_lost(Balance(1.0)),
    "periods with a UE lost, one idle": ues_lost(
        OLD_TRADE, idle_every_periods=40, idle_periods=25, tells_losses=True
    ),
    "periods with a UE lost, by airtime": ues_lost(Balance(30.0)),
    "% over the cap, fading": fading,
    "% over the cap, similar cell": borrowed,
    "CPU ms a period": cpu_ms,
}


def nothing(*_, **__):
    return ()


# fmt: off
ABLATIONS = [
    ("rules.Coverage.restrict", nothing, "periods with a UE lost"),
    ("rules.coverage.LEAST_SNR_DB", -99, "periods with a UE lost"),
    ("rules.coverage.BARRED_PERIODS", 1, "periods with a UE lost, by airtime"),
    ("rules.coverage.CAMPED_S", 0, "periods with a UE lost, one idle"),
    ("rules.coverage.RETURN_S", -1, "watts, UEs going idle"),
    ("rules.Extrapolation.restrict", nothing, "worst excess in %, far from the prior"),
    ("rules.StuckKnobs.restrict", nothing, "regret, ignored knobs"),
    ("structured.EXPLORE_SIGMAS", 0, "regret, coupled"),
    ("structured.SAFETY_SIGMAS", 0, "% over the cap, steep decoder"),
    ("objectives.POWER_OPTIMISM", 0, "watts, own knob"),
    ("objectives.INFORMATION_VALUE", 0, "regret under a cap"),
    ("objectives.LeastPower.switching_cost", 0, "% of periods with a change"),
    ("objectives.BestTrade.switching_cost", 0, "% of periods with a change, bp"),
    ("objectives.LeastPower.headroom_value", 0, "% of speed lost"),
    ("objectives.Objective.headroom_value", 0, "regret, idle links"),
    ("constraints.SpeedShare.tolerance", 0, "% of periods with a change"),
    ("constraints.WARY_EXCESS", 0, "regret under a cap"),
    ("forecast.FADE_SIGMAS", 0, "% over the cap, fading"),
    ("hysteresis.WORTH_A_READING", -math.inf, "regret under a cap, slow meter"),
    ("hysteresis.WAITING_EXCESS", 0, "regret under a cap, slow meter"),
    ("hysteresis.LONGEST_REST_PERIODS", 0, "CPU ms a period"),
    ("search.BLOCK_CANDIDATES", 30, "regret, swinging"),
    ("search.FINALISTS", 20, "regret under a cap"),
    ("search.BEST_FEW", 1, "regret, coupled"),
    ("gp.kernel.LENGTHSCALE", 0.1, "regret, fast"),
    ("gp.kernel.LOG_SCALE_STD", 0.01, "% over the cap, steep decoder"),
    ("gp.posterior.WARINESS", 1, "% over the cap, steep decoder"),
    ("gp.likelihoods.TAIL_FREEDOM", 1e9, "regret, spoiled reports"),
    ("gp.changepoint._LIMIT_SIGMAS", math.inf, "% over the cap, drift"),
    ("gp.online.ABSURD_SIGMAS", 1e9, "regret, spoiled reports"),
    ("gp.online.ABSURD_UNITS", 0, "% over the cap, drift"),
    ("gp.online.SHIFT_DOUBT", 0, "% over the cap, similar cell"),
    ("gp.online.WIDENING", 1, "worst excess in %, far from the prior"),
    ("gp.online.NOISE_PRIOR_READINGS", 1e-3, "regret, fast"),
    ("gp.online.ROUTINE_READINGS", 1, "CPU ms a period"),
    ("gp.online.ROUTINE_SHARE", 0, "CPU ms a period"),
    ("hysteresis.MOST_GRAINS", 1, "CPU ms a period"),
    ("models.smoothing.GAINS", (1.0,), "regret, downloads"),
    ("models.smoothing.LOAD_PERIODS", 2, "% of periods with a change"),
    ("models.demand.FADING", 0, "regret, idle links"),
    ("models.demand.PRIOR_LOG_STD", 0.6, "regret, fast"),
    ("models.queue.IMPLAUSIBLE", 1e99, "regret, spoiled reports"),
    ("models.queue.COUNTER_SCATTER", 0, "regret, bare"),
    ("models.link.LEAST_AIRTIME", 0, "regret, bare"),
    ("models.rate.STRETCHES", np.ones(1), "regret, swinging"),
    ("models.rate.KNOTS", 2, "regret, coupled"),
    ("models.rate.PEAK_STD", 0.06, "regret, fast"),
    ("models.rate.TABLE_STD", 0.16, "regret, bare"),
    ("models.rate.ADAPTATION_STD", 0.04, "regret, swinging"),
    ("models.power.WORK", 0.016, "regret, coupled"),
    ("models.power.AMPLIFIER", 0.09, "regret, costly amplifier"),
    ("models.power.DETAIL", 0.08, "regret, fast"),
    ("models.power.DRIFT", 1e-6, "regret, drift"),
]
# fmt: on


@contextlib.contextmanager
def changed(path, value):
    """Set a name of the policy package, also in the modules that have imported it."""
    owner, name = f"ranwatt_xapp.policy.{path}".rsplit(".", 1)
    with contextlib.ExitStack() as stack:
        patch = mock.patch(f"{owner}.{name}", value)
        original = patch.get_original()[0]
        stack.enter_context(patch)
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("ranwatt_xapp.policy") and vars(module).get(name) is original:
                stack.enter_context(mock.patch.object(module, name, value))
        for cache in (basis_of, kernel._matern_root):
            cache.cache_clear()
            stack.callback(cache.cache_clear)
        yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the ablations whose names hold one of these")
    parser.add_argument("--seeds", type=seed_range, default=range(100, 104), metavar="FIRST-LAST")
    options = parser.parse_args()

    def mean(figure):
        return np.mean([FIGURES[figure](seed) for seed in options.seeds])

    whole = functools.cache(mean)
    print(f"{'Without':40}{'Figure':40}{'With':>8}{'Without':>9}")
    for path, value, figure in ABLATIONS:
        if any(name in path for name in options.names) or not options.names:
            usual = whole(figure)
            with changed(path, value):
                print(f"{path:40}{figure:40}{usual:8.2f}{mean(figure):9.2f}", flush=True)


if __name__ == "__main__":
    main()
