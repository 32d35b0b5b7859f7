//! Every metric. Labels hold only names that an operator chose, never a client's text.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().with_process());

macro_rules! metrics {
    ($($field:ident: $kind:ty = $name:literal $([$($label:literal),*])?, $help:literal;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(#[doc = $help] pub $field: $kind,)*
        }

        impl Metrics {
            fn new() -> Self {
                let registry = Registry::new();
                Self { $($field: register(&registry, metrics!(@new $kind, $name, $help $(, [$($label),*])?)),)* registry }
            }
        }
    };
    (@new $kind:ty, $name:literal, $help:literal) => { <$kind>::new($name, $help) };
    (@new $kind:ty, $name:literal, $help:literal, $labels:expr) => { <$kind>::new(Described($name, $help).into(), &$labels) };
}

struct Described(&'static str, &'static str);

impl From<Described> for Opts {
    fn from(Described(name, help): Described) -> Self {
        Self::new(name, help)
    }
}

impl From<Described> for HistogramOpts {
    fn from(Described(name, help): Described) -> Self {
        Self::new(name, help).buckets(vec![0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0])
    }
}

metrics! {
    requests_in_flight: IntGauge = "segue_requests_in_flight", "Requests being served.";
    connections: IntGauge = "segue_connections", "Open connections, on both listeners.";
    requests_refused: IntCounterVec = "segue_requests_refused_total" ["status"], "Requests past a limit on connections, size, memory or time.";
    polls: IntCounter = "segue_polls_total", "Result pages relayed.";
    page_bytes_received: IntCounter = "segue_page_received_bytes_total", "Bytes of result pages received from backends.";
    page_bytes_sent: IntCounter = "segue_page_sent_bytes_total", "Bytes of result pages sent to clients.";
    submitted: IntCounterVec = "segue_queries_submitted_total" ["group", "backend"], "Statements that a backend accepted.";
    ended: IntCounterVec = "segue_queries_ended_total" ["group", "backend", "outcome"], "Queries seen to end.";
    refused: IntCounterVec = "segue_queries_refused_total" ["error"], "Statements that Segue itself refused.";
    retries: IntCounterVec = "segue_query_retries_total" ["group", "backend"], "Queries run again after this backend failed them.";
    reads_resumed: IntCounterVec = "segue_reads_resumed_total" ["group"], "Reads that had delivered rows, and whose new run has caught up with them.";
    cache_lookups: IntCounterVec = "segue_cache_lookups_total" ["group", "result"], "Statements of groups that have a cache: hit, shared (with an identical query's run), miss, bypass or not_cacheable.";
    cache_saved_cpu: prometheus::CounterVec = "segue_cache_saved_cpu_seconds_total" ["group"], "The CPU time of the runs whose results the cache has given again.";
    cache_bytes: IntGauge = "segue_cache_bytes", "The size of the results in the cache.";
    cache_serving: IntGauge = "segue_cache_serving", "1 while this instance hears of every other one's writes, which it must to serve hits.";
    reads_not_resumed: IntCounterVec = "segue_reads_not_resumed_total" ["group", "reason"], "Reads that had delivered rows, lost their run and failed: changed, rows_not_kept or not_run_again.";
    results_not_kept: IntCounter = "segue_results_not_kept_total", "Reads whose delivered rows did not fit the budgets or the disk.";
    result_bytes: IntGaugeVec = "segue_result_bytes" ["place"], "What results take of their budgets: memory or disk.";
    pages_read_ahead: IntCounter = "segue_pages_read_ahead_total", "Polls that were answered with a page that was read ahead.";
    plan_checks: IntCounterVec = "segue_plan_checks_total" ["verdict"], "Queries by the plan checker's verdict: native, java, fallback or unavailable.";
    retries_on_java: IntCounter = "segue_plan_check_retries_total", "Queries that failed on the native group, and were run on Java.";
    verdicts_reused: IntCounter = "segue_verdicts_reused_total", "Queries routed by a remembered plan check or estimate.";
    waiting: IntGaugeVec = "segue_queries_waiting" ["group"], "Queries in the queue, on all instances.";
    paused: IntGaugeVec = "segue_group_paused" ["group"], "1 while an operator has paused the group.";
    waiting_time: HistogramVec = "segue_query_wait_seconds" ["group"], "Time in the queue, of queries that went on to run.";
    query_time: HistogramVec = "segue_query_duration_seconds" ["group", "outcome"], "Time from a query's arrival to its end.";
    shadow_time: HistogramVec = "segue_shadow_duration_seconds" ["group", "outcome"], "Time of the shadows of this group's queries.";
    shadow_verdicts: IntCounterVec = "segue_shadow_verdicts_total" ["group", "verdict"], "Shadows by how they compare with their control, such as match or value_mismatch.";
    shadows_dropped: IntCounterVec = "segue_shadows_dropped_total" ["group"], "Sampled queries that were not shadowed, for want of room or a backend.";
    live_queries: IntGauge = "segue_queries_live", "Open queries and transactions, on all instances.";
    backend_errors: IntCounterVec = "segue_backend_errors_total" ["backend"], "Requests that a backend failed to answer in full.";
    backend_healthy: IntGaugeVec = "segue_backend_healthy" ["group", "backend"], "1 if probes find the backend able to run queries.";
    backend_ejected: IntGaugeVec = "segue_backend_ejected" ["group", "backend"], "1 after a run of queries that failed by the backend's fault.";
    backend_active: IntGaugeVec = "segue_backend_active" ["group", "backend"], "1 unless an operator deactivated the backend.";
    backend_asleep: IntGaugeVec = "segue_backend_asleep" ["group", "backend"], "1 while an on-demand backend is stopping, off or starting, unless its last start failed.";
    backend_wanted: IntGaugeVec = "segue_backend_wanted" ["group", "backend"], "1 while an on-demand backend should be running.";
    backend_running: IntGaugeVec = "segue_backend_running_queries" ["group", "backend"], "Running queries, as the backend reports.";
    backend_queued: IntGaugeVec = "segue_backend_queued_queries" ["group", "backend"], "Queued queries, as the backend reports.";
    backend_workers: IntGaugeVec = "segue_backend_workers" ["group", "backend"], "Workers, as the backend reports.";
    rules_broken: IntGauge = "segue_rules_broken", "1 while the rule file cannot be loaded, and older rules serve.";
    rule_errors: IntCounter = "segue_rule_errors_total", "Times that a rule failed as it ran.";
    external_router_errors: IntCounter = "segue_external_router_errors_total", "Calls to the external router that failed.";
    history_waiting: IntGauge = "segue_history_waiting_events", "Starts and ends of queries that wait to be written.";
    history_dropped: IntCounter = "segue_history_dropped_total", "Starts and ends of queries that history lost.";
    history_abridged: IntCounter = "segue_history_abridged_total", "Statements that ran, of which history could keep only the start.";
    refusals_unrecorded: IntCounter = "segue_history_refusals_skipped_total", "Refused statements that history left out, because so many came.";
    notices_lost: IntCounter = "segue_notices_lost_total", "Notices that could not be delivered.";
    reloads: IntCounterVec = "segue_reloads_total" ["result"], "Reloads of the file: applied or refused.";
    configuration_broken: IntGauge = "segue_configuration_broken", "1 if the latest reload was refused.";
    upgrades_failed: IntCounter = "segue_upgrades_failed_total", "Upgrades whose new process did not come up.";
    certificate_expiry: IntGaugeVec = "segue_certificate_expiry_timestamp_seconds" ["listener"], "When the listener's certificate expires.";
    log_lines_dropped: IntCounter = "segue_log_lines_dropped_total", "Lines that standard error did not take in time.";
    build: IntGaugeVec = "segue_build_info" ["version"], "Always 1.";
    database_up: IntGauge = "segue_database_up", "1 if the database answers reads and takes writes.";
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid");
    registry.register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}

impl Metrics {
    fn with_process(self) -> Self {
        self.registry.register(Box::new(ProcessCollector::for_self())).expect("metric names are distinct");
        self.build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        for result in ["applied", "refused"] {
            self.reloads.with_label_values(&[result]);
        }
        self
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
