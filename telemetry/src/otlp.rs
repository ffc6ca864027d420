//! Sets up and shuts down OpenTelemetry's providers of spans and metrics.
//!
//! Each OTLP exporter works on a thread of its own with a bounded queue, so a receiver that is down
//! does not slow a run.

use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_otlp::{ExporterBuildError, MetricExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, MeterProviderBuilder, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::environment::{Signal, read_variable};
use crate::scrape::{self, Scraping};
use crate::{SCOPE_NAME, exporters};

/// The longest that the last export may delay the program's exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// The prefixes of the metrics whose number of time series grows with the size of the lab: those of
/// each drive, and those of each agent's spool (its backlog of events for the coordinator).
const LARGE_METRIC_PREFIXES: [&str; 2] = ["ssdrig.drive.", "ssdrig.spool."];

/// A metric with one of those prefixes can have this many time series before the SDK merges the
/// rest. The limit leaves room for 50,000 drives.
const MAX_SERIES: usize = 200_000;

static UNSCRAPED_METER: OnceLock<Meter> = OnceLock::new();

/// Returns the meter for instruments that are exported by OTLP, but left out of Prometheus's
/// scrapes, such as those with a series for each drive. Returns `None` unless metrics are exported
/// by OTLP.
pub fn unscraped_meter() -> Option<&'static Meter> {
    UNSCRAPED_METER.get()
}

/// The providers that this process has started.
#[derive(Debug, Default)]
pub(crate) struct Providers {
    pub tracer_provider: Option<SdkTracerProvider>,
    meter_providers: Vec<SdkMeterProvider>,
    /// The errors from any exporters that were asked for and could not be built. The caller logs
    /// them once logging has been set up.
    pub errors: Vec<ExporterBuildError>,
}

impl Providers {
    /// Starts the providers that the `OTEL_*` variables and `scraping` call for, and installs the
    /// global meter provider if there is one.
    pub fn from_env(service: &'static str, scraping: Scraping) -> Self {
        let mut providers = Self::default();
        providers.start_traces(service);
        providers.start_metrics(service, scraping);
        providers
    }

    fn start_traces(&mut self, service: &'static str) {
        if !Signal::Traces.is_exported() {
            return;
        }
        match exporters::span_exporter() {
            Ok(exporter) => {
                let builder = SdkTracerProvider::builder()
                    .with_batch_exporter(exporter)
                    .with_resource(describe_process(service));
                self.tracer_provider = Some(builder.build());
            }
            Err(error) => self.errors.push(error),
        }
    }

    fn start_metrics(&mut self, service: &'static str, scraping: Scraping) {
        let Some(exporter) = self.build_metric_exporter() else {
            if scraping == Scraping::Enabled {
                let builder = meter_provider_builder(service).with_reader(scrape::reader());
                self.install_global(builder.build());
            }
            return;
        };

        let mut global_builder = meter_provider_builder(service).with_periodic_exporter(exporter);
        let mut otlp_only_provider = None;
        if scraping == Scraping::Enabled {
            // Every reader of a provider gets all of that provider's metrics. The metrics that a
            // scrape must not get therefore need a second provider, with an exporter of its own.
            if let Some(second_exporter) = self.build_metric_exporter() {
                let provider =
                    meter_provider_builder(service).with_periodic_exporter(second_exporter).build();
                self.meter_providers.push(provider.clone());
                otlp_only_provider = Some(provider);
            }
            global_builder = global_builder.with_reader(scrape::reader());
        }

        let global_provider = global_builder.build();
        self.install_global(global_provider.clone());
        let unscraped_provider = otlp_only_provider.unwrap_or(global_provider);
        UNSCRAPED_METER.get_or_init(|| unscraped_provider.meter(SCOPE_NAME));
    }

    /// Returns a new exporter of metrics, or `None` if none is wanted or it cannot be built.
    fn build_metric_exporter(&mut self) -> Option<MetricExporter> {
        if !Signal::Metrics.is_exported() {
            return None;
        }
        match exporters::metric_exporter() {
            Ok(exporter) => Some(exporter),
            Err(error) => {
                self.errors.push(error);
                None
            }
        }
    }

    /// Makes `provider` the one that [`meter`](crate::meter) uses.
    fn install_global(&mut self, provider: SdkMeterProvider) {
        opentelemetry::global::set_meter_provider(provider.clone());
        self.meter_providers.push(provider);
    }

    /// Exports what is still queued, and waits at most [`SHUTDOWN_TIMEOUT`] for that to finish.
    ///
    /// Each provider shuts down on a thread that can be abandoned, because the SDK's own timeouts
    /// are long, and its meter provider ignores a timeout that it is given.
    pub fn shut_down(self) {
        // Nothing is sent on this channel. The wait below ends when the last sender is dropped.
        let (sender, receiver) = mpsc::channel::<()>();
        if let Some(provider) = self.tracer_provider {
            let sender = sender.clone();
            thread::spawn(move || {
                let _ = provider.shutdown();
                drop(sender);
            });
        }
        for provider in self.meter_providers {
            let sender = sender.clone();
            thread::spawn(move || {
                let _ = provider.shutdown();
                drop(sender);
            });
        }

        drop(sender);
        let _ = receiver.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}

/// Returns the attributes that tell a receiver which process its spans and metrics come from.
fn describe_process(service: &'static str) -> Resource {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut builder = Resource::builder().with_attributes([
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", format!("{host}:{}", std::process::id())),
        KeyValue::new("host.name", host),
    ]);
    // The SDK reads `OTEL_SERVICE_NAME` itself, and the service name that the user set must not be
    // overridden.
    if read_variable("OTEL_SERVICE_NAME").is_none() {
        builder = builder.with_service_name(service);
    }
    builder.build()
}

/// Returns a builder with the settings that all of ssdrig's meter providers share.
fn meter_provider_builder(service: &'static str) -> MeterProviderBuilder {
    SdkMeterProvider::builder()
        .with_resource(describe_process(service))
        .with_view(raise_series_limit)
}

/// Lets a metric that grows with the lab have [`MAX_SERIES`] series. Returns `None` for any other
/// metric, which keeps the SDK's defaults.
fn raise_series_limit(instrument: &Instrument) -> Option<Stream> {
    if !LARGE_METRIC_PREFIXES.iter().any(|prefix| instrument.name().starts_with(prefix)) {
        return None;
    }
    Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok()
}
