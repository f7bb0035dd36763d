"""The ways in which setting or restoring a knob can fail."""

from collections.abc import Mapping
from typing import Any

from ranwatt_common.errors import RanwattError


class Refused(RanwattError):
    """A setting was certainly not made, so the knob still has its previous level."""


class Unreached(Refused):
    """A setting did not reach the stack, so the knob still has its previous level."""


class NotRunning(Unreached):
    """The stack is not running, so every setting that was made in it is gone."""


class GivenUp(RanwattError):
    """A knob's device has failed, or something else has taken it over. The node stops setting the knob."""


class Postponed(RanwattError):
    """An undo must wait, because its device is absent for now and will return with ranwatt's setting.

    :param rest: the undo record of what could not be restored yet.
    """

    def __init__(self, message: str, rest: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.rest = rest
