"""The ``rapl`` meter: the power of the CPU packages and DRAM, from the CPU's own energy counters."""

from ranwatt_agent.linux.rapl import RaplCounters
from ranwatt_agent.node.meters.meter import PowerReading


class RaplMeter(RaplCounters):
    excludes_radio = True

    def read(self) -> PowerReading | None:
        if (power_w := self.mean_power_w()) is None:
            return None
        return PowerReading(power_w, power_span_ms=round(1000 * self.interval_s), power_age_ms=0)

    def close(self) -> None:
        pass
