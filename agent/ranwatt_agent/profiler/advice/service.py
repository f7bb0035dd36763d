"""The gRPC service that answers predictions and recommendations from a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Final

import grpc
import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge import Prediction
from ranwatt_agent.models import Fitted, Model, Unprofiled
from ranwatt_agent.models.model import find_counter
from ranwatt_agent.profiler.advice.band import LEVELS, band
from ranwatt_agent.profiler.advice.bound import Requirement
from ranwatt_agent.profiler.advice.deadline import Advice, Assessment, advise
from ranwatt_common.errors import InputError
from ranwatt_proto import advisor_pb2 as pb
from ranwatt_proto import advisor_pb2_grpc

SERVICE: Final = "ranwatt.v1.Advisor"
MAX_CALLS, MAX_LEVELS, MAX_SAMPLES = 8, 100, 10_000
MAX_CURVE_COUNTS: Final = 200_000  # More would not fit a client's default limit of 4 MiB.
_KEPT_FORECASTS: Final = 16


@contextmanager
def _refusing(call: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        call.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])  # Clients drop a longer status.


class Advisor(advisor_pb2_grpc.AdvisorServicer):
    """Answers gRPC calls from one model. `recommend` uses this class too, so both give the same advice."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.forecast = lru_cache(_KEPT_FORECASTS)(model.forecast)
        self.band = cache(partial(band, model))

    def advise(self, requirement: Requirement, only_input: str | None, *, least_energy: bool) -> Advice:
        timings = {label: fitted.timing for label, fitted in self.model.fitted.items()}
        return advise(timings, self.model.metadata, requirement, only_input, least_energy=least_energy)

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.DescribeResponse:
        response = pb.DescribeResponse(
            ranges=self.model.ranges,
            counters=self.model.counters,
            synthetic=bool(self.model.metadata.get("synthetic")),
        )
        for label in self.model.contexts:
            fitted = self.model.select(label)
            first_s, last_s = fitted.span_s
            response.contexts.add(
                label=label, runs=fitted.runs, interval_s=fitted.interval_s, first_s=first_s, last_s=last_s
            )
        return response

    def Predict(self, request: pb.PredictRequest, context: grpc.ServicerContext) -> pb.PredictResponse:
        with _refusing(context):
            levels = list(request.levels) or list(LEVELS)
            if not request.HasField("time_s") and (request.samples or request.limits or not request.curve):
                raise InputError("time_s is required, except for a curve alone")
            if len(levels) > MAX_LEVELS or not all(0 <= level <= 1 for level in levels):
                raise InputError(f"give at most {MAX_LEVELS} levels, each from 0 to 1")
            if request.samples > MAX_SAMPLES:
                raise InputError(f"ask for at most {MAX_SAMPLES} samples")
            limits = {
                find_counter(name, self.model.counters): limit for name, limit in request.limits.items()
            }
            forecast = self.forecast(request.context or None)
            response = _outline(forecast, levels)
            if request.curve:
                times_s, means = forecast.curve()
                if means.size + times_s.size > MAX_CURVE_COUNTS:
                    raise InputError("this curve is too long for one answer: use `predict --curve`")
                for time_s, counts in zip(times_s.tolist(), means.tolist(), strict=True):
                    response.curve.add(time_s=time_s, means=counts)
            if not request.HasField("time_s"):
                return response
            prediction = forecast.predict(request.time_s)
            if limits:
                response.exceedance = prediction.exceedance(limits)
        response.quantiles.extend(self._quantiles(levels, prediction.quantiles(levels)))
        if request.samples:
            rng = np.random.default_rng(request.seed if request.HasField("seed") else None)
            for counts in prediction.sample(request.samples, rng).tolist():
                response.samples.add(counts=counts)
        return response

    def Recommend(self, request: pb.RecommendRequest, context: grpc.ServicerContext) -> pb.RecommendResponse:
        given = {
            name: getattr(request, name) for name in ("probability", "confidence") if request.HasField(name)
        }
        with _refusing(context):
            only_input = request.input if request.HasField("input") else None
            requirement = Requirement(request.deadline_s, **given)
            return self.respond(self.advise(requirement, only_input, least_energy=request.least_energy))

    def respond(self, advice: Advice) -> pb.RecommendResponse:
        response = pb.RecommendResponse(
            assessments=map(_to_wire, advice.assessments), warnings=advice.warnings
        )
        if advice.worth_confirming:
            response.worth_confirming.CopyFrom(pb.HostAllocation(**advice.worth_confirming.model_dump()))
        if choice := advice.choice:
            response.choice.CopyFrom(_to_wire(choice))
            response.predicted.extend(self._quantiles(LEVELS, self.band(choice.context)))
            if interval_s := self.model.select(choice.context).interval_s:
                response.interval_s = interval_s
        return response

    def _quantiles(self, levels: Sequence[float], counts: NDArray[np.float64]) -> list[pb.CounterQuantiles]:
        return [
            pb.CounterQuantiles(counter=counter, levels=levels, counts=column)
            for counter, column in zip(self.model.counters, counts.T.tolist(), strict=True)
        ]


def _outline(forecast: Fitted | Unprofiled, levels: Sequence[float]) -> pb.PredictResponse:
    def seconds(times: Prediction | None) -> list[float]:
        return times.quantiles(levels)[:, 0].tolist() if times else []

    run_s, cycle_s = seconds(forecast.run_time_s), seconds(forecast.cycle_time_s)
    response = pb.PredictResponse(interval_s=forecast.interval_s, run_time_s=run_s, cycle_time_s=cycle_s)
    if isinstance(forecast, Unprofiled):
        response.unprofiled.allocations = len(forecast.family.members)
        response.unprofiled.left_out_error = forecast.left_out_error
    else:
        response.runs = forecast.runs
    return response


def _to_wire(assessment: Assessment) -> pb.Assessment:
    return pb.Assessment(
        name=assessment.name,
        allocation=pb.HostAllocation(**assessment.allocation.model_dump()),
        verdict=pb.Assessment.Verdict.Value(assessment.verdict.name),
        context=assessment.context,
        input=assessment.input,
        runs=assessment.runs,
        on_time=assessment.on_time,
        lower_bound=assessment.lower_bound,
        slowest_s=assessment.slowest_s,
        failed_runs=assessment.failed_runs,
        energy_j=assessment.energy_j,
        drifting=assessment.drifting,
        slowdown=assessment.slowdown,
        runs_to_prove=assessment.runs_to_prove,
        shortest_deadline_s=assessment.shortest_deadline_s,
    )
