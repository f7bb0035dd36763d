"""Builds the dashboard with Grafana's own SDK: ``python dashboard.py > dashboard.json``."""

import json
import string
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    BigValueTextMode,
    LineInterpolation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableRefresh,
    VariableSort,
)

SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")
# Grafana's own escaping leaves quotes open, so ids go raw between backticks.
SITE = "site=`${site:raw}`"
CELL, NODE, HOST = (f"cell=`${{{name}:raw}}`" for name in ("cell", "node", "host"))
COUNTER = f"{HOST}, counter=`${{counter:raw}}`"
NO_SLEEPER = "No cell can sleep"


def panel(builder: Any, title: str, unit: str, queries: dict[str, str], *, instant: bool) -> Any:
    """Return a panel that shows PromQL ``queries``, each under its key as the legend."""
    for ref_id, (legend, expression) in zip(string.ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref_id).expr(expression).legend_format(legend)
        builder.with_target(query.instant() if instant else query.range())
    return builder.title(title).unit(unit).datasource(SOURCE)


def figure(title: str, unit: str, queries: dict[str, str]) -> Any:
    builder = stat.Panel().span(4).height(4).reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    builder.color_mode(BigValueColorMode.NONE).graph_mode(BigValueGraphMode.NONE)
    return panel(builder.text_mode(BigValueTextMode.VALUE_AND_NAME), title, unit, queries, instant=True)


def graph(title: str, unit: str, queries: dict[str, str]) -> Any:
    legend = common.VizLegendOptions().show_legend(True)
    return panel(timeseries.Panel().span(8).height(8).legend(legend), title, unit, queries, instant=False)


def steps(title: str, unit: str, queries: dict[str, str]) -> Any:
    return graph(title, unit, queries).line_interpolation(LineInterpolation.STEP_AFTER)


def latest(metric: str, by: str = "", of: str = CELL) -> str:
    """Return the query for a gauge, over all replicas: a cell that has moved is on two for a while."""
    return f"max{by and f' by ({by}) '}(ranwatt_{metric}{{{of}}})"


def rate(counter: str, by: str = "", of: str = CELL) -> str:
    return f"sum{by and f' by ({by}) '}(rate(ranwatt_{counter}_total{{{of}}}[$__rate_interval]))"


def in_site(series: str) -> str:
    """Return the query for those of the series that belong to a cell of the chosen site."""
    return f"({series} and on (cell) ranwatt_site_info{{{SITE}}})"


def of_reports(counter: str, by: str = "") -> str:
    return f"{rate(counter, by)} / scalar({rate('reports')})"


def by_traffic(metric: str, by: str) -> str:
    """Return a ratio's mean over links, weighted by their recent traffic."""
    traffic = "avg_over_time(ranwatt_arrivals_bps[5m])"
    return f"sum by ({by}) (ranwatt_{metric} * {traffic}) / sum by ({by}) ({traffic} and ranwatt_{metric})"


def saved_wh(basis: str) -> str:
    return f"sum by (basis) (ranwatt_saved_joules{{{basis}}}) / 3600"


def used_wh(kind: str) -> str:
    return f"sum(increase(ranwatt_{kind}_energy_joules_total[$__range])) / 3600"


def decision_s(quantile: float) -> str:
    buckets = "sum by (instance, le) (rate(ranwatt_decision_seconds_bucket[$__rate_interval]))"
    return f"histogram_quantile({quantile}, {buckets})"


# fmt: off
ROWS = {
    "The saving and its cost": [
        figure("Energy saved", "watth", {"{{basis}}": saved_wh('basis!="modelled"')})
        .description("Since each cell attached. `measured` is against uncontrolled blocks of periods.")
        .no_value("Too few readings"),
        figure("Modelled energy saved", "watth", {"modelled": saved_wh('basis="modelled"')})
        .description("Since each cell attached. These watts come from a model, not a meter.")
        .no_value("None modelled"),
        figure("Users' speed, estimate", "percentunit", {"{{link}}": by_traffic("speed_ratio", "link")})
        .description("As a share of the uncontrolled speed, over 300 periods.").decimals(0),
        figure("Cells by goal", "none", {"{{policy}}": "sum by (policy) (ranwatt_policy) > 0"}),
        figure("Lowest limits in force", "none", {"{{key}}": "min by (key) (ranwatt_goal_limit)"}),
        figure("Energy used", "watth", {"metered": used_wh("metered"), "modelled": used_wh("modelled")})
        .description("The energy used in the time range shown."),
        graph("Power saved", "watt", {"{{basis}}": "sum by (basis) (ranwatt_saved_watts)"}).span(12),
        graph("Users' speed, estimate: the ten lowest", "percentunit",
              {"{{cell}} {{link}}": "bottomk(10, min by (cell, link) (ranwatt_speed_ratio))"}).span(12),
        graph("Limits missed: the ten worst", "percentunit",
              {"{{cell}} {{key}}": "topk(10, max by (cell, key) (ranwatt_goal_missed_ratio))"})
        .span(12).min(0).description("The share of each limit by which the latest 300 periods missed it."),
        graph("UEs lost a minute", "none",
              {"all cells": "60 * sum(rate(ranwatt_ues_lost_total[$__rate_interval]))"})
        .span(12).min(0).no_value("No node counts them"),
    ],
    "Fleet": [
        figure("Cells", "none", {"attached": "sum(ranwatt_cells)"}).span(8),
        figure("Power", "watt", {"modelled included": "sum(ranwatt_power_watts)"}).span(8).decimals(1)
        .description("The sum over the cells that have a power reading."),
        figure("Reports", "none", {"not yet stored": "sum(ranwatt_store_unwritten_reports)"}).span(8),
        graph("Power: the ten highest cells", "watt",
              {"{{cell}}": "topk(10, max by (cell) (ranwatt_power_watts))"}),
        graph("Traffic served: the ten lowest cells", "percentunit",
              {"{{cell}}": f"bottomk(10, {by_traffic('served_ratio', 'cell')} >= 0)"}).max(1)
        .description("Only links that count drops are included.").no_value("Only admitted traffic is known"),
        graph("Decision time", "s",
              {"median {{instance}}": decision_s(0.5), "99 % {{instance}}": decision_s(0.99)}).min(0),
    ],
    "Site $site": [
        figure("Energy saved", "watth",
               {"{{basis}}": f"sum by (basis) {in_site('ranwatt_saved_joules')} / 3600"})
        .span(8).description("Since the site attached, counted once for all its cells.")
        .no_value("Too few readings"),
        figure("Time asleep", "s", {
            "{{cell}}": f"sum by (cell) {in_site('increase(ranwatt_asleep_seconds_total[$__range])')}",
        }).span(8).description("In the time range shown, the waking included.").no_value(NO_SLEEPER),
        figure("Times sent to sleep", "none", {
            "{{cell}}": f"sum by (cell) {in_site('increase(ranwatt_sleeps_total[$__range])')}",
        }).span(8).decimals(0).description("In the time range shown.").no_value(NO_SLEEPER),
        graph("The site's power", "watt", {
            "reported": f"max{in_site('ranwatt_power_watts')}",
            "cap": f"max{in_site('ranwatt_power_cap_watts')}",
        }).min(0),
        graph("Traffic carried by each cell", "bps",
              {"{{cell}}": f"sum by (cell) {in_site('ranwatt_throughput_bps')}"}).min(0),
        steps("Who is awake, and by which rule", "bool_yes_no", {
            "{{cell}}": f"max by (cell) {in_site('ranwatt_awake')}",
            "{{cell}}: {{rule}}": f"max by (cell, rule) {in_site('ranwatt_sleep_rule')} == 1",
        }).min(0).max(1).no_value(NO_SLEEPER),
    ],
    "Cell $cell": [
        graph("Power", "watt", {
            "reported": latest("power_watts"), "modelled part": latest("modelled_power_watts"),
            "predicted": latest("predicted_power_watts"), "cap": latest("power_cap_watts"),
        }).description("The prediction is for the period after the reported one."),
        graph("Users' speed, estimate", "percentunit", {
            "{{link}}": latest("speed_ratio", "link"),
            "{{link}}, weakest UE": latest("weakest_speed_ratio", "link"),
        }).min(0),
        graph("Traffic", "bps", {
            "{{link}} arrivals": latest("arrivals_bps", "link"),
            "{{link}} carried": latest("throughput_bps", "link"),
        }).min(0).description("A real stack may count only the arrivals that it admitted."),
        graph("Delay", "s", {"{{link}}": latest("delay_seconds", "link")}).min(0)
        .no_value("Not reported by the stack"),
        graph("BLER", "percentunit", {"{{link}}": latest("bler_ratio", "link")}).min(0)
        .no_value("Not reported by the stack"),
        graph("Backlog", "bytes", {"{{link}}": latest("backlog_bytes", "link")}).min(0),
        steps("TX power, relative to nominal", "dB", {"applied": latest("tx_power_db")}),
        steps("MCS caps", "none", {"{{link}}": latest("mcs_cap", "link")}).min(0),
        graph("Airtime", "percentunit", {
            "{{link}} cap": latest("airtime_cap_ratio", "link"),
            "{{link}} used": latest("airtime_used_ratio", "link"),
        }).min(0).max(1),
        steps("Extra knobs", "none", {"{{knob}}": latest("knob_level", "knob")})
        .description("Knobs besides the radio's, such as CPU clocks, each in its own unit.")
        .no_value("This cell has none"),
        graph("Channel and UEs", "none",
              {"{{link}} CQI": latest("cqi_mean", "link"), "UEs": latest("ues")}).min(0),
        graph("Uncertainty of the predicted power", "watt",
              {"standard deviation": latest("predicted_power_std_watts")}).min(0),
        graph("Source of the action, and decision mode", "percentunit", {
            "{{mode}}": f"{rate('decisions', 'mode')} / scalar({rate('decisions')})",
            "source: {{regime}}": f"{latest('regime', 'regime')} == 1",
        }).min(0).description("The share of decisions in each mode, and who chose the latest action."),
        graph("Periods in trouble", "percentunit", {
            "over the cap": of_reports("periods_over_cap"), "rejected": of_reports("rejected_reports"),
            "{{knob}} not applied": of_reports("ignored_settings", "knob"),
        }).min(0).description("A meter's noise alone can put a period over the cap."),
        graph("Actions predicted to be within the cap", "percentunit", {"safe set": latest("safe_set_ratio")})
        .min(0).max(1).no_value("No cap"),
        graph("Slot time, as a share of the deadline", "percentunit",
              {"peak": latest("slot_peak_ratio"), "mean": latest("slot_mean_ratio")})
        .span(12).min(0).no_value("Not reported by the stack"),
        graph("Late slots a period", "none", {"late": latest("late_slots")})
        .span(12).min(0).no_value("Not reported by the stack"),
    ],
    "Node $node": [
        steps("Links", "bool_yes_no", {
            "base station": latest("node_station_up", of=NODE), "xApp": latest("node_xapp_up", of=NODE),
            "meter": latest("node_meter_up", of=NODE),
            "action from {{source}}": f"{latest('node_action_source', 'source', NODE)} == 1",
        }).min(0).max(1),
        graph("Power", "watt", {"{{origin}}": latest("node_power_watts", "origin", NODE)}).min(0),
        graph("Faults a minute", "none", {
            "baseline restored: {{reason}}": f"60 * {rate('node_guard_restores', 'reason', NODE)}",
            "settings failed": f"60 * {rate('node_setting_failures', of=NODE)}",
            "reports dropped": f"60 * {rate('node_dropped_reports', of=NODE)}",
            "damaged records": f"60 * {rate('node_malformed_records', of=NODE)}",
        }).min(0),
    ],
    "Host profile $host": [
        graph("$counter per sampling interval", "short", {
            f"{kind} {{{{percentile}}}} %": latest(f"workload_{kind}_events", "percentile", COUNTER)
            for kind in ("observed", "predicted")
        }).min(0),
        graph("Samples outside the 90 % band", "percentunit", {
            "{{counter}}": " / ".join(
                rate("workload_samples", "counter", f"{HOST}, {band}")
                for band in ('band=~"below|above"', 'band!="missing"')
            ),
        }).min(0).max(1).description("About 10 % is normal for a workload that runs as profiled."),
        graph("Control cycle time", "s",
              {"{{percentile}} %": latest("workload_cycle_seconds", "percentile", HOST)})
        .min(0).no_value("No cycle marks"),
    ],
}
# fmt: on
VARIABLES = {
    "site": "label_values(ranwatt_site_info, site)",
    "cell": "label_values(ranwatt_attached, cell)",
    "node": "label_values(ranwatt_node_station_up, cell)",
    "host": "label_values(ranwatt_workload_up, cell)",
    "counter": f"label_values(ranwatt_workload_predicted_events{{{HOST}}}, counter)",
}


def main() -> None:
    board = dashboard.Dashboard("ranwatt").uid("ranwatt").refresh("30s").time("now-30m", "now")
    board.tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("source").label("Prometheus").type("prometheus"))
    for name, query in VARIABLES.items():
        variable = dashboard.QueryVariable(name).label(name.capitalize()).datasource(SOURCE).query(query)
        board.with_variable(
            variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).sort(VariableSort.ALPHABETICAL_ASC)
        )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for each in panels:
            board.with_panel(each)
    print(json.dumps(board.build(), cls=JSONEncoder, indent=1))


if __name__ == "__main__":
    main()
