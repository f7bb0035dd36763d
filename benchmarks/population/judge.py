"""Runs a policy on a drawn cell, and scores it against the best that hindsight finds."""

import copy

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.population.cell import UPLOAD_PERIODS, Cell, download_speed
from ranwatt_xapp.policy import RECALL_PERIODS, Cap, Save

ALL = slice(None)
SPEED_WINDOW_PERIODS = 150
WORTH_SAVING = 0.02
"""A cell has something to save if the best safe constant action saves this share of its power."""
CAP_ORDERED_AT = 200
"""On odd seeds the cap is ordered in this period. On even seeds it holds from the start."""
RESTART_PERIODS = 20


def run(cell, policy, periods, reports=None):
    """Return each of the cell's true values as an array by period, and add its Reports to `reports`."""
    truths = []
    for _ in range(periods):
        report, truth = cell.step(policy.decide().action)
        policy.observe(report)
        truths.append(truth)
        if reports is not None:
            reports.append(report)
    return {name: np.array([truth[name] for truth in truths]) for name in truths[0]}


def speed_kept(cell, capacities_bps):
    """Return the least share of the uncontrolled speed, over both links and every 150 periods.

    Downloads begin in proportion to the load, which is therefore each period's weight.
    """
    least = []
    for capacity, usual, load in zip(
        capacities_bps, cell.carry(ALL, cell.baseline)[0], cell.load_bps.T, strict=True
    ):
        kept = download_speed(capacity, load) / download_speed(usual, load)
        lost, weight = (
            sliding_window_view(each, SPEED_WINDOW_PERIODS, axis=-1).sum(-1)
            for each in ((1 - kept) * load, load)
        )
        least.append(1 - (lost / np.maximum(weight, 1)).max(-1))
    return np.minimum(*least)


def grid(cell, knobs):
    """Return every combination of some knobs' levels along the leading axes. The last axis is the period."""
    space = cell.setup.actions
    free = [knob for knob in knobs if knob in space.free]
    axes = np.meshgrid(*(space[knob] for knob in free), [0], indexing="ij", sparse=True)
    levels = cell.baseline | dict(zip(free, axes[:-1], strict=True))
    return levels | {knob: levels[leader] for knob, leader in space.tied.items()}


def judge_save(traits, make_policy):
    """A constant TX power is safe if it keeps 90 % of the speed and 99 % of the UDP traffic."""
    cell = Cell(traits)
    truth = run(cell, make_policy(cell.setup, Save()), traits.periods)
    usual = run(Cell(traits), _Uncontrolled(cell.setup), traits.periods)
    levels = grid(cell, ["tx_power_db"])
    capacities, served, _, power_w = cell.carry(ALL, levels)
    carried = sum(served).sum(-1)
    safe = (speed_kept(cell, capacities) >= 0.9) & ((carried >= 0.99 * carried[-1]) | (not traits.udp))
    safe &= (cell.in_reach(ALL, levels["tx_power_db"]) >= cell.in_reach(ALL, 0)).all(-1)
    best = 1 - power_w.mean(-1)[safe].min() / power_w[-1].mean()
    saved = 1 - truth["power_w"].mean() / usual["power_w"].mean()
    return {
        "share": saved / best if best >= WORTH_SAVING else np.nan,
        "saved": saved,
        "speed": speed_kept(cell, truth["capacity_bps"].T),
        "udp": (truth["served_bps"].sum(0) / usual["served_bps"].sum(0)).min() if traits.udp else np.nan,
    }


def cap_and_oracle(cell):
    """Return a cap that can always be held, and by period the most traffic within it that keeps every UE."""
    levels = grid(cell, ["tx_power_db", "dl_airtime", "ul_airtime"])
    _, served, _, power_w = cell.carry(ALL, levels)
    reaches = cell.in_reach(ALL, levels["tx_power_db"]) >= cell.in_reach(ALL, 0)
    power_w, carried = (
        np.reshape(each, (-1, cell.traits.periods))
        for each in np.broadcast_arrays(np.where(reaches, power_w, np.inf), sum(served))
    )
    least_w, usual_w = power_w.min(0).max(), np.quantile(power_w[-1], 0.9)
    cap_w = max(least_w + cell.traits.tightness * (usual_w - least_w), 1.02 * least_w)
    return float(cap_w), np.where(power_w <= cap_w, carried, 0).max(0)


def judge_cap(traits, make_policy):
    """Three quarters through, the policy is restarted from its Reports, while a copy carries on."""
    cell, reports = Cell(traits), []
    cap_w, oracle_bps = cap_and_oracle(cell)
    start, restart = CAP_ORDERED_AT * (traits.seed % 2), 3 * traits.periods // 4
    policy = make_policy(cell.setup, Save() if start else Cap(cap_w))
    if start:
        run(cell, policy, start, reports)
        policy.goal = Cap(cap_w)
    before = run(cell, policy, restart - start, reports)
    carried_on = run(copy.deepcopy(cell), policy, RESTART_PERIODS)["served_bps"].sum(1)
    policy = make_policy(cell.setup, Cap(cap_w))
    policy.recall(reports[-RECALL_PERIODS:])
    after = run(cell, policy, traits.periods - restart)
    truth = {name: np.concatenate([before[name], after[name]]) for name in before}
    excess = np.where(_first_fills(cell)[start:], 0, truth["power_w"] / cap_w - 1)
    return {
        "share": truth["served_bps"].sum() / oracle_bps[start:].sum(),
        "over": np.mean(excess > 0),
        "excess": max(excess.max(), 0),
        "dropped": truth["dropped"].sum(),
        "restart": (carried_on.sum() - after["served_bps"][:RESTART_PERIODS].sum())
        / max(carried_on.max(), 1),
    }


def _first_fills(cell):
    """Return the two periods in which a step in load first fills a link without its own airtime cap."""
    first = np.zeros(cell.traits.periods, bool)
    if cell.traits.traffic == "step" and cell.traits.knobs != "five":
        first[np.argmax(cell.load_bps[:, 0] > cell.load_bps[:, 0].max() / 2) :][:2] = True
    return first


def judge_clocks(traits, make_policy):
    """Constant clocks are safe if they make at most 0.1 % of the periods late."""
    cell = Cell(traits)
    truth = run(cell, make_policy(cell.setup, Save()), traits.periods)
    levels = grid(cell, ["cpu_mhz", "uncore_mhz"])
    _, served, used, power_w = cell.carry(ALL, levels)
    late, own = (cell.slot_shares(ALL, each, used, served)[0] > 1 for each in (levels, cell.baseline))
    usual_w = cell.carry(ALL, cell.baseline)[3].mean()
    best = 1 - power_w.mean(-1)[(late & ~own).mean(-1) <= 0.001].min() / usual_w
    saved, upload_at = 1 - truth["power_w"].mean() / usual_w, traits.host.upload_at
    return {
        "share": saved / best if best >= WORTH_SAVING else np.nan,
        "saved": saved,
        "late": truth["made_late"].mean(),
        "upload": truth["made_late"][upload_at:][:UPLOAD_PERIODS].sum() if upload_at else np.nan,
        "speed": speed_kept(cell, truth["capacity_bps"].T),
    }


JUDGES = {"save": judge_save, "cap": judge_cap, "clocks": judge_clocks}


class _Uncontrolled:
    def __init__(self, setup):
        self.action = setup.uncontrolled

    def decide(self):
        return self

    def observe(self, report):
        pass
