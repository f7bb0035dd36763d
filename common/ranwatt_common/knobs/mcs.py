"""Each link's cap on the modulation and coding scheme. The scheduler may use less."""

from ranwatt_common.knobs.spec import KnobSpec, Scope, register

for _link in (Scope.DOWNLINK, Scope.UPLINK):
    register(KnobSpec(f"{_link}_mcs", "", 0, 28, whole=True, scope=_link, lowest_draws_least=True))
