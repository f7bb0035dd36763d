# The rules aggregate by (cell), because a cell's series move when it attaches to another replica.
groups:
  - name: ranwatt-cells
    rules:
      - record: cell:ranwatt_served:ratio5m
        # Nearly idle links are left out, and so are links that do not count dropped traffic.
        expr: |
          avg by (cell, link) (avg_over_time(ranwatt_throughput_bps[5m]))
            / (avg by (cell, link) (avg_over_time(ranwatt_arrivals_bps[5m])) > 10e3)
            and on (cell, link) last_over_time(ranwatt_served_ratio[5m])

      - alert: RanwattOverCap
        # This uses a mean, because a wall meter's noise takes single readings over the cap.
        expr: |
          avg by (cell) (avg_over_time(ranwatt_power_watts[5m])) > max by (cell) (ranwatt_power_cap_watts)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Cell {{ $labels.cell }} draws {{ $value | printf "%.1f" }} W, which is over its cap.'

      - alert: RanwattCapUnreachable
        expr: max by (cell) (ranwatt_cap_unreachable) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No known setting keeps cell {{ $labels.cell }} within its cap.

      - alert: RanwattGoalMissed
        # The xApp judges each limit on a mean over 300 periods. The cap has its own alert, RanwattOverCap.
        expr: max by (cell, key) (ranwatt_goal_missed_ratio{key!="power_cap_w"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cell {{ $labels.cell }} misses its {{ $labels.key }} by {{ $value | humanizePercentage }}.

      - alert: RanwattUesLost
        expr: round(sum by (cell) (increase(ranwatt_ues_lost_total[15m]))) > 0
        labels: {severity: warning}
        annotations:
          summary: Cell {{ $labels.cell }} has lost {{ $value }} UE(s) in 15 minutes.

      - alert: RanwattTrafficStarved
        # bp and sbp give up traffic on purpose, so their threshold is lower than that of save.
        expr: |
          cell:ranwatt_served:ratio5m < 0.5
            or (cell:ranwatt_served:ratio5m < 0.9 and on (cell) ranwatt_policy{policy="save"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            Cell {{ $labels.cell }} serves {{ $value | humanizePercentage }} of its {{ $labels.link }} traffic.

      - alert: RanwattUsersSlowed
        # The speed is an estimate, good to about a tenth. Nearly idle links are left out.
        expr: |
          min by (cell, link) (ranwatt_speed_ratio)
            < on (cell) group_left 0.9 * max by (cell) (ranwatt_goal_limit{key="speed_share"})
            and on (cell, link) avg_over_time(ranwatt_arrivals_bps[5m]) > 10e3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Users of cell {{ $labels.cell }} keep an estimated {{ $value | humanizePercentage }}
            of their {{ $labels.link }} speed.

      - alert: RanwattStandingBacklog
        # A real stack counts only the arrivals that it admitted, so a starved link can look fully served.
        # This alert finds a queue that never falls below a quarter of a second's traffic.
        expr: |
          8 * min by (cell, link) (min_over_time(ranwatt_backlog_bytes[5m]))
            > 0.25 * avg by (cell, link) (avg_over_time(ranwatt_throughput_bps[5m]))
            and on (cell) ranwatt_policy{policy="save"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.link }} queue of cell {{ $labels.cell }} never drains.

      - alert: RanwattLateSlots
        # A clock is lowered if it is below its highest of the last day. Late slots beyond the host's
        # own rate make the node raise it.
        expr: |
          max by (cell) (max_over_time(ranwatt_late_slots[5m])) > 0
            and on (cell) min by (cell, knob) (min_over_time(ranwatt_knob_level{knob=~"cpu_mhz|uncore_mhz"}[5m]))
              < max by (cell, knob) (max_over_time(ranwatt_knob_level{knob=~"cpu_mhz|uncore_mhz"}[1d]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cell {{ $labels.cell }} keeps missing slot deadlines while a clock is lowered.

      - alert: RanwattCellSilent
        # Looking back 12 hours keeps the alert firing after the xApp has restarted or forgotten it.
        expr: |
          time() - max by (cell) (last_over_time(ranwatt_last_report_timestamp_seconds[12h]))
            > 60 + 3 * max by (cell) (last_over_time(ranwatt_period_seconds[12h]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Cell {{ $labels.cell }} has not reported for {{ $value | humanizeDuration }}.

      - alert: RanwattWakeFailed
        # The xApp has already allowed twice the cell's wake time. Only the node knows of a wake that fails
        # while the xApp is gone, or before the cell has attached. It gets a minute for its first retries.
        expr: |
          max by (cell) (ranwatt_wake_failed) == 1
            or max by (cell) (ranwatt_node_wake_failing and ranwatt_node_wake_failing offset 1m == 1) == 1
        labels: {severity: critical}
        annotations:
          summary: Cell {{ $labels.cell }} has failed to wake, and serves no UE.

      - alert: RanwattCoverMissing
        # Cells attach in any order, and a cover's node may be restarting.
        expr: max by (cell) (ranwatt_cover_missing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cell {{ $labels.cell }} cannot sleep, because its covered_by names no attached cell.

      - alert: RanwattSettingWithoutEffect
        # The xApp counts levels that the node did not apply. The node flags those that the stack ignored.
        expr: |
          sum by (cell, knob) (rate(ranwatt_ignored_settings_total[5m]))
            / on (cell) group_left sum by (cell) (rate(ranwatt_reports_total[5m])) > 0.5
            or max by (cell, knob) (ranwatt_node_setting_without_effect) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Setting {{ $labels.knob }} has no effect on cell {{ $labels.cell }}.

      - alert: RanwattMeterMissing
        expr: |
          sum by (cell) (
            rate(ranwatt_missing_values_total{field="power_w"}[5m])
              + rate(ranwatt_rejected_values_total{field="power_w"}[5m])
          ) / sum by (cell) (rate(ranwatt_reports_total[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Cell {{ $labels.cell }} has no usable power reading in {{ $value | humanizePercentage }} of its periods.

      - alert: RanwattRicCellUncontrolled
        # The reason "off" is the operator's own choice, and RanwattMeterMissing covers "no_power".
        expr: max by (cell, reason) (ranwatt_ric_observing{reason!~"off|no_power"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Cell {{ $labels.cell }} cannot be controlled through the RIC: {{ $labels.reason }}.'

      - alert: RanwattPolicyFailing
        expr: sum by (cell) (increase(ranwatt_policy_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The policy of cell {{ $labels.cell }} has raised errors. See the xApp's log.

  - name: ranwatt-processes
    rules:
      - alert: RanwattDown
        expr: up{job="ranwatt"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped.'

      - alert: RanwattSlowDecisions
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (rate(ranwatt_decision_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1 % of the decisions on {{ $labels.instance }} take more than 250 ms.

      - alert: RanwattNearlyFull
        expr: ranwatt_cells / ranwatt_max_cells > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its --max-cells.'

      - alert: RanwattStoreDown
        expr: ranwatt_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot write its store, and keeps reports in memory.'

      - alert: RanwattReportsLost
        expr: increase(ranwatt_store_dropped_reports_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has dropped reports that it could not store.'

  - name: ranwatt-hosts
    rules:
      - alert: RanwattStationDown
        expr: ranwatt_node_station_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The base station of cell {{ $labels.cell }} is not reporting to its node.

      - alert: RanwattXappUnreachable
        expr: ranwatt_node_xapp_up == 0 and ranwatt_node_station_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The node of cell {{ $labels.cell }} gets no answer from the xApp.

      - alert: RanwattWorkloadOffProfile
        # A workload that behaves as profiled has a tenth of its samples outside the 90 % band.
        expr: |
          sum by (cell, counter) (rate(ranwatt_workload_samples_total{band=~"below|above"}[5m]))
            / sum by (cell, counter) (rate(ranwatt_workload_samples_total{band!="missing"}[5m])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            On {{ $labels.cell }}, {{ $labels.counter }} is outside its predicted band
            in {{ $value | humanizePercentage }} of the samples.
