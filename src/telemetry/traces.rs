//! OpenTelemetry spans. A query may end on another instance than it began on, so its span is made whole
//! at the end, from ids that travel with it.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanProcessor};
use serde::{Deserialize, Serialize};

/// With the share of new traces that are kept.
static EXPORT: OnceLock<(BatchSpanProcessor, f64)> = OnceLock::new();

pub fn start(url: &str, headers: HashMap<String, String>, sample: f64) -> anyhow::Result<()> {
    pingora::tls::install_default_crypto_provider();
    let exporter = SpanExporter::builder().with_http().with_endpoint(url).with_headers(headers).build()?;
    let mut processor = BatchSpanProcessor::builder(exporter).build();
    processor.set_resource(&Resource::builder().with_service_name("segue").build());
    let _ = EXPORT.set((processor, sample));
    Ok(())
}

/// Blocks until they are sent.
pub fn flush() {
    if let Some((processor, _)) = EXPORT.get() {
        let _ = processor.shutdown_with_timeout(Duration::from_secs(2));
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trace {
    trace: [u64; 2],
    span: u64,
    /// 0 if the client is not tracing.
    parent: u64,
}

pub struct Span {
    pub name: &'static str,
    /// Milliseconds since 1970.
    pub began: i64,
    pub attributes: Vec<(&'static str, String)>,
    pub error: Option<String>,
}

impl Trace {
    /// `None` if traces are off, or this one is not sampled.
    pub fn begin(traceparent: Option<&str>) -> Option<Self> {
        let (_, sample) = EXPORT.get()?;
        let read = |header: &str| {
            let [_, trace, parent, flags] = *header.split('-').collect::<Vec<_>>().first_chunk()?;
            let trace = u128::from_str_radix(trace, 16).ok().filter(|trace| *trace != 0)?;
            Some((trace, u64::from_str_radix(parent, 16).ok()?, u8::from_str_radix(flags, 16).ok()? & 1 == 1))
        };
        let (trace, parent, is_sampled) =
            traceparent.and_then(read).unwrap_or_else(|| (fastrand::u128(1..), 0, fastrand::f64() < *sample));
        is_sampled.then(|| Self {
            trace: [(trace >> 64) as u64, trace as u64],
            span: fastrand::u64(1..),
            parent,
        })
    }

    /// Makes the engine's spans children of this one.
    pub fn traceparent(&self) -> String {
        format!("00-{:016x}{:016x}-{:016x}-01", self.trace[0], self.trace[1], self.span)
    }

    pub fn child(&self) -> Self {
        Self { span: fastrand::u64(1..), parent: self.span, ..*self }
    }

    pub fn end(&self, Span { name, began, attributes, error }: Span) {
        let Some((processor, _)) = EXPORT.get() else { return };
        let trace = u128::from(self.trace[0]) << 64 | u128::from(self.trace[1]);
        processor.on_end(SpanData {
            span_context: SpanContext::new(
                trace.into(),
                self.span.into(),
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            ),
            parent_span_id: self.parent.into(),
            parent_span_is_remote: name == "query" && self.parent != 0,
            span_kind: if name == "query" { SpanKind::Server } else { SpanKind::Internal },
            name: name.into(),
            start_time: UNIX_EPOCH + Duration::from_millis(began.unsigned_abs()),
            end_time: SystemTime::now(),
            attributes: attributes.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("segue").build(),
        });
    }
}
