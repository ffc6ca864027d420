//! The coordinator's TLS certificate. It is either the operator's own, which `lab.toml` names, or a
//! self-signed one that the coordinator makes once and keeps in its store.

use std::path::Path;
use std::{fs, io};

use ssdrig_proto::certificate_pin;
use ssdrig_proto::transport::HANDSHAKE_TIMEOUT;
use tonic::transport::{Server, ServerTlsConfig};

use crate::config::{ConfigError, LabConfig};
use crate::random::random_bytes;
use crate::store::layout::LabIdentity;
use crate::store::{Batch, Store, StoreError};

const SALT_BYTES: usize = 16;

/// The certificate and key with which both gRPC and the dashboard serve TLS.
pub(crate) struct Tls {
    pub grpc_config: ServerTlsConfig,
    /// The certificate's SHA-256, by which a client can trust exactly this certificate.
    pub pin: String,
    pub certificate_pem: String,
    pub key_pem: String,
    /// Whether the coordinator made the certificate itself. New tokens include the `pin` only of
    /// such a certificate. An operator's certificate changes at each renewal, so clients trust the
    /// authority that signed it instead.
    pub is_self_signed: bool,
}

impl Tls {
    /// Loads the certificate and key that `config` names, or else those of the lab's `identity`,
    /// and checks that they belong together.
    pub fn load(
        home: &Path,
        config: &LabConfig,
        identity: &LabIdentity,
    ) -> Result<Self, ConfigError> {
        let certificate_pem = match &config.tls_certificate {
            Some(path) => read_pem(&home.join(path))?,
            None => identity.certificate.clone(),
        };
        let key_pem = match &config.tls_key {
            Some(path) => read_pem(&home.join(path))?,
            None => identity.key.clone(),
        };
        let Some(pin) = certificate_pin(&certificate_pem) else {
            return Err(ConfigError(
                "the file that `tls_certificate` names has no certificate in PEM format".into(),
            ));
        };

        let grpc_config = ServerTlsConfig::new()
            .identity(tonic::transport::Identity::from_pem(&certificate_pem, &key_pem))
            .timeout(HANDSHAKE_TIMEOUT);
        // tonic checks the key only when it builds a server, so build one and throw it away.
        if Server::builder().tls_config(grpc_config.clone()).is_err() {
            return Err(ConfigError(
                "`tls_key` is not that certificate's key; it must match `tls_certificate`, be in \
                 PEM format, and have no password"
                    .into(),
            ));
        }

        let is_self_signed = config.tls_certificate.is_none();
        Ok(Self { grpc_config, pin, certificate_pem, key_pem, is_self_signed })
    }
}

fn read_pem(path: &Path) -> Result<String, ConfigError> {
    fs::read_to_string(path)
        .map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))
}

/// Returns the lab's identity, which is its self-signed certificate and its salt (the secret that
/// signs the dashboard's links and cookies). The first call for a store makes the identity and
/// commits it.
pub(crate) fn load_or_create_identity(store: &Store) -> Result<LabIdentity, StoreError> {
    if let Some(identity) = store.find([])? {
        return Ok(identity);
    }

    let host_names = ["ssdrig".to_owned(), "localhost".to_owned()];
    let generated = rcgen::generate_simple_self_signed(host_names).map_err(io::Error::other)?;
    let identity = LabIdentity {
        salt: random_bytes::<SALT_BYTES>()?.into(),
        certificate: generated.cert.pem(),
        key: generated.signing_key.serialize_pem(),
    };

    let mut batch = Batch::default();
    batch.put(&identity);
    store.commit(batch)?;
    Ok(identity)
}
