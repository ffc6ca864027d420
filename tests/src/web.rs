//! Plain HTTP, to servers that a test has started.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;
use ureq::http::HeaderMap;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

/// Returns a port that is free, and that no other test is given. It lies below Linux's ephemeral
/// range, because any process that binds port 0 could take one of those before the test does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        assert!(port < 32_768, "no port below the ephemeral range is free");
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// It follows no redirection, and trusts only the certificate in `pem`.
pub fn client(pem: Option<&[u8]>) -> ureq::Agent {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum algorithms, but tonic is built with it"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // Another test in this process may have installed it already.
    let _ = provider.install_default();
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&Vec::from_iter(
        pem.map(|it| Certificate::from_pem(it).unwrap()),
    )));
    ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .tls_config(tls.build())
        .build()
        .into()
}

/// `None` if nothing answers.
pub fn try_get(url: &str, header: Option<(&str, &str)>) -> Option<Reply> {
    let request = header
        .into_iter()
        .fold(client(None).get(url), |request, (name, value)| request.header(name, value));
    let (head, body) = request.call().ok()?.into_parts();
    Some(Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body: body.into_with_config().read_to_string().unwrap(),
    })
}

/// The body of a page that must be there.
#[track_caller]
pub fn get(url: &str, token: &str) -> String {
    let reply = try_get(url, Some(("authorization", &format!("Bearer {token}")))).unwrap();
    assert_eq!(reply.status, 200, "{url}: {}", reply.body);
    reply.body
}

pub fn post(url: &str, body: &Value) -> Value {
    serde_json::from_reader(
        client(None).post(url).send(body.to_string()).unwrap().into_body().into_reader(),
    )
    .unwrap()
}
