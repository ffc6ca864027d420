//! Carrying a trace from one process to another, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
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
