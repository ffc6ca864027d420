//! Sets up and shuts down OpenTelemetry's providers of spans and metrics.
//!
//! Each OTLP exporter works on a thread of its own with a bounded queue, so a receiver that is down
//! does not slow a run.

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, MeterProviderBuilder, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::SCOPE_NAME;
use crate::delivery::DeliveryState;
use crate::environment::Signal;
use crate::exporters::ExportSettings;
use crate::resource::describe_process;
use crate::scrape::{self, Scraping};

/// The longest that the last export may delay the program's exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// The prefixes of the metrics whose number of time series grows with the size of the lab: those of
/// each drive, and those of each agent's spool (its backlog of events for the coordinator).
const LARGE_METRIC_PREFIXES: [&str; 2] = ["ssdrig.drive.", "ssdrig.spool."];

/// A metric with one of those prefixes can have this many time series before the SDK merges the
/// rest. The limit leaves room for 50,000 drives.
const MAX_SERIES: usize = 200_000;

/// The metric that has a time series for each bucket of each drive's two latency histograms, and
/// its own limit for the same number of drives.
const BUCKET_METRIC: &str = "ssdrig.drive.latency.bucket";
const MAX_BUCKET_SERIES: usize = 1_100_000;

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
    /// The state of each signal that is exported.
    deliveries: Vec<Arc<DeliveryState>>,
    /// What is wrong with the `OTEL_*` variables. The caller logs these once logging has been set
    /// up.
    pub warnings: Vec<String>,
}

impl Providers {
    /// Starts the providers that the `OTEL_*` variables and `scraping` call for, and installs the
    /// global meter provider if there is one.
    pub fn from_env(service: &'static str, scraping: Scraping) -> Self {
        let mut providers = Self::default();
        // A process that exports nothing has no reason to complain about the resource's variables.
        let mut resource_warnings = Vec::new();
        let resource = describe_process(service, &mut resource_warnings);
        providers.start_traces(&resource);
        providers.start_metrics(&resource, scraping);
        if !providers.deliveries.is_empty() {
            providers.warnings.append(&mut resource_warnings);
        }
        providers
    }

    fn start_traces(&mut self, resource: &Resource) {
        if let Some(exporter) = self.build(Signal::Traces, ExportSettings::span_exporter) {
            let builder = SdkTracerProvider::builder()
                .with_batch_exporter(exporter)
                .with_resource(resource.clone());
            self.tracer_provider = Some(builder.build());
        }
    }

    fn start_metrics(&mut self, resource: &Resource, scraping: Scraping) {
        // Every reader of a provider gets all of that provider's metrics. The metrics that a scrape
        // must not get therefore need a second provider, with an exporter of its own.
        let is_scraped = scraping == Scraping::Enabled;
        let exporters = self.build(Signal::Metrics, |settings| {
            let second = if is_scraped { Some(settings.metric_exporter()?) } else { None };
            Ok((settings.metric_exporter()?, second))
        });
        let Some((exporter, second_exporter)) = exporters else {
            if is_scraped {
                let builder = meter_provider_builder(resource).with_reader(scrape::reader());
                self.install_global(builder.build());
            }
            return;
        };

        let mut global_builder = meter_provider_builder(resource).with_periodic_exporter(exporter);
        let mut otlp_only_provider = None;
        if let Some(second_exporter) = second_exporter {
            let provider =
                meter_provider_builder(resource).with_periodic_exporter(second_exporter).build();
            self.meter_providers.push(provider.clone());
            otlp_only_provider = Some(provider);
            global_builder = global_builder.with_reader(scrape::reader());
        }

        let global_provider = global_builder.build();
        self.install_global(global_provider.clone());
        let unscraped_provider = otlp_only_provider.unwrap_or(global_provider);
        UNSCRAPED_METER.get_or_init(|| unscraped_provider.meter(SCOPE_NAME));
    }

    /// Makes a signal's exporter with `make`. Returns `None` if none is wanted, or if it cannot be
    /// made.
    fn build<E>(
        &mut self,
        signal: Signal,
        make: impl FnOnce(&ExportSettings) -> Result<E, String>,
    ) -> Option<E> {
        if !signal.is_exported(&mut self.warnings) {
            return None;
        }
        let settings = ExportSettings::from_env(signal, &mut self.warnings);
        match settings.and_then(|settings| Ok((make(&settings)?, settings.delivery))) {
            Ok((exporter, delivery)) => {
                self.deliveries.push(delivery);
                Some(exporter)
            }
            Err(error) => {
                self.warnings.push(format!("{} are not exported: {error}", signal.noun()));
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
        if receiver.recv_timeout(SHUTDOWN_TIMEOUT) == Err(RecvTimeoutError::Timeout)
            && !self.deliveries.iter().any(|delivery| delivery.is_failing())
        {
            tracing::warn!(
                "the OTLP receiver did not take the last spans and metrics within \
                 {SHUTDOWN_TIMEOUT:?}: check it, and the OTEL_* variables"
            );
        }
    }
}

/// Returns a builder with the settings that all of ssdrig's meter providers share.
fn meter_provider_builder(resource: &Resource) -> MeterProviderBuilder {
    SdkMeterProvider::builder().with_resource(resource.clone()).with_view(raise_series_limit)
}

/// Lets a metric that grows with the lab have [`MAX_SERIES`] series. Returns `None` for any other
/// metric, which keeps the SDK's defaults.
fn raise_series_limit(instrument: &Instrument) -> Option<Stream> {
    if !LARGE_METRIC_PREFIXES.iter().any(|prefix| instrument.name().starts_with(prefix)) {
        return None;
    }
    let limit = if instrument.name() == BUCKET_METRIC { MAX_BUCKET_SERIES } else { MAX_SERIES };
    Stream::builder().with_cardinality_limit(limit).build().ok()
}
