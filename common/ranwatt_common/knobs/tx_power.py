"""The downlink's TX power, relative to the cell's nominal power."""

from ranwatt_common.knobs.spec import KnobSpec, Scope, register

register(KnobSpec("tx_power_db", "dB", -100.0, 0.0, scope=Scope.DOWNLINK, lowest_draws_least=True))
