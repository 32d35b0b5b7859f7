# For `promtool test rules`.
rule_files: [../conf/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="segue",instance="g"}', values: 0x20}
    alert_rule_test:
      - {alertname: SegueDown, eval_time: 0m}
      - alertname: SegueDown
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: critical, job: segue, instance: g}, exp_annotations: {summary: "Segue at g cannot be scraped"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_backend_healthy{group="etl",backend="a"}', values: 1x20}
      - {series: 'segue_backend_active{group="etl",backend="a"}', values: 0x20}
      - {series: 'segue_backend_healthy{group="bi",backend="b"}', values: 1x20}
      - {series: 'segue_backend_active{group="bi",backend="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: SegueGroupHasNoBackend, eval_time: 0m}
      - alertname: SegueGroupHasNoBackend
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: critical, group: etl}, exp_annotations: {summary: "Group etl has no healthy, active backend"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_backend_active{backend="a"}', values: 1x20}
      - {series: 'segue_backend_healthy{backend="a"}', values: 1x20}
      - {series: 'segue_backend_ejected{backend="a"}', values: 1x20}
      - {series: 'segue_backend_active{backend="off"}', values: 0x20}
      - {series: 'segue_backend_healthy{backend="off"}', values: 0x20}
      - {series: 'segue_backend_ejected{backend="off"}', values: 0x20}
    alert_rule_test:
      - {alertname: SegueBackendUnusable, eval_time: 0m}
      - alertname: SegueBackendUnusable
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning, backend: a}, exp_annotations: {summary: "Backend a is unhealthy or ejected"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_queries_waiting{group="etl"}', values: 3x20}
      - {series: 'segue_queries_waiting{group="bi"}', values: 0x10 3x10}
    alert_rule_test:
      - {alertname: SegueQueriesWaiting, eval_time: 0m}
      - alertname: SegueQueriesWaiting
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning, group: etl}, exp_annotations: {summary: "The queue of group etl has not emptied for 15 minutes"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_query_retries_total{backend="a"}', values: 0+5x20}
      - {series: 'segue_query_retries_total{backend="b"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SegueManyRetries, eval_time: 0m}
      - alertname: SegueManyRetries
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning, backend: a}, exp_annotations: {summary: "Backend a keeps failing queries that then run elsewhere"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_database_up', values: 0x20}
    alert_rule_test:
      - {alertname: SegueDatabaseDown, eval_time: 0m}
      - alertname: SegueDatabaseDown
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "Segue cannot reach its database"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_configuration_broken', values: 0x20}
      - {series: 'segue_rules_broken', values: 1x20}
    alert_rule_test:
      - {alertname: SegueFileNotInForce, eval_time: 0m}
      - alertname: SegueFileNotInForce
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "The configuration or rule file is broken, and an older one serves"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_upgrades_failed_total', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: SegueUpgradeFailed, eval_time: 0m}
      - alertname: SegueUpgradeFailed
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "An upgrade failed, and the old process still serves"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_history_dropped_total', values: 0+1x20}
      - {series: 'segue_notices_lost_total', values: 0x20}
    alert_rule_test:
      - {alertname: SegueLosingRecords, eval_time: 0m}
      - alertname: SegueLosingRecords
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "History or notices are being lost"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_rule_errors_total', values: 0+1x20}
      - {series: 'segue_external_router_errors_total', values: 0x20}
    alert_rule_test:
      - {alertname: SegueRoutingErrors, eval_time: 0m}
      - alertname: SegueRoutingErrors
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: "Rules or the external router keep failing"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_certificate_expiry_timestamp_seconds{listener="queries"}', values: 86400x20}
      - {series: 'segue_certificate_expiry_timestamp_seconds{listener="admin"}', values: 9000000x20}
    alert_rule_test:
      - {alertname: SegueCertificateExpiring, eval_time: 0m}
      - alertname: SegueCertificateExpiring
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning, listener: queries}, exp_annotations: {summary: "The certificate of the queries listener expires within 14 days"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_queries_ended_total{group="etl",outcome="failed"}', values: 0+5x20}
      - {series: 'segue_queries_ended_total{group="etl",outcome="finished"}', values: 0+10x20}
      - {series: 'segue_queries_ended_total{group="busy",outcome="failed"}', values: 0+5x20}
      - {series: 'segue_queries_ended_total{group="busy",outcome="finished"}', values: 0+100x20}
      - {series: 'segue_queries_ended_total{group="quiet",outcome="failed"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SegueManyQueriesFail, eval_time: 0m}
      - alertname: SegueManyQueriesFail
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, group: etl}
            exp_annotations: {summary: "Over a quarter of the queries of group etl fail; see segue usage --by error --from 1h"}
  - interval: 1m
    input_series:
      - {series: 'segue_query_duration_seconds_bucket{group="bi",outcome="finished",le="1"}', values: 0+10x120 1200x40}
      - {series: 'segue_query_duration_seconds_bucket{group="bi",outcome="finished",le="120"}', values: 0+10x160}
      - {series: 'segue_query_duration_seconds_bucket{group="bi",outcome="finished",le="+Inf"}', values: 0+10x160}
      - {series: 'segue_query_duration_seconds_count{group="bi",outcome="finished"}', values: 0+10x160}
      - {series: 'segue_query_duration_seconds_bucket{group="etl",outcome="finished",le="1"}', values: 0x160}
      - {series: 'segue_query_duration_seconds_bucket{group="etl",outcome="finished",le="120"}', values: 0+10x160}
      - {series: 'segue_query_duration_seconds_bucket{group="etl",outcome="finished",le="+Inf"}', values: 0+10x160}
      - {series: 'segue_query_duration_seconds_count{group="etl",outcome="finished"}', values: 0+10x160}
    alert_rule_test:
      - {alertname: SegueQueriesSlow, eval_time: 110m}
      - alertname: SegueQueriesSlow
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, group: bi}
            exp_annotations: {summary: "The 90th percentile of query time in group bi is four times its usual"}
  - interval: 1m
    input_series:
      - {series: 'segue_queries_refused_total{error="QUERY_QUEUE_FULL"}', values: 0+5x20}
      - {series: 'segue_queries_refused_total{error="QUERY_REJECTED"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SegueManyRefusals, eval_time: 0m}
      - alertname: SegueManyRefusals
        eval_time: 18m
        exp_alerts: [{exp_labels: {severity: warning, error: QUERY_QUEUE_FULL}, exp_annotations: {summary: "Segue keeps refusing queries with QUERY_QUEUE_FULL"}}]
  - interval: 1m
    input_series:
      - {series: 'segue_backend_active{group="etl",backend="a"}', values: 1x20}
      - {series: 'segue_backend_healthy{group="etl",backend="a"}', values: 0x20}
      - {series: 'segue_backend_ejected{group="etl",backend="a"}', values: 0x20}
      - {series: 'segue_backend_asleep{group="etl",backend="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: SegueGroupHasNoBackend, eval_time: 18m}
      - {alertname: SegueBackendUnusable, eval_time: 18m}
