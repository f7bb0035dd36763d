"""The knobs that ranwatt knows. Each module here registers its own, and is found by being here."""

import importlib
import pkgutil

from ranwatt_common.knobs.spec import KnobSpec, Scope, Verifier, knob_spec, register

__all__ = ["KnobSpec", "Scope", "Verifier", "knob_spec", "register"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
