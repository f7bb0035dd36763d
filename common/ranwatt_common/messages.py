"""The messages of ``e2.proto`` as plain Python values. ``None`` always means unknown, and never zero."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Final, Self

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import AWAKE, knob_spec
from ranwatt_common.nr_setup import MAX_NR_PRBS, NrSetup

MAX_CQI: Final = 15
MAX_ID_LENGTH: Final = 128
MAX_INITIAL_SAFE: Final = 64
MAX_PERIOD_MS: Final = 3_600_000
MAX_WAKE_MS: Final = 3_600_000
MAX_PRBS: Final = 4096
MAX_RATE_BPS: Final = 1e11
MAX_POWER_W: Final = 20_000.0

_RATES: Final = (0, MAX_RATE_BPS)
_UES: Final = (0, 65_535)
_SLOT_SHARES: Final = (0, 1e6)  # A stalled stack overruns its slot by any factor.


@dataclass(frozen=True, slots=True)
class Measured:
    """Metadata for one measured field of a :class:`Report`: its valid range, metric and store version."""

    possible: tuple[float, float] | None = None
    """The field's lowest and highest valid value. A value outside this range is treated as unknown."""
    metric: str | None = None
    """The name of the field's Prometheus gauge, without the prefix ``ranwatt_``."""
    meaning: str = ""
    metric_scale: float = 1.0
    """The factor that converts the field to its gauge's base unit, such as 1/8 from bits to bytes."""
    since: int = 1
    """The store version that added the field's column. Older stores are migrated by this number."""


class ActionSource(StrEnum):
    """Who chose the action that a period ran under."""

    XAPP = "xapp"
    FALLBACK = "fallback"
    """The node used its fallback, because the last Control had expired or none had come yet."""
    GUARD = "guard"
    OPERATOR = "operator"
    """An operator overrode the policy: by a pause, a trial's uncontrolled block or a calibration."""


def _check_ids(record: object, names: tuple[str, ...], prefix: str = "") -> None:
    for name in names:
        text = getattr(record, name)
        if text is not None and not (text.strip() and len(text) <= MAX_ID_LENGTH and text.isprintable()):
            raise InputError(f"{prefix}{name} must be 1 to {MAX_ID_LENGTH} printable characters")


@dataclass(frozen=True, slots=True)
class Site:
    """A cell's place in a site: the cells that share a power meter, a goal and a host."""

    site_id: str
    covered_by: str | None = None
    """The cell that takes this cell's users while it sleeps. Without it, this cell never sleeps by load."""
    wake_ms: int | None = None
    """The time from the order to wake until the cell serves."""

    def __post_init__(self) -> None:
        _check_ids(self, ("site_id", "covered_by"), "site.")
        if not 0 <= (self.wake_ms or 0) <= MAX_WAKE_MS:
            raise InputError(f"site.wake_ms must lie from 0 to {MAX_WAKE_MS:,}, and is {self.wake_ms}")


@dataclass(frozen=True, slots=True)
class Setup:
    """What a node declares about its cell when it connects to the xApp.

    :raises InputError: starting with the name of the field that is unusable.
    """

    cell_id: str
    actions: ActionSpace
    period_ms: int
    prbs: int | None = None
    dl_peak_bps: float | None = None
    """The downlink's rate at the highest MCS and full airtime, in bit/s."""
    ul_peak_bps: float | None = None
    baseline: Action | None = None
    initial_safe: tuple[Action, ...] = ()
    observe_only: bool = False
    power_excludes_radio: bool = False
    """Whether the power readings leave out the radio's amplifier, as RAPL's do."""
    run_id: str | None = None
    meter: str | None = None
    """The kind of meter, such as ``rapl``. Readings of different kinds are never mixed."""
    simulated: bool = False
    meter_id: str | None = None
    """Identifies the device that measures the power. The xApp refuses a second site on the same device."""
    site: Site | None = None
    nr: NrSetup | None = None
    """The settings of an NR carrier. An LTE cell has none."""

    def __post_init__(self) -> None:
        _check_ids(self, ("cell_id", "run_id", "meter", "meter_id"))
        for name, value, most in (
            ("period_ms", self.period_ms, MAX_PERIOD_MS),
            ("prbs", self.prbs, MAX_NR_PRBS if self.nr and self.nr.scs_khz else MAX_PRBS),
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
        if not self.uncontrolled.awake:
            raise InputError(
                "baseline.awake must be 1, because a cell that nothing controls serves its users"
            )
        if self.covered_by == self.cell_id:
            raise InputError(f"site.covered_by must name another cell, and names {self.cell_id!r} itself")

    @property
    def site_id(self) -> str | None:
        """The id of the cell's site, or ``None`` if the cell has a meter and a goal to itself."""
        return self.site.site_id if self.site else None

    @property
    def covered_by(self) -> str | None:
        """The cell that takes this cell's users while it sleeps, if the node names one."""
        return self.site.covered_by if self.site else None

    @property
    def can_sleep(self) -> bool:
        """Whether the node has declared a way for the cell to sleep."""
        return 0 in self.actions.more.get(AWAKE, ())

    @property
    def uncontrolled(self) -> Action:
        """The action that the cell has without ranwatt: ``baseline``, or else each knob's highest level."""
        return self.baseline or self.actions.highest

    @property
    def safe_actions(self) -> tuple[Action, ...]:
        """The actions known to be within a power cap: ``initial_safe``, or else the lowest levels.

        A knob whose lowest level need not draw the least stays at its baseline.
        """
        if self.initial_safe:
            return self.initial_safe
        lowest = {k: level for k, level in self.actions.lowest.items() if knob_spec(k).lowest_draws_least}
        # Without an airtime cap, a lower MCS spends more airtime, and so more power, on the same traffic.
        for link in ("dl", "ul"):
            if len(self.actions[f"{link}_airtime"]) == 1:
                del lowest[f"{link}_mcs"]
        return (self.actions.nearest(self.uncontrolled.with_levels(lowest)),)


@dataclass(frozen=True, slots=True)
class Link:
    """The downlink's or uplink's measurements over one period. A policy needs only the first four fields."""

    cqi_mean: Annotated[float | None, Measured((0, MAX_CQI), "cqi_mean", "Mean CQI.")] = None
    """The mean CQI over the period. The uplink's CQI is derived from its SNR."""
    cqi_variance: Annotated[
        float | None, Measured((0, MAX_CQI**2 / 2), "cqi_variance", "Variance of the CQI.")
    ] = None
    """The variance of the CQI. Its largest valid value is the sample variance of CQIs 0 and 15."""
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
    """Whether ``arrivals_bps`` leaves out the traffic that a full queue dropped."""
    cqi_worst: Annotated[float | None, Measured((0, MAX_CQI))] = None
    """The CQI of the UE that has the weakest channel."""
    airtime_used: Annotated[
        float | None, Measured((0, 1 + 1e-6), "airtime_used_ratio", "Share of the radio resources used.")
    ] = None
    mcs_used: Annotated[float | None, Measured((-0.8, 31))] = None
    """The mean MCS. On NR it is that of the rate on all layers, which is negative below MCS 0's rate."""
    bler: Annotated[
        float | None, Measured((0, 1), "bler_ratio", "Share of the transmissions that failed.", since=2)
    ] = None
    delay_ms: Annotated[
        float | None,
        Measured((0, MAX_PERIOD_MS), "delay_seconds", "A packet's mean time in the stack.", 1e-3, since=2),
    ] = None


@dataclass(frozen=True, slots=True)
class Processing:
    """How close the stack came to its slot deadline in a period. A share of 1 is the whole time allowed."""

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
    """The measurements of one control period, and the action that the period ran under."""

    sequence: int
    """The period's number, which counts up from 1 within one run of the node."""
    applied: Action | None = None
    """The action that was really in force, which may differ from the action that the xApp asked for."""
    downlink: Link = Link()
    uplink: Link = Link()
    power_w: Annotated[
        float | None,
        Measured((0.01, MAX_POWER_W), "power_watts", "Power reported, the modelled part included."),
    ] = None
    """The mean power in watts. A running host always draws power, so zero means a failed meter."""
    modelled_power_w: Annotated[
        float | None,
        Measured((0, MAX_POWER_W), "modelled_power_watts", "The part of the power that no meter measured."),
    ] = None
    ue_count: Annotated[int | None, Measured(_UES, "ues", "UEs in the cell.")] = None
    end_unix_ms: Annotated[int | None, Measured((0, 253_402_300_799_000))] = None  # To the end of 9999.
    duration_ms: Annotated[int | None, Measured((1, 10 * MAX_PERIOD_MS))] = None
    ruled_by: Annotated[str | None, Measured(since=2)] = None
    """Who chose the period's action, as the value of an :class:`ActionSource`."""
    control_sequence: Annotated[int | None, Measured(since=2)] = None
    """The sequence number of the Control that the node followed in this period."""
    power_span_ms: Annotated[int | None, Measured(since=2)] = None
    """``power_w`` is the mean over this many ms, which ended ``power_age_ms`` before the period ended."""
    power_age_ms: Annotated[int | None, Measured(since=2)] = None
    ues_lost: Annotated[int | None, Measured(_UES, since=2)] = None
    """How many UEs left because their link failed, and not by going idle, detaching or handing over."""
    processing: Processing = Processing()

    @property
    def links(self) -> tuple[Link, Link]:
        """The period's two links: the downlink, then the uplink."""
        return self.downlink, self.uplink

    def for_knobs(self, actions: ActionSpace) -> Self:
        """Return a copy with only the declared knobs in ``applied``, or with ``None`` if one is missing."""
        applied = self.applied
        if applied is None or applied.knobs == actions.knobs:
            return self
        if actions.more.keys() - applied.more.keys():
            return replace(self, applied=None)
        return replace(self, applied=replace(applied, more={knob: applied[knob] for knob in actions.more}))


@dataclass(frozen=True, slots=True)
class Control:
    """The xApp's answer to the Report with the same sequence number. Sequence 0 answers the Setup."""

    sequence: int
    action: Action
    fallback: Action
    """The action that the node applies if no newer Control arrives within ``valid_for_ms``."""
    valid_for_ms: int
