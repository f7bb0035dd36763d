# For `promtool test rules`. Each test has a case that must fire beside lookalikes that must not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: over the cap
    interval: 1m
    input_series:
      - {series: 'ranwatt_power_watts{cell="over"}', values: 13x20}
      - {series: 'ranwatt_power_cap_watts{cell="over"}', values: 12x20}
      - {series: 'ranwatt_cap_unreachable{cell="over"}', values: 1x20}
      - {series: 'ranwatt_power_watts{cell="scatter"}', values: 13 10 13 10 13 10 13 10 13 10 13 10 13}
      - {series: 'ranwatt_power_cap_watts{cell="scatter"}', values: 12x20}
      - {series: 'ranwatt_cap_unreachable{cell="scatter"}', values: 0x20}
      - {series: 'ranwatt_power_watts{cell="lowered"}', values: 20x6 11x13}
      - {series: 'ranwatt_power_cap_watts{cell="lowered"}', values: 25x6 12x13}
      - {series: 'ranwatt_power_watts{cell="uncapped"}', values: 50x20}
      - {series: 'ranwatt_power_watts{cell="moved", instance="a"}', values: 14x8 stale}
      - {series: 'ranwatt_power_cap_watts{cell="moved", instance="a"}', values: 12x8 stale}
      - {series: 'ranwatt_power_watts{cell="moved", instance="b"}', values: _x9 14x10}
      - {series: 'ranwatt_power_cap_watts{cell="moved", instance="b"}', values: _x9 12x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: RanwattOverCap}
      - eval_time: 11m
        alertname: RanwattOverCap
        exp_alerts:
          - exp_labels: {cell: over, severity: critical}
            exp_annotations: {summary: 'Cell over draws 13.0 W, which is over its cap.'}
          - exp_labels: {cell: moved, severity: critical}
            exp_annotations: {summary: 'Cell moved draws 14.0 W, which is over its cap.'}
      - eval_time: 11m
        alertname: RanwattCapUnreachable
        exp_alerts:
          - exp_labels: {cell: over, severity: warning}
            exp_annotations: {summary: No known setting keeps cell over within its cap.}

  - name: sleep
    interval: 1m
    input_series:
      - {series: 'ranwatt_wake_failed{cell="stuck"}', values: 0x10 1x10}
      - {series: 'ranwatt_wake_failed{cell="recovered"}', values: 1x10 0x10}
      - {series: 'ranwatt_wake_failed{cell="asleep"}', values: 0x20}
      - {series: 'ranwatt_node_wake_failing{cell="stuck"}', values: 0x8 1x12}
      - {series: 'ranwatt_node_wake_failing{cell="without xApp"}', values: 0x9 1x11}
      - {series: 'ranwatt_node_wake_failing{cell="first try"}', values: 0x10 1 0x9}
      - {series: 'ranwatt_cover_missing{cell="typo"}', values: 1x20}
      - {series: 'ranwatt_cover_missing{cell="restarting"}', values: 0x10 1x10}
    alert_rule_test:
      - eval_time: 11m
        alertname: RanwattWakeFailed
        exp_alerts:
          - exp_labels: {cell: stuck, severity: critical}
            exp_annotations: {summary: 'Cell stuck has failed to wake, and serves no UE.'}
          - exp_labels: {cell: without xApp, severity: critical}
            exp_annotations: {summary: 'Cell without xApp has failed to wake, and serves no UE.'}
      - eval_time: 16m
        alertname: RanwattCoverMissing
        exp_alerts:
          - exp_labels: {cell: typo, severity: warning}
            exp_annotations: {summary: 'Cell typo cannot sleep, because its covered_by names no attached cell.'}

  - name: goal missed
    interval: 1m
    input_series:
      - {series: 'ranwatt_goal_missed_ratio{cell="slow", key="speed_share"}', values: 0.2x20}
      - {series: 'ranwatt_goal_missed_ratio{cell="slow", key="serve_share"}', values: 0x20}
      - {series: 'ranwatt_goal_missed_ratio{cell="briefly", key="serve_share"}', values: 0x12 0.05x2 0x5}
      - {series: 'ranwatt_goal_missed_ratio{cell="over", key="power_cap_w"}', values: 0.1x20}
      - {series: 'ranwatt_ues_lost_total{cell="losing"}', values: 0x10 2x10}
      - {series: 'ranwatt_ues_lost_total{cell="long ago"}', values: 3x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RanwattGoalMissed
        exp_alerts:
          - exp_labels: {cell: slow, key: speed_share, severity: warning}
            exp_annotations: {summary: Cell slow misses its speed_share by 20%.}
      - eval_time: 15m
        alertname: RanwattUesLost
        exp_alerts:
          - exp_labels: {cell: losing, severity: warning}
            exp_annotations: {summary: Cell losing has lost 2 UE(s) in 15 minutes.}

  - name: traffic starved
    interval: 1m
    input_series:
      - {series: 'ranwatt_policy{cell="saving", policy="save"}', values: 1x20}
      - {series: 'ranwatt_arrivals_bps{cell="saving", link="dl"}', values: 1e6x20}
      - {series: 'ranwatt_throughput_bps{cell="saving", link="dl"}', values: 8e5x20}
      - {series: 'ranwatt_arrivals_bps{cell="saving", link="ul"}', values: 100x20}
      - {series: 'ranwatt_throughput_bps{cell="saving", link="ul"}', values: 0x20}
      - {series: 'ranwatt_backlog_bytes{cell="saving", link="ul"}', values: 0x20}
      - {series: 'ranwatt_policy{cell="capped", policy="save"}', values: 0x20}
      - {series: 'ranwatt_arrivals_bps{cell="capped", link="dl"}', values: 1e6x20}
      - {series: 'ranwatt_throughput_bps{cell="capped", link="dl"}', values: 8e5x20}
      - {series: 'ranwatt_backlog_bytes{cell="capped", link="dl"}', values: 4e5x20}
      - {series: 'ranwatt_arrivals_bps{cell="capped", link="ul"}', values: 1e6x20}
      - {series: 'ranwatt_throughput_bps{cell="capped", link="ul"}', values: 2e5x20}
      - {series: 'ranwatt_served_ratio{cell="saving", link="dl"}', values: 0.8x20}
      - {series: 'ranwatt_served_ratio{cell="saving", link="ul"}', values: 0x20}
      - {series: 'ranwatt_served_ratio{cell="capped", link="dl"}', values: 0.8x20}
      - {series: 'ranwatt_served_ratio{cell="capped", link="ul"}', values: 0.2x20}
      - {series: 'ranwatt_arrivals_bps{cell="uncounted", link="dl"}', values: 1e6x20}
      - {series: 'ranwatt_throughput_bps{cell="uncounted", link="dl"}', values: 2e5x20}
      - {series: 'ranwatt_arrivals_bps{cell="unknown", link="dl"}', values: 1e6x20}
      - {series: 'ranwatt_policy{cell="admitting", policy="save"}', values: 1x20}
      - {series: 'ranwatt_arrivals_bps{cell="admitting", link="dl"}', values: 2e6x20}
      - {series: 'ranwatt_throughput_bps{cell="admitting", link="dl"}', values: 2e6x20}
      - {series: 'ranwatt_backlog_bytes{cell="admitting", link="dl"}', values: 1e5x20}
      - {series: 'ranwatt_throughput_bps{cell="admitting", link="ul"}', values: 2e6x20}
      - {series: 'ranwatt_backlog_bytes{cell="admitting", link="ul"}', values: 4e5x3 0 4e5x3 0 4e5x3 0}
    alert_rule_test:
      - eval_time: 12m
        alertname: RanwattTrafficStarved
        exp_alerts:
          - exp_labels: {cell: saving, link: dl, severity: critical}
            exp_annotations: {summary: Cell saving serves 80% of its dl traffic.}
          - exp_labels: {cell: capped, link: ul, severity: critical}
            exp_annotations: {summary: Cell capped serves 20% of its ul traffic.}
      - eval_time: 12m
        alertname: RanwattStandingBacklog
        exp_alerts:
          - exp_labels: {cell: admitting, link: dl, severity: warning}
            exp_annotations: {summary: The dl queue of cell admitting never drains.}

  - name: users slowed
    interval: 1m
    input_series:
      - {series: 'ranwatt_goal_limit{cell="saving", key="speed_share"}', values: 0.9x20}
      - {series: 'ranwatt_speed_ratio{cell="saving", link="dl"}', values: 0.6x20}
      - {series: 'ranwatt_arrivals_bps{cell="saving", link="dl"}', values: 1e6x20}
      - {series: 'ranwatt_speed_ratio{cell="saving", link="ul"}', values: 0.6x20}
      - {series: 'ranwatt_arrivals_bps{cell="saving", link="ul"}', values: 100x20}
      - {series: 'ranwatt_goal_limit{cell="near", key="speed_share"}', values: 0.9x20}
      - {series: 'ranwatt_speed_ratio{cell="near", link="dl"}', values: 0.85x20}
      - {series: 'ranwatt_arrivals_bps{cell="near", link="dl"}', values: 1e6x20}
      - {series: 'ranwatt_goal_limit{cell="capped", key="power_cap_w"}', values: 12x20}
      - {series: 'ranwatt_speed_ratio{cell="capped", link="dl"}', values: 0.3x20}
      - {series: 'ranwatt_arrivals_bps{cell="capped", link="dl"}', values: 1e6x20}
    alert_rule_test:
      - eval_time: 17m
        alertname: RanwattUsersSlowed
        exp_alerts:
          - exp_labels: {cell: saving, link: dl, severity: warning}
            exp_annotations: {summary: Users of cell saving keep an estimated 60% of their dl speed.}

  - name: cell silent
    interval: 1m
    input_series:
      - {series: 'ranwatt_last_report_timestamp_seconds{cell="hung"}', values: 0+60x5 300x30}
      - {series: 'ranwatt_period_seconds{cell="hung"}', values: 1x35}
      - {series: 'ranwatt_last_report_timestamp_seconds{cell="forgotten"}', values: 0+60x10 stale}
      - {series: 'ranwatt_period_seconds{cell="forgotten"}', values: 1x10 stale}
      - {series: 'ranwatt_last_report_timestamp_seconds{cell="hourly"}', values: 0x35}
      - {series: 'ranwatt_period_seconds{cell="hourly"}', values: 3600x35}
      - {series: 'ranwatt_last_report_timestamp_seconds{cell="moved", instance="a"}', values: 0+60x5 300x30}
      - {series: 'ranwatt_period_seconds{cell="moved", instance="a"}', values: 1x35}
      - {series: 'ranwatt_last_report_timestamp_seconds{cell="moved", instance="b"}', values: _x6 360+60x29}
      - {series: 'ranwatt_period_seconds{cell="moved", instance="b"}', values: _x6 1x29}
    alert_rule_test:
      - {eval_time: 6m, alertname: RanwattCellSilent}
      - eval_time: 30m
        alertname: RanwattCellSilent
        exp_alerts:
          - exp_labels: {cell: hung, severity: critical}
            exp_annotations: {summary: Cell hung has not reported for 25m 0s.}
          - exp_labels: {cell: forgotten, severity: critical}
            exp_annotations: {summary: Cell forgotten has not reported for 20m 0s.}

  - name: settings, meters and policies
    interval: 1m
    input_series:
      - {series: 'ranwatt_reports_total{cell="bad"}', values: 0+60x20}
      - {series: 'ranwatt_ignored_settings_total{cell="bad", knob="dl_mcs"}', values: 0+50x20}
      - {series: 'ranwatt_missing_values_total{cell="bad", field="power_w"}', values: 0+24x20}
      - {series: 'ranwatt_rejected_values_total{cell="bad", field="power_w"}', values: 0+24x20}
      - {series: 'ranwatt_policy_failures_total{cell="bad"}', values: 0x10 1x10}
      - {series: 'ranwatt_node_setting_without_effect{cell="bad", knob="ul_mcs"}', values: 1x20}
      - {series: 'ranwatt_reports_total{cell="good"}', values: 0+60x20}
      - {series: 'ranwatt_ignored_settings_total{cell="good", knob="dl_mcs"}', values: 0+2x20}
      - {series: 'ranwatt_missing_values_total{cell="good", field="power_w"}', values: 0+2x20}
      - {series: 'ranwatt_rejected_values_total{cell="good", field="power_w"}', values: 0x20}
      - {series: 'ranwatt_missing_values_total{cell="good", field="uplink.cqi_mean"}', values: 0+60x20}
      - {series: 'ranwatt_rejected_values_total{cell="good", field="uplink.cqi_mean"}', values: 0x20}
      - {series: 'ranwatt_policy_failures_total{cell="good"}', values: 3x20}
      - {series: 'ranwatt_node_setting_without_effect{cell="good", knob="ul_mcs"}', values: 0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RanwattSettingWithoutEffect
        exp_alerts:
          - exp_labels: {cell: bad, knob: dl_mcs, severity: warning}
            exp_annotations: {summary: Setting dl_mcs has no effect on cell bad.}
          - exp_labels: {cell: bad, knob: ul_mcs, severity: warning}
            exp_annotations: {summary: Setting ul_mcs has no effect on cell bad.}
      - eval_time: 15m
        alertname: RanwattMeterMissing
        exp_alerts:
          - exp_labels: {cell: bad, severity: warning}
            exp_annotations: {summary: Cell bad has no usable power reading in 80% of its periods.}
      - eval_time: 15m
        alertname: RanwattPolicyFailing
        exp_alerts:
          - exp_labels: {cell: bad, severity: warning}
            exp_annotations: {summary: The policy of cell bad has raised errors. See the xApp's log.}

  - name: cells on a RIC
    interval: 1m
    input_series:
      - {series: 'ranwatt_ric_observing{cell="stuck", reason="restore_pending"}', values: 1x10}
      - {series: 'ranwatt_ric_observing{cell="stuck", reason="node_died"}', values: 0x10}
      - {series: 'ranwatt_ric_observing{cell="starting", reason="no_throughput"}', values: 1x2 0x8}
      - {series: 'ranwatt_ric_observing{cell="left-alone", reason="off"}', values: 1x10}
      - {series: 'ranwatt_ric_observing{cell="unmetered", reason="no_power"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: RanwattRicCellUncontrolled
        exp_alerts:
          - exp_labels: {cell: stuck, reason: restore_pending, severity: warning}
            exp_annotations: {summary: 'Cell stuck cannot be controlled through the RIC: restore_pending.'}

  - name: processes
    interval: 1m
    input_series:
      - {series: 'up{job="ranwatt", instance="bad"}', values: 0x20}
      - {series: 'ranwatt_decision_seconds_bucket{instance="bad", le="0.25"}', values: 0+980x20}
      - {series: 'ranwatt_decision_seconds_bucket{instance="bad", le="0.5"}', values: 0+1000x20}
      - {series: 'ranwatt_decision_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x20}
      - {series: 'ranwatt_cells{instance="bad"}', values: 95x20}
      - {series: 'ranwatt_max_cells{instance="bad"}', values: 100x20}
      - {series: 'ranwatt_store_up{instance="bad"}', values: 0x20}
      - {series: 'ranwatt_store_dropped_reports_total{instance="bad"}', values: 0x10 0+100x10}
      - {series: 'up{job="ranwatt", instance="good"}', values: 1x14 0 1x5}
      - {series: 'up{job="another", instance="good"}', values: 0x20}
      - {series: 'ranwatt_decision_seconds_bucket{instance="good", le="0.25"}', values: 0+995x20}
      - {series: 'ranwatt_decision_seconds_bucket{instance="good", le="0.5"}', values: 0+995x20}
      - {series: 'ranwatt_decision_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x20}
      - {series: 'ranwatt_cells{instance="good"}', values: 200x20}
      - {series: 'ranwatt_max_cells{instance="good"}', values: 256x20}
      - {series: 'ranwatt_store_up{instance="good"}', values: 1x14 0 1x5}
      - {series: 'ranwatt_store_dropped_reports_total{instance="good"}', values: 7x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RanwattDown
        exp_alerts:
          - exp_labels: {job: ranwatt, instance: bad, severity: critical}
            exp_annotations: {summary: bad cannot be scraped.}
      - eval_time: 15m
        alertname: RanwattSlowDecisions
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: Over 1 % of the decisions on bad take more than 250 ms.}
      - eval_time: 15m
        alertname: RanwattNearlyFull
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: bad holds 95% of its --max-cells.}
      - eval_time: 15m
        alertname: RanwattStoreDown
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: 'bad cannot write its store, and keeps reports in memory.'}
      - eval_time: 15m
        alertname: RanwattReportsLost
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: bad has dropped reports that it could not store.}

  - name: hosts
    interval: 1m
    input_series:
      - {series: 'ranwatt_node_station_up{cell="dark"}', values: 0x20}
      - {series: 'ranwatt_node_xapp_up{cell="dark"}', values: 0x20}
      - {series: 'ranwatt_node_station_up{cell="cut-off"}', values: 1x20}
      - {series: 'ranwatt_node_xapp_up{cell="cut-off"}', values: 0x20}
      - {series: 'ranwatt_node_station_up{cell="good"}', values: 1x20}
      - {series: 'ranwatt_node_xapp_up{cell="good"}', values: 1x20}
      - {series: 'ranwatt_workload_samples_total{cell="h", counter="misses", band="above"}', values: 0+60x20}
      - {series: 'ranwatt_workload_samples_total{cell="h", counter="misses", band="inside"}', values: 0+40x20}
      - {series: 'ranwatt_workload_samples_total{cell="h", counter="misses", band="missing"}', values: 0+99x20}
      - {series: 'ranwatt_workload_samples_total{cell="h", counter="cycles", band="below"}', values: 0+10x20}
      - {series: 'ranwatt_workload_samples_total{cell="h", counter="cycles", band="inside"}', values: 0+90x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: RanwattStationDown
        exp_alerts:
          - exp_labels: {cell: dark, severity: critical}
            exp_annotations: {summary: The base station of cell dark is not reporting to its node.}
      - eval_time: 5m
        alertname: RanwattXappUnreachable
        exp_alerts:
          - exp_labels: {cell: cut-off, severity: warning}
            exp_annotations: {summary: The node of cell cut-off gets no answer from the xApp.}
      - eval_time: 20m
        alertname: RanwattWorkloadOffProfile
        exp_alerts:
          - exp_labels: {cell: h, counter: misses, severity: info}
            exp_annotations: {summary: 'On h, misses is outside its predicted band in 60% of the samples.'}

  - name: late slots
    interval: 1m
    input_series:
      - {series: 'ranwatt_late_slots{cell="slowed"}', values: 0 0 4 0 0 2 0 0 7 0 0 1 0 0 3 0}
      - {series: 'ranwatt_knob_level{cell="slowed", knob="cpu_mhz"}', values: 3000 1200x15}
      - {series: 'ranwatt_late_slots{cell="once"}', values: 0 0 4 0x13}
      - {series: 'ranwatt_knob_level{cell="once", knob="cpu_mhz"}', values: 3000 1200x15}
      - {series: 'ranwatt_late_slots{cell="overloaded"}', values: 5x15}
      - {series: 'ranwatt_knob_level{cell="overloaded", knob="cpu_mhz"}', values: 3000x15}
      - {series: 'ranwatt_knob_level{cell="overloaded", knob="uncore_mhz"}', values: 2400x15}
      - {series: 'ranwatt_knob_level{cell="overloaded", knob="antennas"}', values: 4 2x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: RanwattLateSlots
        exp_alerts:
          - exp_labels: {cell: slowed, severity: warning}
            exp_annotations: {summary: Cell slowed keeps missing slot deadlines while a clock is lowered.}
