//! Works out the *resource*: the attributes that tell a receiver which process its spans and
//! metrics come from.

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;

use crate::environment::Variable;

/// Describes this process, which is called `service`. `OTEL_RESOURCE_ATTRIBUTES` overrides ssdrig's
/// own attributes, and `OTEL_SERVICE_NAME` overrides both.
pub(crate) fn describe_process(service: &'static str, warnings: &mut Vec<String>) -> Resource {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut builder = Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_service_name(service)
        .with_attributes([
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("service.instance.id", format!("{host}:{}", std::process::id())),
            KeyValue::new("host.name", host),
        ]);

    // The SDK can read this variable, but does not decode its percent signs.
    if let Some(attributes) = Variable::read("OTEL_RESOURCE_ATTRIBUTES") {
        let pairs = attributes.pairs(warnings).into_iter();
        builder = builder.with_attributes(pairs.map(|(key, value)| KeyValue::new(key, value)));
    }
    if let Some(name) = Variable::read("OTEL_SERVICE_NAME") {
        builder = builder.with_service_name(name.value);
    }
    builder.build()
}
