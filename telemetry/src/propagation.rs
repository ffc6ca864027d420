//! Carries an OpenTelemetry trace from one process to another, as a W3C `traceparent` string.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEADER_NAME: &str = "traceparent";

/// Returns the `traceparent` with which another process can make its spans children of `span`.
/// Returns `None` if this process does not export spans.
pub fn trace_parent(span: &Span) -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER_NAME)
}

/// Makes `span` a child of the span in another process that `trace_parent` identifies. `span` must
/// not have been entered yet.
pub fn adopt_parent(span: &Span, trace_parent: Option<&str>) {
    if let Some(trace_parent) = trace_parent {
        // `set_parent` fails only if this process does not export spans.
        let _ = span.set_parent(parse_trace_parent(trace_parent));
    }
}

/// Makes `span` a child of `parent`, and returns the `traceparent` to pass on to other processes.
///
/// If this process exports no spans, the result is `parent` itself. If there is no valid `parent`
/// either, it is a new trace with the ID `fallback_trace_id`. The processes that do export spans
/// then still share one trace.
pub fn continue_trace(span: &Span, parent: Option<&str>, fallback_trace_id: [u8; 16]) -> String {
    adopt_parent(span, parent);
    if let Some(own_trace_parent) = trace_parent(span) {
        return own_trace_parent;
    }
    if let Some(parent) = parent
        && parse_trace_parent(parent).has_active_span()
    {
        return parent.to_owned();
    }

    // The fields are the version, the trace's ID, the parent span's ID, and the "sampled" flag.
    let trace_id = u128::from_be_bytes(fallback_trace_id);
    let span_id = trace_id as u64;
    format!("00-{trace_id:032x}-{span_id:016x}-01")
}

/// Returns a context whose active span is the one that a valid `trace_parent` identifies.
fn parse_trace_parent(trace_parent: &str) -> Context {
    let headers = HashMap::from([(HEADER_NAME.to_owned(), trace_parent.to_owned())]);
    TraceContextPropagator::new().extract(&headers)
}
