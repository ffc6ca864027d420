//! Warns when telemetry does not reach its receiver. OpenTelemetry's SDK would drop it in silence.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};

use crate::environment::Signal;

/// Whether one signal is getting through. It warns once for each outage, however long that lasts.
#[derive(Debug)]
pub(crate) struct DeliveryState {
    signal: Signal,
    is_failing: AtomicBool,
}

impl DeliveryState {
    pub fn new(signal: Signal) -> Arc<Self> {
        Arc::new(Self { signal, is_failing: AtomicBool::new(false) })
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    pub fn record_failure(&self, cause: impl Display) {
        if !self.is_failing.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                %cause,
                "{} are not reaching the OTLP receiver: check it, and the OTEL_* variables",
                self.signal.noun()
            );
        }
    }

    fn record(&self, result: OTelSdkResult) -> OTelSdkResult {
        match &result {
            Ok(()) => self.is_failing.store(false, Ordering::Relaxed),
            Err(error) => self.record_failure(error),
        }
        result
    }
}

/// An exporter whose results go to a [`DeliveryState`].
#[derive(Debug)]
pub(crate) struct Watched<E> {
    pub exporter: E,
    pub delivery: Arc<DeliveryState>,
}

impl<E: SpanExporter> SpanExporter for Watched<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.delivery.record(self.exporter.export(batch).await)
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl<E: PushMetricExporter> PushMetricExporter for Watched<E> {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        self.delivery.record(self.exporter.export(metrics).await)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.exporter.temporality()
    }
}
