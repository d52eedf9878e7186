# Alert rules for Prometheus. List this file under rule_files, with a scrape job named surgewatch.
groups:
  - name: surgewatch
    rules:
      - alert: SurgewatchDown
        expr: up{job="surgewatch"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "surgewatch does not answer, so attacks may go unseen." }
      - alert: SurgewatchStalled
        expr: time() - surgewatch_status_timestamp_seconds > 120
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The detector has stalled." }
      - alert: SurgewatchExporterSilent
        expr: surgewatch_exporter_silent == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Exporter {{ $labels.exporter }} sends nothing." }
      - alert: SurgewatchExportsLost
        expr: surgewatch_exporter_lost_ratio > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Datagrams of {{ $labels.exporter }} are lost on the way." }
      - alert: SurgewatchOverloaded
        expr: surgewatch_overload_sampling > 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Only a share of the records is judged." }
      - alert: SurgewatchEnforcementFailing
        expr: surgewatch_enforcement_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Not all rules are in force." }
      - alert: SurgewatchAlertsStuck
        expr: surgewatch_alerts_waiting > 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "Alerts do not reach {{ $labels.receiver }}." }
      - alert: SurgewatchStateNotSaved
        expr: increase(surgewatch_state_errors_total[5m]) > 0 or surgewatch_history_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The state or the history cannot be saved." }
      - alert: SurgewatchReloadFailed
        expr: surgewatch_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The settings file is wrong, so a restart would fail." }
      - alert: SurgewatchCustomerUnderAttack
        expr: surgewatch_customer_incidents_open{severity="high"} > 0
        for: 0m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.customer }} has an open incident of high severity." }
