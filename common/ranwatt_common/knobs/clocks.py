"""Caps on the clocks of the CPUs that run the stack, and of their package's uncore."""

from typing import Final

from ranwatt_common.knobs.spec import KnobSpec, register

CLOCKS: Final = ("cpu_mhz", "uncore_mhz")

for _name in CLOCKS:
    register(KnobSpec(_name, "MHz", 50, 20_000))
