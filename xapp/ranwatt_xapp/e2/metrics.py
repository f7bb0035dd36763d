"""The Prometheus metrics of the way through the RIC. Those of policies and cells are the same either way."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ranwatt_common.guard import Trouble
from ranwatt_xapp.e2.cell import Reason
from ranwatt_xapp.e2.node import E2Node

if TYPE_CHECKING:
    from ranwatt_xapp.e2.client import RicClient

_SERIES: Final[tuple[tuple[str, str, str | None, Callable[[E2Node], Any]], ...]] = (
    ("connected", "1 while the RIC has the node.", None, lambda node: node.connected),
    ("reporting", "1 while the node's reports arrive.", None, lambda node: node.reporting),
    (
        "observing",
        "1 for the reason why the cell is only observed.",
        "reason",
        lambda node: {reason: node.cell.reason is reason for reason in Reason},
    ),
    ("subscriptions_total", "Subscriptions asked for.", "outcome", lambda node: node.subscriptions),
    ("indications_total", "The node's reports, and what is none.", "outcome", lambda node: node.indications),
    ("controls_total", "Control requests.", "outcome", lambda node: node.channel.outcomes),
    (
        "control_ineffective",
        "1 while the node acknowledges caps and ignores them.",
        None,
        lambda node: bool(node.steering.guard.ineffective),
    ),
    ("guard_holding", "1 while the fallback is held.", None, lambda node: node.steering.guard.holding),
    (
        "guard_troubles_total",
        "Times that the guard stepped in.",
        "trouble",
        lambda node: {trouble: node.steering.guard.troubles[trouble] for trouble in Trouble},
    ),
    (
        "restore_pending",
        "1 while an earlier cap may still be in force.",
        None,
        lambda node: node.steering.restore_pending,
    ),
)


class RicCollector(Collector):
    def __init__(self, client: "RicClient") -> None:
        self._client = client

    def collect(self) -> Iterator[Metric]:
        client = self._client
        yield GaugeMetricFamily("ranwatt_ric_up", "1 while the E2 manager answers.", client.problem is None)
        yield GaugeMetricFamily("ranwatt_ric_registered", "1 once appmgr has the xApp.", client.registered)
        yield CounterMetricFamily(
            "ranwatt_ric_stray_messages", "RMR messages that were damaged, late or not ours.", client.strays
        )
        nodes = [node for node in client.nodes.values() if client.is_wanted(node)]
        for name, text, label, read in _SERIES:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"ranwatt_ric_{name}", text, labels=["cell", *filter(None, [label])])
            for node in nodes:
                reading = read(node)
                for key, value in reading.items() if isinstance(reading, Mapping) else [(None, reading)]:
                    family.add_metric([node.cell_id, *([str(key)] if key else [])], float(value))
            yield family
