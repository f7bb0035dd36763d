"""The actuators, which set knobs. Every module in this folder is imported, so it can register its own."""

import importlib
import pkgutil

from ranwatt_agent.node.actuators.actuator import Actuator, RecordedActuator, built_in

__all__ = ["Actuator", "RecordedActuator", "built_in"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
