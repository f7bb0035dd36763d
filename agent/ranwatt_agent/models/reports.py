"""What `describe`, `predict` and `validate` print: each as plain data for JSON, and as text."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ranwatt_agent.bridge import Prediction
from ranwatt_agent.bridge.scores import margin
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.held_out import HeldOut
from ranwatt_agent.models.model import FEW_RUNS, Model, find_counter
from ranwatt_agent.models.unprofiled import Unprofiled
from ranwatt_agent.models.validation import Validation
from ranwatt_common.text import printable

Json = dict[str, Any]

_PREDICTORS = {
    "model": "this model",
    "published": "published settings",
    "nearest": "nearest snapshot",
    "mixture": "mixture of neighbours",
    "sampled": "training runs",
}
_ERRORS = {"curve_l1": "curve L1", "run_time": "run time", "in_interval": "in 90 % interval", "w2": "W2"}


def describe_model(model: Model) -> Json:
    contexts = [
        {
            "context": context,
            "runs": fitted.runs,
            "predictor": fitted.predictor,
            "interval_s": fitted.interval_s,
            "snapshot_times_s": fitted.bridge.snapshots.times_s.tolist(),
            "iterations": max(len(coupling.hilbert) for coupling in fitted.bridge.couplings),
            "marginal_error": max(coupling.marginal_error for coupling in fitted.bridge.couplings),
        }
        for context, fitted in model.fitted.items()
    ]
    return {
        "counters": list(model.counters),
        "contexts": contexts,
        "ranges": model.ranges,
        "metadata": dict(model.metadata),
    }


def model_text(report: Json) -> str:
    rows = [["context", "runs", "snapshots", "from_s", "to_s", "iterations", "marginal_error", "predictor"]]
    for entry in report["contexts"]:
        times_s = entry["snapshot_times_s"]
        numbers = entry["runs"], len(times_s), times_s[0], times_s[-1], entry["iterations"]
        error = f"{entry['marginal_error']:.1e}"
        rows.append([entry["context"] or "-", *(f"{n:.9g}" for n in numbers), error, entry["predictor"]])
    ranges = [f"also predicts {each}" for each in report["ranges"]]
    return "\n".join([f"counters: {', '.join(report['counters'])}", aligned(rows), *ranges])


def describe_forecast(forecast: Fitted | Unprofiled, levels: Sequence[float]) -> Json:
    """Return whether an allocation was profiled, and the quantiles of its run and cycle times in seconds."""
    report: Json = {"interval_s": forecast.interval_s, "profiled": isinstance(forecast, Fitted)}
    if isinstance(forecast, Unprofiled):
        report |= {"allocations": len(forecast.family.members), "left_out_error": forecast.left_out_error}
    else:
        report["runs"] = forecast.runs
    for name, times in (("run_time_s", forecast.run_time_s), ("cycle_time_s", forecast.cycle_time_s)):
        if times:
            report[name] = dict(
                zip((f"{q:.12g}" for q in levels), times.quantiles(levels)[:, 0].tolist(), strict=True)
            )
    return report


def forecast_text(report: Json) -> str:
    lines = [
        f"{name}: " + ", ".join(f"p{100 * float(level):g} {s:.4g}" for level, s in report[name].items())
        for name in ("run_time_s", "cycle_time_s")
        if name in report
    ]
    if not report["profiled"]:
        lines.append(
            f"Not profiled: predicted from {report['allocations']} allocations. The leave-one-out error "
            f"of the time is {100 * report['left_out_error']:.1f} % on average."
        )
    elif report["runs"] == 1:
        lines.append("Profiled with one run, so the quantiles show nothing of how runs differ.")
    elif report["runs"] < FEW_RUNS:
        lines.append(
            f"Profiled with {report['runs']} runs. A 90 % band needs {FEW_RUNS}, so these are too narrow."
        )
    return "\n".join(lines)


def describe_prediction(
    prediction: Prediction, counters: Sequence[str], levels: Sequence[float], limits: Mapping[str, float]
) -> Json:
    by_index = {find_counter(name, counters): limit for name, limit in limits.items()}
    quantiles = prediction.quantiles(levels)
    entries = {
        counter: {
            "mean": float(prediction.mean[index]),
            "quantiles": dict(zip((f"{q:.12g}" for q in levels), quantiles[:, index].tolist(), strict=True)),
        }
        for index, counter in enumerate(counters)
    }
    for index, limit in by_index.items():
        entries[counters[index]] |= {"limit": limit, "chance_above": prediction.exceedance({index: limit})}
    return {"counters": entries} | ({"chance_any_above": prediction.exceedance(by_index)} if limits else {})


def prediction_text(report: Json) -> str:
    entries = report["counters"]
    levels = next(iter(entries.values()))["quantiles"]
    title = f"per {report['interval_s'] * 1000:g} ms" if report["interval_s"] else "counter"
    rows = [[title, "mean", *(f"p{100 * float(level):g}" for level in levels)]]
    rows += [[name, *map(_count, [e["mean"], *e["quantiles"].values()])] for name, e in entries.items()]
    chances = [
        f"P({name} > {e['limit']:.15g}) = {e['chance_above']:.4f}"
        for name, e in entries.items()
        if "limit" in e
    ]
    if len(chances) > 1:
        chances.append(f"P(any of these) = {report['chance_any_above']:.4f}")
    return "\n".join([aligned(rows), *chances])


def describe_validation(validation: Validation, counters: Sequence[str]) -> Json:
    published = float(validation.scores["published"].w2.mean())
    predictors = {
        name: {
            "mean_w2": float(score.w2.mean()),
            "mean_w2_margin_95": margin(score.w2),
            "w2_ratio_to_published": float(score.w2.mean()) / published if published else None,
            "coverage_90": float(score.coverage.mean()),
            "coverage_90_by_counter": dict(
                zip(counters, np.mean(score.coverage, axis=0).tolist(), strict=True)
            ),
            "w2_by_time": score.w2.tolist(),
        }
        for name, score in validation.scores.items()
    }
    times_s = validation.holdout.times_s.tolist()
    w2 = {name: score.w2 for name, score in validation.scores.items()}
    best = min((name for name in w2 if name not in ("model", "published")), key=lambda name: w2[name].mean())
    verdict = _verdict(w2["model"] - w2[best], f"the best simple rule, {_PREDICTORS[best]}", "W2")
    report = {"context": validation.context, "times_s": times_s, "predictors": predictors, "verdict": verdict}
    fitted, timing = validation.fitted, validation.timing
    for name, predicted, measured in (
        ("run_time_s", fitted.run_time_s, timing.durations_s(cycles=False)),
        ("cycle_time_s", fitted.cycle_time_s, timing.durations_s(cycles=True)),
    ):
        if predicted and len(measured):
            low, median, high = predicted.quantiles([0.05, 0.5, 0.95])[:, 0].tolist()
            report[name] = {
                "predicted_median": median,
                "measured_median": float(np.median(measured)),
                "coverage_90": float(((low <= measured) & (measured <= high)).mean()),
            }
    return report


def _verdict(excess: Array, other: str, measure: str) -> Json:
    """Say whether the model's error is above or below a baseline's, from their paired differences."""
    mean, half = float(excess.mean()), margin(excess)
    if half is None:
        text = f"One score is too few to compare this model with {other}."
    else:
        word = "better than" if mean < -half else "worse than" if mean > half else "within the margin of"
        text = f"This model is {word} {other}: its {measure} differs by {mean:+z.3f} ± {half:.3f}."
    return {"rival": other, "difference": mean, "margin_95": half, "text": text}


def describe_held_out(results: Sequence[HeldOut]) -> Json:
    def column(predictor: str, name: str) -> Array:
        values = (getattr(each.errors[predictor], name) for each in results)
        return np.array([value for value in values if value is not None])

    predictors = {
        predictor: {
            name: {"mean": float(values.mean()), "margin_95": margin(values)}
            for name in _ERRORS
            if len(values := column(predictor, name))
        }
        for predictor in ("model", "nearest")
    }
    excess = column("model", "curve_l1") - column("nearest", "curve_l1")
    verdict = _verdict(excess, "the nearest profiled allocation", "curve L1")
    return {"predictors": predictors, "verdict": verdict, "each": [asdict(each) for each in results]}


def held_out_text(report: Json) -> str:
    rows = [["predictor", *(_ERRORS[name] for name in report["predictors"]["model"])]]
    for title, errors in zip(
        ("this model", "nearest allocation"), report["predictors"].values(), strict=True
    ):
        rows.append([title, *(_give_or_take(each["mean"], each["margin_95"]) for each in errors.values())])
    worst = max(report["each"], key=lambda each: each["errors"]["model"]["curve_l1"])
    return (
        f"{len(report['each'])} held-out allocations\n{aligned(rows)}\n{report['verdict']['text']}\n"
        f"Largest curve L1: {worst['errors']['model']['curve_l1']:.3f}, at {printable(worst['context'])}."
    )


def _give_or_take(mean: float, half: float | None) -> str:
    return f"{mean:.3f}" if half is None else f"{mean:.3f} ± {half:.3f}"


def validation_text(report: Json) -> str:
    rows = [["predictor", "mean W2", "of published", "in 90 % band"]]
    for name, entry in report["predictors"].items():
        ratio = entry["w2_ratio_to_published"]
        figures = (
            _give_or_take(entry["mean_w2"], entry["mean_w2_margin_95"]),
            "-" if ratio is None else f"{ratio:.3f}",
        )
        rows.append([_PREDICTORS[name], *figures, f"{100 * entry['coverage_90']:.1f} %"])
    title = f"{len(report['times_s'])} held-out snapshots"
    title += f" of {printable(report['context'])}" if report["context"] else ""
    durations = [
        f"{name}: the median is {each['measured_median']:.4g}, predicted as {each['predicted_median']:.4g}; "
        f"{100 * each['coverage_90']:.1f} % lie in the 90 % interval."
        for name in ("run_time_s", "cycle_time_s")
        if (each := report.get(name))
    ]
    claim = [report["deadline"]["text"]] if "deadline" in report else []
    return "\n".join([title, aligned(rows), report["verdict"]["text"], *durations, *claim])


def _count(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.5g}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
