//! An HTTP client for the servers that a test has started, and free ports for those servers.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;
use ureq::http::HeaderMap;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// By default, Linux gives a process that binds port 0 a port from this one up.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// A server's response, with its whole body as text.
#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

/// Returns a port that is free, and that no other test is given. It lies below Linux's ephemeral
/// range, because any process that binds port 0 could take one of those before the test does.
pub fn free_port() -> u16 {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    loop {
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        assert!(port < FIRST_EPHEMERAL_PORT, "no port below the ephemeral range is free");
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Makes a client that shows a test exactly what the server sent. It follows no redirect, uses no
/// proxy, and does not treat a 4xx or 5xx status as an error.
///
/// For HTTPS, pass the server's certificate in PEM format. The client trusts no other.
pub fn client(certificate_pem: Option<&[u8]>) -> ureq::Agent {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but tonic is built with it"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // Another test in this process may have installed the provider already.
    let _ = provider.install_default();

    let mut trusted = Vec::new();
    if let Some(pem) = certificate_pem {
        trusted.push(Certificate::from_pem(pem).unwrap());
    }
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&trusted)).build();

    ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .tls_config(tls)
        .build()
        .into()
}

/// Sends a GET request, with an optional header as a name and a value. Returns the response,
/// whatever its status, or `None` if no server answers.
pub fn try_get(url: &str, header: Option<(&str, &str)>) -> Option<HttpResponse> {
    let mut request = client(None).get(url);
    if let Some((name, value)) = header {
        request = request.header(name, value);
    }

    Some(read_whole(request.call().ok()?))
}

/// Posts a form as a browser would, with these further `headers`. Returns the response, whatever
/// its status.
pub fn post_form(url: &str, headers: &[(&str, &str)], fields: &[(&str, &str)]) -> HttpResponse {
    let mut request = client(None).post(url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    read_whole(request.send_form(fields.iter().copied()).unwrap())
}

fn read_whole(response: ureq::http::Response<ureq::Body>) -> HttpResponse {
    let (head, body) = response.into_parts();
    HttpResponse {
        status: head.status.as_u16(),
        headers: head.headers,
        body: body.into_with_config().read_to_string().unwrap(),
    }
}

/// Fetches `url` with a bearer `token`, asserts that the status is 200, and returns the body.
#[track_caller]
pub fn get(url: &str, token: &str) -> String {
    let authorization = format!("Bearer {token}");
    let response = try_get(url, Some(("authorization", &authorization))).unwrap();
    assert_eq!(response.status, 200, "{url}: {}", response.body);
    response.body
}

/// Posts a JSON `body`, and returns the JSON of the response, whatever its status.
pub fn post(url: &str, body: &Value) -> Value {
    let response =
        client(None).post(url).content_type("application/json").send(body.to_string()).unwrap();
    serde_json::from_reader(response.into_body().into_reader()).unwrap()
}
