//! Reads the standard `OTEL_*` environment variables, which say what to export and how.

/// A kind of telemetry that can be exported. Each has its own set of variables.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    /// Returns whether the environment asks for this signal to be exported by OTLP. If no variable
    /// names an endpoint or an exporter, nothing is exported.
    pub fn is_exported(self) -> bool {
        self.is_exported_with(read_variable)
    }

    /// Does the work of [`is_exported`](Self::is_exported) with any source of variables.
    fn is_exported_with(self, read: impl Fn(&str) -> Option<String>) -> bool {
        if read("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return false;
        }

        let signal = self.name();
        if let Some(exporters) = read(&format!("OTEL_{signal}_EXPORTER")) {
            return exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
        }
        read("OTEL_EXPORTER_OTLP_ENDPOINT").is_some()
            || read(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")).is_some()
    }

    /// Reads an exporter's `setting`, such as `TIMEOUT`, from this signal's own variable, or else
    /// from the variable that applies to all signals.
    pub fn exporter_setting(self, setting: &str) -> Option<String> {
        read_variable(&format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.name()))
            .or_else(|| read_variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    /// Returns the signal's name as it is written in the names of variables.
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }
}

/// Reads an environment variable. An empty variable counts as one that is not set.
pub(crate) fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exports_traces(variables: &[(&str, &str)]) -> bool {
        Signal::Traces.is_exported_with(|wanted| {
            let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        })
    }

    #[test]
    fn a_signal_is_exported_only_when_the_variables_ask_for_it() {
        let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1");
        assert!(exports_traces(&[endpoint]));
        assert!(exports_traces(&[("OTEL_TRACES_EXPORTER", "otlp")]));
        assert!(!exports_traces(&[]));
        assert!(!exports_traces(&[("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://127.0.0.1:1")]));
        assert!(!exports_traces(&[endpoint, ("OTEL_TRACES_EXPORTER", "none")]));
        assert!(!exports_traces(&[endpoint, ("OTEL_SDK_DISABLED", "true")]));
    }
}
