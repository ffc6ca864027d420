//! The coordinator's certificate: the operator's, or one that it makes for itself.

use std::fs;
use std::path::Path;

use ssdrig_proto::pin_of;
use ssdrig_proto::transport::HANDSHAKE_TIMEOUT;
use tonic::transport::ServerTlsConfig;

use crate::config::Config;
use crate::server::ServeError;
use crate::service::random;
use crate::store::layout::Identity;
use crate::store::{Batch, Store, StoreError};

pub(crate) struct Tls {
    pub config: ServerTlsConfig,
    pub pin: String,
    /// Both are PEM.
    pub certificate: String,
    pub key: String,
    /// If so, tokens pin it. An operator's certificate is renewed, so its authority is trusted instead.
    pub is_self_made: bool,
}

/// The lab's identity, which is made the first time that it is needed.
pub(crate) fn identity(store: &Store) -> Result<Identity, StoreError> {
    if let Some(identity) = store.find([])? {
        return Ok(identity);
    }
    let made = rcgen::generate_simple_self_signed(["ssdrig", "localhost"].map(str::to_owned))
        .map_err(std::io::Error::other)?;
    let identity = Identity {
        salt: random::<16>()?.into(),
        certificate: made.cert.pem(),
        key: made.signing_key.serialize_pem(),
    };
    let mut batch = Batch::default();
    batch.put(&identity);
    store.commit(batch).map(|()| identity)
}

impl Tls {
    pub fn new(home: &Path, config: &Config, identity: &Identity) -> Result<Self, ServeError> {
        let read = |path: Option<&Path>, own: &String| match path.map(|it| home.join(it)) {
            Some(path) => fs::read_to_string(&path).map_err(|error| {
                ServeError::Config(format!("cannot read {}: {error}", path.display()))
            }),
            None => Ok(own.clone()),
        };
        let certificate = read(config.tls_certificate.as_deref(), &identity.certificate)?;
        let key = read(config.tls_key.as_deref(), &identity.key)?;
        let pin = pin_of(&certificate)
            .ok_or(ServeError::Config("the `tls_certificate` has no certificate in PEM".into()))?;
        let server = ServerTlsConfig::new()
            .identity(tonic::transport::Identity::from_pem(&certificate, &key))
            .timeout(HANDSHAKE_TIMEOUT);
        let unusable = |_| {
            ServeError::Config(
                "the `tls_key` is not that certificate's key, in PEM and without a password".into(),
            )
        };
        tonic::transport::Server::builder().tls_config(server.clone()).map_err(unusable)?;
        Ok(Self {
            config: server,
            pin,
            certificate,
            key,
            is_self_made: config.tls_certificate.is_none(),
        })
    }
}
