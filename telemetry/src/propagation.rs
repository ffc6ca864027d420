//! Carrying a trace from one process to another, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEADER: &str = "traceparent";

/// What makes a span elsewhere a child of `span`. `None` unless spans are being exported.
pub fn trace_parent(span: &Span) -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER)
}

/// Makes `span`, which must not have been entered, a child of a span elsewhere.
pub fn adopt_parent(span: &Span, trace_parent: Option<&str>) {
    if let Some(trace_parent) = trace_parent {
        let headers = HashMap::from([(HEADER.to_owned(), trace_parent.to_owned())]);
        // It fails only where spans are not being exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
}

/// Makes `span` a child of `parent`, and returns what makes others children of it. Where this process exports
/// no spans, that is `parent`, or else a new trace with this `id`, so that those which do still share one.
pub fn continue_trace(span: &Span, parent: Option<&str>, id: [u8; 16]) -> String {
    let is_sound = |parent: &&str| {
        TraceContextPropagator::new()
            .extract(&HashMap::from([(HEADER.to_owned(), parent.to_string())]))
            .has_active_span()
    };
    adopt_parent(span, parent);
    let id = u128::from_be_bytes(id);
    let parent = parent.filter(is_sound).map(str::to_owned);
    trace_parent(span).or(parent).unwrap_or_else(|| format!("00-{id:032x}-{:016x}-01", id as u64))
}
