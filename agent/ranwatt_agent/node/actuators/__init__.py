"""The ways to set a knob. Each module here registers its own, and is found by being here."""

import importlib
import pkgutil

from ranwatt_agent.node.actuators.actuator import Actuator, RecordedActuator, built_in

__all__ = ["Actuator", "RecordedActuator", "built_in"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
