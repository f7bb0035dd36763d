"""The interface through which a node measures and controls a base station, real or simulated."""

from typing import Protocol, runtime_checkable

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup


class BaseStation(Protocol):
    """One cell that a node controls. A control period ends each time :meth:`measure` returns."""

    def setup(self) -> Setup:
        """Describe the cell and its knobs. The node adds ``run_id`` and the facts about the meter."""

    def apply(self, action: Action) -> None:
        """Set the cell's knobs to the levels of ``action``, until the next call."""

    def measure(self) -> Report | None:
        """Wait for the period to end and return its Report, or ``None`` if the station sent no metrics.

        The node fills in the Report's ``sequence`` and power. A sleeping cell has a Report too. A node with
        several cells calls each one's in turn, and all return the same period.
        """

    def close(self) -> None:
        """Disconnect from the base station, which keeps running."""


@runtime_checkable
class SelfVerifying(Protocol):
    """A base station with direct evidence that a knob works, such as a traffic shaper's drop counter."""

    def seen_at_work(self) -> tuple[str, ...]:
        """Return the knobs that certainly took effect in the last period."""


@runtime_checkable
class Wakeable(Protocol):
    """A base station that can be woken in mid-period."""

    def wake(self) -> None:
        """Order the cell to wake if it sleeps, and return at once. Any thread may call this."""


class Stopped(Exception):
    """Raised by :meth:`BaseStation.measure` when the node is asked to shut down in mid-period."""
