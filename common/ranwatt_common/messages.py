"""The messages of ``e2.proto`` as plain values. Throughout, ``None`` is unknown; it is not zero."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Final, Self

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import knob_spec

MAX_CQI: Final = 15
MAX_ID_LENGTH: Final = 128
MAX_INITIAL_SAFE: Final = 64
MAX_PERIOD_MS: Final = 3_600_000
MAX_PRBS: Final = 4096
MAX_RATE_BPS: Final = 1e11
MAX_POWER_W: Final = 20_000.0

_RATES: Final = (0, MAX_RATE_BPS)
_UES: Final = (0, 65_535)
_SLOT_SHARES: Final = (0, 1e6)  # A stalled stack overruns its slot by any factor.


@dataclass(frozen=True, slots=True)
class Measured:
    """What is known of a field of :class:`Report` or of its parts. Its unit ends its name."""

    possible: tuple[float, float] | None = None
    """A value outside this range is treated as unknown."""
    metric: str | None = None
    """Its Prometheus gauge, after ``ranwatt_``."""
    meaning: str = ""
    metric_scale: float = 1.0
    """Prometheus wants base units, such as bytes for bits."""
    since: int = 1
    """The version of the store that brought its column. Older stores are migrated by this alone."""


class ActionSource(StrEnum):
    """Who chose the action that a period ran under."""

    XAPP = "xapp"
    FALLBACK = "fallback"
    """No Control was valid: the last had expired, or none had come."""
    GUARD = "guard"
    OPERATOR = "operator"
    """A pause, a block left uncontrolled, or a calibration."""


@dataclass(frozen=True, slots=True)
class Setup:
    """What a node declares about its cell.

    :raises InputError: starting with the name of the field that is unusable.
    """

    cell_id: str
    actions: ActionSpace
    period_ms: int
    prbs: int | None = None
    dl_peak_bps: float | None = None
    """At the top MCS and full airtime."""
    ul_peak_bps: float | None = None
    baseline: Action | None = None
    initial_safe: tuple[Action, ...] = ()
    observe_only: bool = False
    power_excludes_radio: bool = False
    """The reading cannot see the amplifier, as with RAPL."""
    run_id: str | None = None
    meter: str | None = None
    """The kind of meter, such as ``rapl``. Readings of different kinds are never mixed."""
    simulated: bool = False
    meter_id: str | None = None
    """Names the device that is read. The xApp refuses a second cell that reads the same device."""

    def __post_init__(self) -> None:
        for name in ("cell_id", "run_id", "meter", "meter_id"):
            text = getattr(self, name)
            if text is not None and not (text.strip() and len(text) <= MAX_ID_LENGTH and text.isprintable()):
                raise InputError(f"{name} must be 1 to {MAX_ID_LENGTH} printable characters")
        for name, value, most in (
            ("period_ms", self.period_ms, MAX_PERIOD_MS),
            ("prbs", self.prbs, MAX_PRBS),
            ("dl_peak_bps", self.dl_peak_bps, MAX_RATE_BPS),
            ("ul_peak_bps", self.ul_peak_bps, MAX_RATE_BPS),
        ):
            if value is not None and not 1 <= value <= most:
                raise InputError(f"{name} must lie from 1 to {most:,.0f}, and is {value}")
        if self.baseline is not None:
            if self.baseline.knobs != self.actions.knobs:
                raise InputError("baseline.more needs a level for each of actions.more, and no other")
            for knob, level in self.baseline.items():
                low, high = knob_spec(knob).low, knob_spec(knob).high
                if not low <= level <= high:
                    raise InputError(f"baseline.{knob} must lie from {low:g} to {high:g}, and is {level}")
        if len(self.initial_safe) > MAX_INITIAL_SAFE:
            raise InputError(f"initial_safe may hold at most {MAX_INITIAL_SAFE} actions")
        for index, action in enumerate(self.initial_safe):
            if action not in self.actions:
                raise InputError(f"initial_safe[{index}] is not among the declared levels")

    @property
    def uncontrolled(self) -> Action:
        """The cell without control: ``baseline``, or else the highest levels."""
        return self.baseline or self.actions.highest

    @property
    def safe_actions(self) -> tuple[Action, ...]:
        """The actions known to be within a cap: ``initial_safe``, or else the lowest levels.

        A knob whose lowest level need not draw the least stays at its baseline.
        """
        if self.initial_safe:
            return self.initial_safe
        lowest = {k: level for k, level in self.actions.lowest.items() if knob_spec(k).lowest_draws_least}
        return (self.actions.nearest(self.uncontrolled.with_levels(lowest)),)


@dataclass(frozen=True, slots=True)
class Link:
    """One direction over one period. The first four fields are enough to learn from."""

    cqi_mean: Annotated[float | None, Measured((0, MAX_CQI), "cqi_mean", "Mean CQI.")] = None
    """The uplink's is derived from its SNR."""
    cqi_variance: Annotated[
        float | None, Measured((0, MAX_CQI**2 / 2), "cqi_variance", "Variance of the CQI.")
    ] = None
    """At most the sample variance of the two extremes."""
    arrivals_bps: Annotated[float | None, Measured(_RATES, "arrivals_bps", "Traffic offered, in bit/s.")] = (
        None
    )
    throughput_bps: Annotated[
        float | None, Measured(_RATES, "throughput_bps", "Traffic carried, in bit/s.")
    ] = None
    backlog_bits: Annotated[
        int | None, Measured(_RATES, "backlog_bytes", "Traffic queued at the end of the period.", 1 / 8)
    ] = None
    arrivals_admitted_only: bool = False
    """What a full queue dropped is not counted."""
    cqi_worst: Annotated[float | None, Measured((0, MAX_CQI))] = None
    """Of the weakest UE."""
    airtime_used: Annotated[
        float | None, Measured((0, 1 + 1e-6), "airtime_used_ratio", "Share of the radio resources used.")
    ] = None
    mcs_used: Annotated[float | None, Measured((0, 31))] = None
    bler: Annotated[
        float | None, Measured((0, 1), "bler_ratio", "Share of the transmissions that failed.", since=2)
    ] = None
    delay_ms: Annotated[
        float | None,
        Measured((0, MAX_PERIOD_MS), "delay_seconds", "A packet's mean time in the stack.", 1e-3, since=2),
    ] = None


@dataclass(frozen=True, slots=True)
class Processing:
    """How close the stack came to its slot deadline. A share of 1 is the whole time allowed."""

    peak_share: Annotated[
        float | None,
        Measured(_SLOT_SHARES, "slot_peak_ratio", "The slowest slot's time over the time allowed.", since=2),
    ] = None
    mean_share: Annotated[
        float | None,
        Measured(_SLOT_SHARES, "slot_mean_ratio", "The mean slot's time over the time allowed.", since=2),
    ] = None
    late_slots: Annotated[
        int | None,
        Measured((0, 2**32), "late_slots", "Slots of the period that missed their deadline.", since=2),
    ] = None


@dataclass(frozen=True, slots=True)
class Report:
    """Everything about the period that just ended."""

    sequence: int
    """Rises from 1 within a run."""
    applied: Action | None = None
    """What was really in force, whatever was asked for."""
    downlink: Link = Link()
    uplink: Link = Link()
    power_w: Annotated[
        float | None,
        Measured((0.01, MAX_POWER_W), "power_watts", "Power reported, the modelled part included."),
    ] = None
    """A host that reports draws power: zero is a meter that has failed."""
    modelled_power_w: Annotated[
        float | None,
        Measured((0, MAX_POWER_W), "modelled_power_watts", "The part of the power that no meter measured."),
    ] = None
    ue_count: Annotated[int | None, Measured(_UES, "ues", "UEs in the cell.")] = None
    end_unix_ms: Annotated[int | None, Measured((0, 253_402_300_799_000))] = None  # To the end of 9999.
    duration_ms: Annotated[int | None, Measured((1, 10 * MAX_PERIOD_MS))] = None
    ruled_by: Annotated[str | None, Measured(since=2)] = None
    """A :class:`ActionSource`."""
    control_sequence: Annotated[int | None, Measured(since=2)] = None
    """Of the Control that was followed."""
    power_span_ms: Annotated[int | None, Measured(since=2)] = None
    """``power_w`` is the mean over this long, which ended ``power_age_ms`` before the period did."""
    power_age_ms: Annotated[int | None, Measured(since=2)] = None
    ues_lost: Annotated[int | None, Measured(_UES, since=2)] = None
    """UEs that left because their link failed, and not by going idle, detaching or handing over."""
    processing: Processing = Processing()

    @property
    def links(self) -> tuple[Link, Link]:
        """The downlink, then the uplink."""
        return self.downlink, self.uplink

    def for_knobs(self, actions: ActionSpace) -> Self:
        """Return the report with only the declared knobs in ``applied``, which is unknown if it lacks one."""
        applied = self.applied
        if applied is None or applied.knobs == actions.knobs:
            return self
        if actions.more.keys() - applied.more.keys():
            return replace(self, applied=None)
        return replace(self, applied=replace(applied, more={knob: applied[knob] for knob in actions.more}))


@dataclass(frozen=True, slots=True)
class Control:
    """The answer to a Report, or with sequence 0 to a Setup."""

    sequence: int
    action: Action
    fallback: Action
    """What the node applies if no newer Control arrives within ``valid_for_ms``."""
    valid_for_ms: int
