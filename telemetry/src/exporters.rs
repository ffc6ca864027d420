//! Builds the OTLP exporters, which send over gRPC or HTTP as the `OTEL_*` variables say.
//!
//! The library reads some of those variables too. It ignores the ones for TLS, and passes over a
//! wrong value without a word, so they are read and checked here.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    MetricExporter, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Protocol, SpanExporter, WithExportConfig,
    WithHttpConfig, WithTonicConfig,
};
use tonic::metadata::MetadataMap;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::delivery::{DeliveryState, Watched};
use crate::environment::{Signal, Variable};
use crate::tls::TlsSettings;

/// The specification makes a timeout of 0 mean no limit. The library needs a number.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// How one signal is exported.
pub(crate) struct ExportSettings {
    protocol: Protocol,
    /// The receiver of gRPC, with its scheme. For HTTP, the library works out the address itself.
    grpc_endpoint: Option<String>,
    tls: Option<TlsSettings>,
    headers: HeaderMap,
    timeout: Duration,
    pub delivery: Arc<DeliveryState>,
}

impl ExportSettings {
    /// Reads a signal's settings. A wrong value that has a default is ignored, as the specification
    /// requires, and adds to the `warnings`. Any other is an error.
    pub fn from_env(signal: Signal, warnings: &mut Vec<String>) -> Result<Self, String> {
        let protocols = [
            ("http/protobuf", Protocol::HttpBinary),
            ("http/json", Protocol::HttpJson),
            ("grpc", Protocol::Grpc),
        ];
        let protocol = signal.setting("PROTOCOL").and_then(|set| set.choice(&protocols, warnings));
        let protocol = protocol.unwrap_or(Protocol::HttpBinary);
        if let Some(compression) = signal.setting("COMPRESSION") {
            compression.choice(&[("gzip", ()), ("none", ())], warnings);
        }

        let endpoint = read_endpoint(signal, protocol, warnings)?;
        let is_secure = endpoint.as_ref().is_some_and(|uri| uri.scheme_str() == Some("https"));
        let headers = signal.setting("HEADERS").map(|set| parse_headers(&set, warnings));
        Ok(Self {
            protocol,
            grpc_endpoint: endpoint.map(|uri| uri.to_string()),
            tls: if is_secure { Some(TlsSettings::from_env(signal)?) } else { None },
            headers: headers.unwrap_or_default(),
            timeout: read_timeout(signal, warnings),
            delivery: DeliveryState::new(signal),
        })
    }

    pub fn span_exporter(&self) -> Result<Watched<SpanExporter>, String> {
        let builder = SpanExporter::builder();
        self.watch(match self.protocol {
            Protocol::Grpc => self.configure_grpc(builder.with_tonic()).build(),
            _ => self.configure_http(builder.with_http())?.build(),
        })
    }

    pub fn metric_exporter(&self) -> Result<Watched<MetricExporter>, String> {
        let builder = MetricExporter::builder();
        self.watch(match self.protocol {
            Protocol::Grpc => self.configure_grpc(builder.with_tonic()).build(),
            _ => self.configure_http(builder.with_http())?.build(),
        })
    }

    fn watch<E>(&self, built: Result<E, impl ToString>) -> Result<Watched<E>, String> {
        let exporter = built.map_err(|error| error.to_string())?;
        Ok(Watched { exporter, delivery: self.delivery.clone() })
    }

    fn configure_grpc<B: WithTonicConfig + WithExportConfig>(&self, builder: B) -> B {
        let headers = MetadataMap::from_headers(self.headers.clone());
        let mut builder = builder.with_timeout(self.timeout).with_metadata(headers);
        if let Some(endpoint) = &self.grpc_endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(tls) = &self.tls {
            builder = builder.with_tls_config(tls.for_grpc());
        }
        builder
    }

    fn configure_http<B: WithHttpConfig + WithExportConfig>(
        &self,
        builder: B,
    ) -> Result<B, String> {
        // The exporter looks at the HTTP status itself, to decide whether to send again.
        let mut config = ureq::Agent::config_builder()
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false);
        if let Some(tls) = &self.tls {
            config = config.tls_config(tls.for_http()?);
        }
        let client = UreqClient {
            agent: config.build().new_agent(),
            headers: self.headers.clone(),
            delivery: self.delivery.clone(),
        };
        Ok(builder.with_protocol(self.protocol).with_timeout(self.timeout).with_http_client(client))
    }
}

/// Returns the address of the receiver, if a variable gives one. No message shows the address,
/// which may hold a password.
fn read_endpoint(
    signal: Signal,
    protocol: Protocol,
    warnings: &mut Vec<String>,
) -> Result<Option<Uri>, String> {
    let Some(Variable { name, value: mut address }) = signal.setting("ENDPOINT") else {
        return Ok(None);
    };
    if protocol == Protocol::Grpc && !address.contains("://") {
        let answers = [("true", true), ("false", false)];
        let insecure = signal.setting("INSECURE").and_then(|set| set.choice(&answers, warnings));
        address.insert_str(0, if insecure == Some(true) { "http://" } else { "https://" });
    }
    match address.parse::<Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(Some(uri)),
        _ => Err(format!("{name} is not an address such as https://collector:4318")),
    }
}

fn read_timeout(signal: Signal, warnings: &mut Vec<String>) -> Duration {
    let Some(timeout) = signal.setting("TIMEOUT") else {
        return OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT;
    };
    match timeout.value.parse() {
        Ok(0) => LONGEST_TIMEOUT,
        Ok(milliseconds) => Duration::from_millis(milliseconds).min(LONGEST_TIMEOUT),
        Err(_) => {
            warnings.push(format!("{timeout} is ignored; use a number of milliseconds"));
            OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT
        }
    }
}

fn parse_headers(variable: &Variable, warnings: &mut Vec<String>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (key, value) in variable.pairs(warnings) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(key), HeaderValue::try_from(value)) {
            headers.insert(name, value);
        } else {
            warnings.push(format!("{} has a header that HTTP does not allow", variable.name));
        }
    }
    headers
}

/// The HTTP client of an exporter. It uses ureq, because ssdrig already depends on that to call
/// webhooks. A request blocks, and that is safe because each exporter has a thread of its own.
#[derive(Debug)]
struct UreqClient {
    agent: ureq::Agent,
    headers: HeaderMap,
    delivery: Arc<DeliveryState>,
}

#[async_trait]
impl HttpClient for UreqClient {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers.clone());
        // The exporter reduces every such error to "network error", so the cause is recorded here.
        let response = self.agent.run(request.map(Vec::from));
        let response = response.inspect_err(|error| self.delivery.record_failure(error))?;
        let (head, mut body) = response.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}
