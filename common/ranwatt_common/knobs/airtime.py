"""Each link's cap on its share of the radio resources. The scheduler may use less."""

from typing import Final

from ranwatt_common.knobs.spec import KnobSpec, Scope, register

_ROOMY: Final = (0.25, 1.0)  # Under this, a UE's signalling may starve.

for _link in (Scope.DOWNLINK, Scope.UPLINK):
    register(
        KnobSpec(f"{_link}_airtime", "", 0.0, 1.0, scope=_link, harmless=_ROOMY, lowest_draws_least=True)
    )
