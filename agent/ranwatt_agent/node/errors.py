"""The ways in which a setting fails without having changed anything."""

from collections.abc import Mapping
from typing import Any

from ranwatt_common.errors import RanwattError


class Refused(RanwattError):
    """The setting was certainly not made, so the knob is where it was."""


class Unreached(Refused):
    """The stack did not get the setting."""


class NotRunning(Unreached):
    """The stack is not running, so whatever was set in it is gone."""


class GivenUp(RanwattError):
    """Something else has taken the device over, or it has failed. The knob is not to be set again."""


class Postponed(RanwattError):
    """A device is absent, and will come back with our setting.

    :param rest: the undo record of what could not be restored yet.
    """

    def __init__(self, message: str, rest: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.rest = rest
