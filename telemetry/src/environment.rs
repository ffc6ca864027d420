//! Reads the standard `OTEL_*` environment variables, which say what to export and how.

use std::fmt;

use percent_encoding::percent_decode_str;

/// A kind of telemetry that can be exported. Each has its own set of variables.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    /// Returns whether the environment asks for this signal to be exported by OTLP. If no variable
    /// names an endpoint or an exporter, nothing is exported.
    pub fn is_exported(self, warnings: &mut Vec<String>) -> bool {
        self.is_exported_with(|name| Some(Variable::read(name)?.value), warnings)
    }

    /// Does the work of [`is_exported`](Self::is_exported) with any source of variables.
    fn is_exported_with(
        self,
        read: impl Fn(&str) -> Option<String>,
        warnings: &mut Vec<String>,
    ) -> bool {
        if read("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return false;
        }

        let signal = self.name();
        let name = format!("OTEL_{signal}_EXPORTER");
        if let Some(exporters) = read(&name) {
            let mut wants_otlp = false;
            for exporter in exporters.split(',') {
                let choice = Variable { name: name.clone(), value: exporter.trim().to_owned() };
                wants_otlp |=
                    choice.choice(&[("otlp", true), ("none", false)], warnings) == Some(true);
            }
            return wants_otlp;
        }
        read("OTEL_EXPORTER_OTLP_ENDPOINT").is_some()
            || read(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")).is_some()
    }

    /// Reads an exporter's `setting`, such as `TIMEOUT`, from this signal's own variable, or else
    /// from the variable that applies to all signals.
    pub fn setting(self, setting: &str) -> Option<Variable> {
        Variable::read(&format!("OTEL_EXPORTER_OTLP_{}_{setting}", self.name()))
            .or_else(|| Variable::read(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    /// Returns what a message calls the signal. To a user of ssdrig, a trace is a file of I/Os.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Traces => "spans",
            Self::Metrics => "metrics",
        }
    }

    /// Returns the signal's name as it is written in the names of variables.
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }
}

/// An environment variable that is set.
pub(crate) struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    /// Reads a variable. An empty variable counts as one that is not set.
    pub fn read(name: &str) -> Option<Self> {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
        Some(Self { name: name.to_owned(), value })
    }

    /// Returns the meaning of the value, which may be in any case. A value that is not among the
    /// `choices` adds to the `warnings`.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)], warnings: &mut Vec<String>) -> Option<T> {
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&self.value));
        if found.is_none() {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            warnings.push(format!("{self} is ignored; use one of: {}", words.join(", ")));
        }
        found.map(|(_, meaning)| *meaning)
    }

    /// Reads a list such as `a=1,b=two%20words`. Any other item adds to the `warnings`, which do
    /// not show it, because it may be a password.
    pub fn pairs(&self, warnings: &mut Vec<String>) -> Vec<(String, String)> {
        let decode =
            |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
        let mut pairs = Vec::new();
        for item in self.value.split(',').filter(|item| !item.trim().is_empty()) {
            match item.split_once('=').map(|(key, value)| (decode(key), decode(value))) {
                Some((Some(key), Some(value))) if !key.is_empty() => pairs.push((key, value)),
                _ => warnings.push(format!(
                    "{} has an item that is not KEY=VALUE, which is ignored; write a comma in a \
                     value as %2C",
                    self.name
                )),
            }
        }
        pairs
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.name, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exports_traces(variables: &[(&str, &str)]) -> bool {
        let read = |wanted: &str| {
            let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        };
        Signal::Traces.is_exported_with(read, &mut Vec::new())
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
