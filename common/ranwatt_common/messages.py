"""The messages of ``e2.proto`` as plain values. Throughout, ``None`` is unknown; it is not zero."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import knob_spec

MAX_ID_LENGTH: Final = 128
MAX_INITIAL_SAFE: Final = 64
MAX_PERIOD_MS: Final = 3_600_000
MAX_PRBS: Final = 4096
MAX_RATE_BPS: Final = 1e11


class Ruler(StrEnum):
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

    def __post_init__(self) -> None:
        for name, text in (("cell_id", self.cell_id), ("run_id", self.run_id), ("meter", self.meter)):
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

    cqi_mean: float | None = None
    """0 to 15. The uplink's is derived from its SNR."""
    cqi_variance: float | None = None
    arrivals_bps: float | None = None
    throughput_bps: float | None = None
    backlog_bits: int | None = None
    """Queued at the end of the period."""
    arrivals_admitted_only: bool = False
    """What a full queue dropped is not counted."""
    cqi_worst: float | None = None
    """Of the weakest UE."""
    airtime_used: float | None = None
    mcs_used: float | None = None


@dataclass(frozen=True, slots=True)
class Processing:
    """How close the stack came to its slot deadline. A share of 1 is the whole time allowed."""

    peak_share: float | None = None
    """Of the period's slowest slot."""
    mean_share: float | None = None
    late_slots: int | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """Everything about the period that just ended."""

    sequence: int
    """Rises from 1 within a run."""
    applied: Action | None = None
    """What was really in force, whatever was asked for."""
    downlink: Link = Link()
    uplink: Link = Link()
    power_w: float | None = None
    modelled_power_w: float | None = None
    """The part of ``power_w`` that no meter measured."""
    ue_count: int | None = None
    end_unix_ms: int | None = None
    duration_ms: int | None = None
    ruled_by: str | None = None
    """A :class:`Ruler`."""
    control_sequence: int | None = None
    """Of the Control that was followed."""
    power_span_ms: int | None = None
    """``power_w`` is the mean over this long, which ended ``power_age_ms`` before the period did."""
    power_age_ms: int | None = None
    ues_lost: int | None = None
    """UEs that left because their link failed, and not by going idle, detaching or handing over."""
    processing: Processing = Processing()

    @property
    def links(self) -> tuple[Link, Link]:
        """The downlink, then the uplink."""
        return self.downlink, self.uplink


@dataclass(frozen=True, slots=True)
class Control:
    """The answer to a Report, or with sequence 0 to a Setup."""

    sequence: int
    action: Action
    fallback: Action
    """What the node applies if no newer Control arrives within ``valid_for_ms``."""
    valid_for_ms: int
