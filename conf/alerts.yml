# Prometheus alert rules. They expect the scrape job to be named segue.
groups:
  - name: segue
    rules:
      - alert: SegueDown
        expr: up{job="segue"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Segue at {{ $labels.instance }} cannot be scraped"}
      - alert: SegueGroupHasNoBackend
        expr: sum by (group) ((segue_backend_asleep == 1 or segue_backend_healthy) * segue_backend_active) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Group {{ $labels.group }} has no healthy, active backend"}
      - alert: SegueBackendUnusable
        expr: max by (backend) (segue_backend_active * (1 - segue_backend_healthy + segue_backend_ejected) unless segue_backend_asleep == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Backend {{ $labels.backend }} is unhealthy or ejected"}
      - alert: SegueQueriesWaiting
        expr: max by (group) (segue_queries_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The queue of group {{ $labels.group }} has not emptied for 15 minutes"}
      - alert: SegueManyRetries
        expr: sum by (backend) (increase(segue_query_retries_total[10m])) > 20
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Backend {{ $labels.backend }} keeps failing queries that then run elsewhere"}
      - alert: SegueDatabaseDown
        expr: segue_database_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Segue cannot reach its database"}
      - alert: SegueFileNotInForce
        expr: segue_configuration_broken + segue_rules_broken > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The configuration or rule file is broken, and an older one serves"}
      - alert: SegueUpgradeFailed
        expr: increase(segue_upgrades_failed_total[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: "An upgrade failed, and the old process still serves"}
      - alert: SegueLosingRecords
        expr: increase(segue_history_dropped_total[10m]) + increase(segue_notices_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "History or notices are being lost"}
      - alert: SegueRoutingErrors
        expr: increase(segue_rule_errors_total[10m]) + increase(segue_external_router_errors_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Rules or the external router keep failing"}
      - alert: SegueCertificateExpiring
        expr: segue_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The certificate of the {{ $labels.listener }} listener expires within 14 days"}
      - alert: SegueManyQueriesFail
        expr: |
          sum by (group) (increase(segue_queries_ended_total{outcome="failed"}[15m])) > 20
          and sum by (group) (rate(segue_queries_ended_total{outcome="failed"}[15m])) > 0.25 * sum by (group) (rate(segue_queries_ended_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over a quarter of the queries of group {{ $labels.group }} fail; see segue usage --by error --from 1h"}
      - alert: SegueQueriesSlow
        # Groups differ too much for one limit, so each is set against its own last day.
        expr: |
          histogram_quantile(0.9, sum by (group, le) (rate(segue_query_duration_seconds_bucket{outcome="finished"}[15m]))) > 10
          > 4 * histogram_quantile(0.9, sum by (group, le) (rate(segue_query_duration_seconds_bucket{outcome="finished"}[1d] offset 1h)))
          and sum by (group) (increase(segue_query_duration_seconds_count{outcome="finished"}[15m])) > 20
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The 90th percentile of query time in group {{ $labels.group }} is four times its usual"}
      - alert: SegueManyRefusals
        expr: sum by (error) (increase(segue_queries_refused_total[10m])) > 20
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Segue keeps refusing queries with {{ $labels.error }}"}
