"""What a node needs from a base station, real or simulated."""

from typing import Protocol, runtime_checkable

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup


class BaseStation(Protocol):
    """One cell. The station keeps the time: a period ends when :meth:`measure` returns."""

    def setup(self) -> Setup:
        """Declare the cell. The node adds ``run_id`` and what it knows about the meter."""

    def apply(self, action: Action) -> None:
        """Put ``action`` in force from now on."""

    def measure(self) -> Report | None:
        """Wait for the period to end and describe it, or return ``None`` if the stack said nothing.

        The node sets ``sequence`` and the power.
        """

    def close(self) -> None:
        """Let go of the stack, which keeps running."""


@runtime_checkable
class SelfVerifying(Protocol):
    """A station that can see some knobs at work more directly than its Reports show."""

    def seen_at_work(self) -> tuple[str, ...]:
        """Return the knobs that certainly took effect in the last period."""


class Stopped(Exception):
    """Raised by :meth:`BaseStation.measure` when it is told to stop before the period ends."""
