"""The Prometheus metrics of the E2 transport and of each E2 node, whose names start with ``ranwatt_ric_``."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ranwatt_common.guard import Trouble
from ranwatt_xapp.e2.cell import ObservingReason
from ranwatt_xapp.e2.node import E2Node
from ranwatt_xapp.e2.transport import E2Transport

_SERIES: Final[tuple[tuple[str, str, str | None, Callable[[E2Node], Any]], ...]] = (
    ("connected", "1 while the E2 node is connected.", None, lambda node: node.connected),
    ("reporting", "1 while the node's reports arrive.", None, lambda node: node.reporting),
    (
        "observing",
        "1 for the reason why the cell is only observed.",
        "reason",
        lambda node: {reason: node.cell.reason is reason for reason in ObservingReason},
    ),
    ("subscriptions_total", "Subscription requests.", "outcome", lambda node: node.subscriptions),
    ("indications_total", "Indications received from the node.", "outcome", lambda node: node.indications),
    ("controls_total", "Control requests.", "outcome", lambda node: node.sender.outcomes),
    (
        "control_ineffective",
        "1 while the node acknowledges caps and ignores them.",
        None,
        lambda node: bool(node.steering.guard.ineffective),
    ),
    (
        "guard_holding",
        "1 while the guard holds the fallback action.",
        None,
        lambda node: node.steering.guard.holding,
    ),
    (
        "guard_troubles_total",
        "Times that the guard overrode the policy.",
        "trouble",
        lambda node: {trouble: node.steering.guard.troubles[trouble] for trouble in Trouble},
    ),
    (
        "restore_pending",
        "1 while a stale PRB cap may still be in force.",
        None,
        lambda node: node.steering.restore_pending,
    ),
)


class E2Collector(Collector):
    """Collects the ``ranwatt_ric_*`` metrics at each scrape.

    :param is_up: tells whether the transport's latest listing of the E2 nodes succeeded.
    """

    def __init__(
        self, transport: E2Transport, is_up: Callable[[], bool], nodes: Callable[[], list[E2Node]]
    ) -> None:
        self._transport, self._is_up, self._nodes = transport, is_up, nodes

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("ranwatt_ric_up", "1 while the E2 nodes can be listed.", self._is_up())
        yield CounterMetricFamily(
            "ranwatt_ric_stray_messages",
            "Messages that were damaged, late or not ours.",
            self._transport.strays,
        )
        nodes = self._nodes()
        for name, text, label, read in _SERIES:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"ranwatt_ric_{name}", text, labels=["cell", *filter(None, [label])])
            for node in nodes:
                reading = read(node)
                for key, value in reading.items() if isinstance(reading, Mapping) else [(None, reading)]:
                    family.add_metric([node.cell_id, *([str(key)] if key else [])], float(value))
            yield family
