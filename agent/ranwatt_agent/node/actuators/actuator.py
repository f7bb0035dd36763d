"""The interface of an actuator, which sets one knob of a real cell, and the registry of built-in ones."""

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
    """Sets one knob of a real cell. A subclass needs to implement only :meth:`offer` and :meth:`set`.

    After a crash, another process rebuilds the actuator from the node's config, and sets the baseline.

    :param table: the user's ``[knobs.NAME]``, which overrules ``levels`` and ``baseline``.
    :raises InputError: if a level does not suit the knob.
    """

    keys: ClassVar[tuple[str, ...]] = ()
    """The extra keys that this actuator reads from its ``[knobs.NAME]`` table, in ``table.model_extra``."""
    followers: ClassVar[tuple[str, ...]] = ()
    """The other knobs that this actuator sets to the same level as its own knob."""

    def __init__(
        self, knob: str, table: KnobConfig, levels: Iterable[float] = (), baseline: float | None = None
    ) -> None:
        self.knob, self.knobs = knob, (knob, *self.followers)
        self.baseline = baseline_level(knob, table, baseline)
        if knob in UNCAPPED:  # The radio knobs are caps, so no level may exceed the baseline.
            if table.levels and max(table.levels) > self.baseline:
                raise InputError(f"knobs.{knob}: levels may not exceed the baseline, {self.baseline:g}")
            levels = (level for level in levels if level < self.baseline)
        self._levels = tuple(sorted({self.baseline, *(checked(knob, one) for one in table.levels or levels)}))
        self.seen_at_work = False
        """Whether the actuator saw its own setting take effect last period, whatever the Report suggests."""

    @classmethod
    @abstractmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        """Return an actuator for the knob, or ``None`` if the config does not call for one. Change nothing.

        :raises InputError: naming the config key that asks for what this actuator cannot do.
        """

    def levels(self) -> tuple[float, ...]:
        """Return the levels that the knob can be set to, in ascending order. The baseline is among them."""
        return self._levels

    @abstractmethod
    def set(self, level: float) -> None:
        """Set the knob to a level. Setting the same level twice must be harmless.

        :raises Refused: if nothing changed. After any other error the level is unknown.
        """

    def read(self) -> float | None:
        """Return the knob's level in force, or ``None`` if the device cannot be read. Called every period."""
        return None

    def level_left(self) -> float | None:
        """Return the knob's level after the node has stopped setting it, or ``None`` if that is unknown."""
        return self.baseline

    def resume(self) -> bool:
        """Try again a knob that the node had stopped setting.

        Return whether the knob is at its baseline, and may be set.
        """
        return False

    def probe(self) -> None:
        """Raise :class:`Refused` if the running stack does not allow the knob. This may set the baseline."""
        return None

    def check(self) -> Iterable[Finding]:
        """Return this actuator's findings for ``doctor``, without setting anything."""
        return ()

    def amend(self, report: Report, duration_s: float) -> Report:
        """Return a period's Report with any measurements added that only this actuator could make."""
        return report


class RecordedActuator(Actuator):
    """An actuator whose baseline is the device's state as found, so it writes its own undo record."""

    @abstractmethod
    def take(self, keep: Callable[[Mapping[str, Any]], None]) -> None:
        """Take the device over before any level is set, and give ``keep`` its undo record as JSON values."""

    @abstractmethod
    def release(self) -> None:
        """Restore the device to the state in which it was found. Do nothing if it was never taken over."""

    def reset(self) -> None:
        """Resume from the baseline, after the watchdog ran :meth:`undo` while this process was stalled."""
        self.set(self.baseline)

    def forget_interference(self) -> None:
        """Forget that another program changed the device, because that may have been the watchdog."""
        return None

    @staticmethod
    @abstractmethod
    def undo(record: Mapping[str, Any]) -> None:
        """Restore the device from its undo record after a crash. The record may be from an earlier release.

        :raises Postponed: if a part of the device is absent for now.
        """


BUILT_IN: Final[dict[str, type[Actuator]]] = {}
"""The built-in actuator class of each knob. A program, console line or shaper in the config wins over it."""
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
    raise InputError(f"knobs.{knob}: baseline is required: it is the level that the knob has without ranwatt")


def checked(knob: str, level: float) -> float:
    """Check a level from the user's config, and return it as an int or a float, as the knob requires."""
    spec = knob_spec(knob)
    if spec.whole and not (level == int(level) and spec.low <= level <= spec.high):
        raise InputError(f"knobs.{knob}: {level:g} is not a whole number from {spec.low:g} to {spec.high:g}")
    if knob in ("dl_airtime", "ul_airtime") and not 0 < level <= 1:  # At 0 no UE could stay attached.
        raise InputError(f"knobs.{knob}: {level:g} is not a share above 0 and at most 1")
    return int(level) if spec.whole else float(level)


def fill(template: str, level: float) -> str:
    """Replace ``{value}`` in a template with the level, and ``{percent}`` with 100 times the level."""
    return template.replace("{value}", f"{level:.15g}").replace("{percent}", str(round(100 * level)))
