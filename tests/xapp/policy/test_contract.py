"""What every model promises under every goal."""

import math
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report
from ranwatt_xapp.config import CellConfig, Config
from ranwatt_xapp.policy import Balance, Cap, Model, Save, Settings, make_policy
from tests.xapp import toys

GOALS = [Save(), Balance(0.2), Cap(13.0)]
SPACES = [
    toys.SPACE,
    ActionSpace((0.0,), (28,), (1.0,), (23,), (1.0,)),
    ActionSpace((-30.0, 0.0), (28,), (0.0, 0.5, 1.0), (28,), (0.0, 0.5, 1.0), shared_airtime=True),
    ActionSpace.full(),
]
models = pytest.mark.parametrize("model", Model)


def goals_of(model):
    return GOALS[1:] if model is Model.PUBLISHED else GOALS


def run(policy, periods, **changes):
    decisions = []
    for sequence in range(1, periods + 1):
        decisions.append(policy.decide())
        policy.observe(toys.report(sequence, decisions[-1].action, **changes))
    return decisions


def anything(usual):
    return st.one_of(usual, usual, st.sampled_from([None, 0.0, -1.0, 1e-9, 1e11, math.nan, math.inf]))


rates = anything(st.floats(0, 4e7))
links = st.builds(
    Link,
    cqi_mean=anything(st.floats(0, 15)),
    cqi_variance=anything(st.floats(0, 9)),
    arrivals_bps=rates,
    throughput_bps=rates,
    backlog_bits=st.none() | st.integers(0, 10**10),
    arrivals_admitted_only=st.booleans(),
    cqi_worst=anything(st.floats(0, 15)),
    airtime_used=anything(st.floats(0, 1)),
)
reports = st.builds(
    Report,
    st.just(1),
    st.sampled_from([None, "as asked", "as asked", Action(-7.5, 3, 0.0, 28, 0.33), Action(9, 99, 2, 0, 0)]),
    links,
    links,
    anything(st.floats(5, 400)),
    ue_count=st.none() | st.integers(0, 3),
)


@models
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.sampled_from(GOALS), st.sampled_from(SPACES), st.lists(reports, min_size=4, max_size=14))
def test_any_reports_give_declared_actions_and_finite_estimates(model, goal, space, stream):
    assume(goal in goals_of(model))
    policy = make_policy(toys.setup(actions=space), goal, Settings(model))
    for report in stream:
        decision = policy.decide()
        assert decision.action in space and decision.fallback in space and decision.reason
        for estimate in (decision.power_w, decision.dl_throughput_bps, decision.ul_throughput_bps):
            assert estimate is None or (math.isfinite(estimate.mean) and 0 <= estimate.std < math.inf)
        policy.observe(replace(report, applied=decision.action) if report.applied == "as asked" else report)


@models
def test_it_starts_uncontrolled_or_under_a_cap_from_the_initial_safe_action(model):
    safe, baseline = Action(-3.0, 8, 0.2, 8, 0.2), Action(0.0, 28, 1.0, 20, 1.0)
    setup = toys.setup(initial_safe=(safe,), baseline=baseline)
    first = [make_policy(setup, goal, Settings(model)).decide().action for goal in goals_of(model)]
    assert first == [*[baseline] * (len(first) - 1), safe]


def test_the_published_model_refuses_the_goal_that_the_paper_lacks():
    with pytest.raises(InputError, match="has no save policy"):
        make_policy(toys.setup(), Save(), Settings(Model.PUBLISHED))
    with pytest.raises(InputError, match="has no save policy"):
        Config(defaults=CellConfig(settings=Settings(Model.PUBLISHED)))


@models
def test_impossible_values_are_named_and_change_nothing(model):
    clean, spoiled = (make_policy(toys.setup(), Cap(13.0), Settings(model)) for _ in range(2))
    run(clean, 10), run(spoiled, 10)
    report = toys.report(11)
    clean.observe(replace(report, power_w=None, uplink=replace(report.uplink, cqi_mean=None)))
    named = spoiled.observe(replace(report, power_w=0.0, uplink=replace(report.uplink, cqi_mean=77)))
    assert named == ("power_w", "uplink.cqi_mean")
    assert spoiled.decide() == clean.decide()


@pytest.mark.parametrize(("model", "goal"), [(m, goal) for m in Model for goal in goals_of(m)], ids=str)
def test_tx_power_is_not_traded_against_a_reading_that_cannot_see_it(model, goal):
    safe = Action(0.0, 8, 0.2, 8, 0.2)
    setup = toys.setup(power_excludes_radio=True, initial_safe=(safe,))
    decisions = run(make_policy(setup, goal, Settings(model)), 18)
    assert {decision.action.tx_power_db for decision in decisions} == {0}


@models
def test_recall_resumes_and_does_nothing_once_live(model):
    history = [toys.report(sequence, action) for sequence, action in enumerate(list(toys.SPACE)[::13], 1)]
    resumed = make_policy(toys.setup(), Cap(20.0), Settings(model))
    resumed.recall(history)
    decision = resumed.decide()
    assert decision.power_w.mean == pytest.approx(toys.report(0, decision.action).power_w, rel=0.1)

    live, untouched = (make_policy(toys.setup(), Cap(20.0), Settings(model)) for _ in range(2))
    run(live, 3), run(untouched, 3)
    live.recall(history)
    assert live.decide() == untouched.decide()
