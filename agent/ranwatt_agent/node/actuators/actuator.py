"""What sets one knob of a real cell, and the register of those that ranwatt has built in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Final, Self, TypeVar

from ranwatt_agent.node.config import UNCAPPED, KnobConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.findings import Finding
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import knob_spec
from ranwatt_common.messages import Report


class Actuator(ABC):
    """Only :meth:`offer` and :meth:`set` are required.

    Its undo record is the node's config, from which another process makes it again and sets the baseline.

    :param table: the user's ``[knobs.NAME]``, which overrules ``levels`` and ``baseline``.
    :raises InputError: if a level does not suit the knob.
    """

    keys: ClassVar[tuple[str, ...]] = ()
    """Further keys that it reads from its table, in ``table.model_extra``."""
    followers: ClassVar[tuple[str, ...]] = ()
    """Other knobs that it sets to the same level."""

    def __init__(
        self, knob: str, table: KnobConfig, levels: Iterable[float] = (), baseline: float | None = None
    ) -> None:
        self.knob, self.knobs = knob, (knob, *self.followers)
        self.baseline = baseline_level(knob, table, baseline)
        if knob in UNCAPPED:  # These five are caps, which can only take from the uncontrolled cell.
            if table.levels and max(table.levels) > self.baseline:
                raise InputError(f"knobs.{knob}: levels may not exceed the baseline, {self.baseline:g}")
            levels = (level for level in levels if level < self.baseline)
        self._levels = tuple(sorted({self.baseline, *(checked(knob, one) for one in table.levels or levels)}))
        self.seen_at_work = False
        """Whether it saw itself act in the last period, whatever the Report suggests."""

    @classmethod
    @abstractmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        """Return one for the knob, or ``None`` if this config has no use for it. Change nothing.

        :raises InputError: naming the key that asks for what it cannot do.
        """

    def levels(self) -> tuple[float, ...]:
        """Return what can be set, ascending. The baseline is among them."""
        return self._levels

    @abstractmethod
    def set(self, level: float) -> None:
        """Put a level in force. Doing so twice is harmless.

        :raises Refused: if nothing changed. After any other error the level is unknown.
        """

    def read(self) -> float | None:
        """Return the level in force, or ``None`` if the device cannot be asked. It is called each period."""
        return None

    def level_left(self) -> float | None:
        """Return the level that holds after the knob has been given up. It is asked each period."""
        return self.baseline

    def probe(self) -> None:
        """Raise :class:`Refused` if the running stack does not allow the knob. It may set the baseline."""
        return None

    def check(self) -> Iterable[Finding]:
        """Return what ``doctor`` can tell without setting anything."""
        return ()

    def amend(self, report: Report, duration_s: float) -> Report:
        """Add to a period's Report what only this actuator saw."""
        return report


class RecordedActuator(Actuator):
    """One whose baseline is the device as it was found. No config holds that, so it keeps its own record."""

    @abstractmethod
    def take(self, keep: Callable[[Mapping[str, Any]], None]) -> None:
        """Take the device over, and give ``keep`` the undo record, as JSON values. No level is set before."""

    @abstractmethod
    def release(self) -> None:
        """Leave the device as it was found, also if it was never taken."""

    def reset(self) -> None:
        """Go on from the baseline: the watchdog has run :meth:`undo` while this process was stalled."""
        self.set(self.baseline)

    @staticmethod
    @abstractmethod
    def undo(record: Mapping[str, Any]) -> None:
        """Put the device back in another process, after a crash. Records outlive releases.

        :raises Postponed: if a part of the device is absent for now.
        """


BUILT_IN: Final[dict[str, type[Actuator]]] = {}
"""By knob. Each is offered unless the user has bound that knob to something else."""
_Kind = TypeVar("_Kind", bound=type[Actuator])


def built_in(*knobs: str) -> Callable[[_Kind], _Kind]:
    """Register the decorated class as the actuator of these knobs."""

    def register(kind: _Kind) -> _Kind:
        BUILT_IN.update(dict.fromkeys(knobs, kind))
        return kind

    return register


def baseline_level(knob: str, table: KnobConfig, default: float | None = None) -> float:
    for level in (table.baseline, default, UNCAPPED.get(knob)):
        if level is not None:
            return checked(knob, level)
    raise InputError(f"knobs.{knob}: baseline is required, the level at which it is left without control")


def checked(knob: str, level: float) -> float:
    """Return a level that a user gave, as the type that the knob has."""
    spec = knob_spec(knob)
    if spec.whole and not (level == int(level) and spec.low <= level <= spec.high):
        raise InputError(f"knobs.{knob}: {level:g} is not a whole number from {spec.low:g} to {spec.high:g}")
    if knob in ("dl_airtime", "ul_airtime") and not 0 < level <= 1:  # At 0 no UE could stay attached.
        raise InputError(f"knobs.{knob}: {level:g} is not a share above 0 and at most 1")
    return int(level) if spec.whole else float(level)


def fill(template: str, level: float) -> str:
    """Put a level into a user's template. Other braces stay as they are."""
    return template.replace("{value}", f"{level:.15g}").replace("{percent}", str(round(100 * level)))
