//! The OTLP exporters. Each works on a thread of its own with a bounded queue, so a dead receiver
//! costs a run nothing.

use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, MeterProviderBuilder, SdkMeterProvider, Stream};
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::exporters;

/// How long the last export may hold up the program's exit.
const SHUTDOWN_LIMIT: Duration = Duration::from_millis(500);

/// Past this many series of one metric, the SDK merges the rest. It is room for 50,000 drives.
const MAX_SERIES: usize = 200_000;

static UNSCRAPED: OnceLock<Meter> = OnceLock::new();

/// The meter for instruments that go out by OTLP alone. `None` unless metrics are exported that way.
pub fn unscraped_meter() -> Option<&'static Meter> {
    UNSCRAPED.get()
}

#[derive(Debug, Default)]
pub(crate) struct Providers {
    pub traces: Option<SdkTracerProvider>,
    metrics: Vec<SdkMeterProvider>,
}

impl Providers {
    /// The providers that were asked for, and why any of them could not be made.
    pub fn from_env(service: &'static str, is_scraped: bool) -> (Self, Vec<ExporterBuildError>) {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let resource = || {
            let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let instance =
                KeyValue::new("service.instance.id", format!("{host}:{}", std::process::id()));
            let builder = Resource::builder().with_attributes([
                version,
                instance,
                KeyValue::new("host.name", host),
            ]);
            match variable("OTEL_SERVICE_NAME") {
                Some(_) => builder.build(),
                None => builder.with_service_name(service).build(),
            }
        };
        let (mut providers, mut failures) = (Self::default(), Vec::new());
        if is_wanted("TRACES", variable) {
            match exporters::spans() {
                Ok(exporter) => {
                    let builder = SdkTracerProvider::builder().with_batch_exporter(exporter);
                    providers.traces = Some(builder.with_resource(resource()).build());
                }
                Err(error) => failures.push(error),
            }
        }
        let mut exporter = || {
            let built = is_wanted("METRICS", variable).then(exporters::metrics)?;
            built.map_err(|error| failures.push(error)).ok()
        };
        let builder = || {
            let roomy = |it: &Instrument| {
                ["ssdrig.drive.", "ssdrig.spool."]
                    .iter()
                    .any(|stem| it.name().starts_with(stem))
                    .then(|| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok())?
            };
            SdkMeterProvider::builder().with_resource(resource()).with_view(roomy)
        };
        let exported = exporter().map(|exporter| builder().with_periodic_exporter(exporter));
        let is_exported = exported.is_some();
        let global = match exported {
            // A provider's readers all get all of its metrics, so those that a scrape is not to get need another.
            Some(exported) if is_scraped => {
                let unscraped = exporter().map(|it| builder().with_periodic_exporter(it).build());
                providers.metrics.extend(unscraped);
                Some(exported.with_reader(crate::scrape::reader()))
            }
            None if is_scraped => Some(builder().with_reader(crate::scrape::reader())),
            exported => exported,
        };
        if let Some(global) = global.map(MeterProviderBuilder::build) {
            opentelemetry::global::set_meter_provider(global.clone());
            providers.metrics.push(global);
        }
        if is_exported && let Some(unscraped) = providers.metrics.first() {
            UNSCRAPED.get_or_init(|| unscraped.meter("ssdrig"));
        }
        (providers, failures)
    }

    /// The SDK's own time limits are long, and its meter provider ignores the one that it is given.
    pub fn shut_down(self) {
        let (done, all_done) = mpsc::channel::<()>();
        if let Some(traces) = self.traces {
            let done = done.clone();
            std::thread::spawn(move || drop((traces.shutdown(), done)));
        }
        for metrics in self.metrics {
            let done = done.clone();
            std::thread::spawn(move || drop((metrics.shutdown(), done)));
        }
        drop(done);
        let _ = all_done.recv_timeout(SHUTDOWN_LIMIT);
    }
}

/// Whether the variables ask for a `signal`. With none set, nothing is sent anywhere.
fn is_wanted(signal: &str, variable: impl Fn(&str) -> Option<String>) -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable(&format!("OTEL_{signal}_EXPORTER")) {
        Some(exporters) => {
            exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"))
        }
        None => variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")))
            .is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traces_wanted(variables: &[(&str, &str)]) -> bool {
        is_wanted("TRACES", |name| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned()))
    }

    #[test]
    fn a_signal_is_exported_only_when_the_variables_ask_for_it() {
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1");
        assert!(traces_wanted(&[endpoint]));
        assert!(traces_wanted(&[("OTEL_TRACES_EXPORTER", "otlp")]));
        assert!(!traces_wanted(&[]));
        assert!(!traces_wanted(&[("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://127.0.0.1:1")]));
        assert!(!traces_wanted(&[endpoint, ("OTEL_TRACES_EXPORTER", "none")]));
        assert!(!traces_wanted(&[endpoint, ("OTEL_SDK_DISABLED", "true")]));
    }
}
