"""Words the last sentence of ``calibrate``: what the default goal would save, or why that is unknown."""

from typing import Final

from ranwatt_agent.node.calibration.default_goal import SPEED_SHARE, TX_POWER_LOWERED_SHARE, Choice
from ranwatt_agent.node.calibration.effects import Effect, mean
from ranwatt_agent.node.calibration.experiment import KnobCalibration
from ranwatt_agent.node.calibration.trials import measured_w
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.radio.carrier import LINKS, Carrier

_UNKNOWN: Final = "calibrate cannot tell what the default goal would save"
_DOCTOR: Final = "`ranwatt-agent doctor --config FILE`"
_SMALL_SHARE: Final = 0.02
"""If the saving is certainly under this share of the power, no longer calibration is suggested."""


def verdict(calibration: KnobCalibration) -> str:
    usual_w, choice = mean(calibration.baseline, "power_w"), calibration.choice
    if calibration.stopped and not calibration.saving:
        return f"{_UNKNOWN}, because it was stopped early: run it again to its end."
    if usual_w is None or choice is None:
        return f"{_UNKNOWN}, because {_why_no_power(calibration)}."
    if links := _links_of_unknown_peak(calibration):
        keys = " and ".join(f"station.{link}_peak_bps" for link in links)
        remedy = f"give {keys}, which `ranwatt-agent init` prints"
        return f"{_UNKNOWN}, because users' speed depends on the cell's peak rate: {remedy}."
    if choice.setting.action == calibration.baseline.action:
        return _without_a_setting(calibration, usual_w)
    if choice.setting.given_up or calibration.saving is None:
        cause = choice.setting.note or "the meter measured too few trials"
        return f"{_UNKNOWN}, because its setting could not be measured ({cause}): {_longer(calibration)}."
    return _with_a_setting(calibration, choice, calibration.saving, usual_w)


def _links_of_unknown_peak(calibration: KnobCalibration) -> list[str]:
    """Return the links in use that a knob can slow, and whose peak rate is neither declared nor measured."""
    carrier, baseline = Carrier.of(calibration.setup), calibration.baseline
    knobs = {one.knob for one in calibration.treatments} - set(CLOCKS)
    knobs |= {knob for knob, leader in calibration.setup.actions.tied.items() if leader in knobs}
    of_other_link = {"dl": {"ul_mcs", "ul_airtime"}, "ul": {"dl_mcs", "dl_airtime", "tx_power_db"}}
    return [
        link
        for link in LINKS
        if knobs - of_other_link[link]
        and mean(baseline, f"{link}_bps")
        and not (carrier[link].peak_is_known or link in baseline.links)
    ]


def _with_a_setting(calibration: KnobCalibration, choice: Choice, effect: Effect, usual_w: float) -> str:
    action, baseline = choice.setting.action, calibration.baseline.action
    share = TX_POWER_LOWERED_SHARE if action.tx_power_db < baseline.tx_power_db else 1.0
    saving_w, margin_w = -share * effect.change, share * effect.margin
    if not (effect.measurable and saving_w > 0):
        return _at_most(calibration, saving_w + margin_w, usual_w)
    moved = [knob for knob in calibration.setup.actions.free if action[knob] != baseline[knob]]
    levels = " and ".join(f"{calibration.name(knob)} = {action[knob]:.15g}" for knob in moved)
    return (
        f"At this load the default goal would save about {saving_w:.2f} W (± {margin_w:.2f}), which is "
        f"{100 * saving_w / usual_w:.1f} % of {_power(calibration, usual_w)}, with {levels}, "
        f"where users keep an estimated {100 * min(choice.speed_share, 1):.0f} % of their speed."
    )


def _without_a_setting(calibration: KnobCalibration, usual_w: float) -> str:
    treatments = calibration.treatments
    clocks = {one.knob for one in treatments if one.knob in CLOCKS}
    if untimed := sorted(clock for clock in clocks if not calibration.trials.slot_peaks(clock)):
        return f"{_UNKNOWN}, because no slot was timed for lowering {untimed[0]}: {_DOCTOR} says why."
    if not calibration.baseline.links and any(one.knob not in CLOCKS for one in treatments):
        return f"{_UNKNOWN}, because the UEs gave no CQI, from which their speed is judged: run {_DOCTOR}."
    keeping = [one for one in treatments if one.knob not in CLOCKS and one.links and not one.given_up]
    keeping = [one for one in keeping if min(link.speed_share for link in one.links.values()) >= SPEED_SHARE]
    if any("power_w" not in one.effects for one in keeping):
        return f"{_UNKNOWN}, because too few trials were measured: {_longer(calibration)}."
    effects = [one.effects["power_w"] for one in keeping]
    if (most_w := max((effect.margin - effect.change for effect in effects), default=0.0)) >= 0.005:
        return _at_most(calibration, most_w, usual_w)
    slots = " and every slot in time" if clocks else ""
    return (
        f"At this load the default goal would save nothing (0 W, 0 % of {_power(calibration, usual_w)}), "
        f"because no setting that keeps {100 * SPEED_SHARE:.0f} % of users' speed{slots} draws less."
    )


def _at_most(calibration: KnobCalibration, most_w: float, usual_w: float) -> str:
    most_w = max(most_w, 0.0)
    bound = f"{most_w:.2f} W, which is {100 * most_w / usual_w:.1f} % of {_power(calibration, usual_w)}"
    if most_w <= _SMALL_SHARE * usual_w:
        return f"At this load the default goal would save at most {bound}."
    return f"{_UNKNOWN}, because the readings are too noisy to rule out {bound}: {_longer(calibration)}."


def _why_no_power(calibration: KnobCalibration) -> str:
    reports, refresh = calibration.trials.reports, calibration.trials.refresh
    if not calibration.baseline.blocks:
        return f"the baseline could not be held ({calibration.baseline.note}): run {_DOCTOR}"
    if all(measured_w(report) is None for report in reports):
        return f"the meter gave no readings: {_DOCTOR} says why"
    return (
        f"the meter is frozen, too coarse, or too slow for a period of {calibration.setup.period_ms} ms (its "
        f"reading changed {len(refresh.changes)} times in {refresh.periods} periods): "
        "refresh it more often or raise period_ms, and run calibrate again"
    )


def _power(calibration: KnobCalibration, usual_w: float) -> str:
    measured, modelled = (mean(calibration.baseline, name) for name in ("measured_w", "modelled_w"))
    origin = "measured" if modelled is None else "modelled" if measured is None else "partly modelled"
    return f"the {origin} {usual_w:.2f} W"


def _longer(calibration: KnobCalibration) -> str:
    return f"run it again with --blocks {min(4 * calibration.blocks, 1000)}"
