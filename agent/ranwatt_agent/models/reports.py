"""What `describe`, `predict` and `validate` print: each as plain data for JSON, and as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ranwatt_agent.bridge import Prediction
from ranwatt_agent.models.model import Model, find_counter
from ranwatt_agent.models.validation import Validation
from ranwatt_common.text import printable

Report = dict[str, Any]

_PREDICTORS = {
    "model": "this model",
    "published": "published settings",
    "nearest": "nearest snapshot",
    "mixture": "mixture of neighbours",
}


def describe_model(model: Model) -> Report:
    contexts = [
        {
            "context": context,
            "runs": fitted.runs,
            "interval_s": fitted.interval_s,
            "snapshot_times_s": fitted.bridge.snapshots.times_s.tolist(),
            "iterations": max(len(coupling.hilbert) for coupling in fitted.bridge.couplings),
            "marginal_error": max(coupling.marginal_error for coupling in fitted.bridge.couplings),
        }
        for context, fitted in model.fitted.items()
    ]
    return {"counters": list(model.counters), "contexts": contexts, "metadata": dict(model.metadata)}


def model_text(report: Report) -> str:
    rows = [["context", "runs", "snapshots", "from_s", "to_s", "iterations", "marginal_error"]]
    for entry in report["contexts"]:
        times_s = entry["snapshot_times_s"]
        numbers = entry["runs"], len(times_s), times_s[0], times_s[-1], entry["iterations"]
        rows.append(
            [
                printable(entry["context"]) or "-",
                *(f"{n:.9g}" for n in numbers),
                f"{entry['marginal_error']:.1e}",
            ]
        )
    return f"counters: {', '.join(report['counters'])}\n{_aligned(rows)}"


def describe_prediction(
    prediction: Prediction, counters: Sequence[str], levels: Sequence[float], limits: Mapping[str, float]
) -> Report:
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


def prediction_text(report: Report) -> str:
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
    return "\n".join([_aligned(rows), *chances])


def describe_validation(validation: Validation, counters: Sequence[str]) -> Report:
    published = float(validation.scores["published"].w2.mean())
    predictors = {
        name: {
            "mean_w2": float(score.w2.mean()),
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
    return {"context": validation.context, "times_s": times_s, "predictors": predictors}


def validation_text(report: Report) -> str:
    rows = [["predictor", "mean W2", "of published", "in 90 % band"]]
    for name, entry in report["predictors"].items():
        ratio = entry["w2_ratio_to_published"]
        figures = f"{entry['mean_w2']:.3f}", "-" if ratio is None else f"{ratio:.3f}"
        rows.append([_PREDICTORS[name], *figures, f"{100 * entry['coverage_90']:.1f} %"])
    title = f"{len(report['times_s'])} held-out snapshots"
    return f"{title}{' of ' if report['context'] else ''}{printable(report['context'])}\n{_aligned(rows)}"


def _count(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.5g}"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
