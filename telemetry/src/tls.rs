//! Reads the certificates and the key that the `OTEL_*` variables name, and gives them to the gRPC
//! and HTTP clients.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use ureq::tls::{ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::environment::{Signal, Variable};

/// How one signal's exporter uses TLS. Every file has been checked, because the HTTP client would
/// panic at a bad one.
#[derive(Default)]
pub(crate) struct TlsSettings {
    /// The authorities to trust, in place of the system's.
    authorities: Option<CertificateFile>,
    /// The client's own certificate, and the PEM text of its key.
    identity: Option<(CertificateFile, Vec<u8>)>,
}

struct CertificateFile {
    pem: Vec<u8>,
    certificates: Vec<CertificateDer<'static>>,
}

impl TlsSettings {
    pub fn from_env(signal: Signal) -> Result<Self, String> {
        let authorities = signal.setting("CERTIFICATE").as_ref().map(read_certificates);
        let identity = match (signal.setting("CLIENT_CERTIFICATE"), signal.setting("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some(read_identity(&certificate, &key)?),
            (Some(only), None) | (None, Some(only)) => {
                return Err(format!(
                    "{} is set alone; set both the CLIENT_CERTIFICATE and the CLIENT_KEY variable",
                    only.name
                ));
            }
            (None, None) => None,
        };
        Ok(Self { authorities: authorities.transpose()?, identity })
    }

    pub fn for_grpc(&self) -> ClientTlsConfig {
        let config = match &self.authorities {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&file.pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match &self.identity {
            Some((file, key)) => config.identity(Identity::from_pem(&file.pem, key)),
            None => config,
        }
    }

    pub fn for_http(&self) -> Result<TlsConfig, String> {
        let authorities = match &self.authorities {
            Some(file) => to_ureq(&file.certificates),
            None => to_ureq(&rustls_native_certs::load_native_certs().certs),
        };
        // A machine with no certificates of its own trusts those that are built into the client.
        let roots = if authorities.is_empty() {
            RootCerts::WebPki
        } else {
            RootCerts::new_with_certs(&authorities)
        };

        let mut client = None;
        if let Some((file, key)) = &self.identity {
            let key = PrivateKey::from_pem(key).map_err(|error| error.to_string())?;
            client = Some(ClientCert::new_with_certs(&to_ureq(&file.certificates), key));
        }
        Ok(TlsConfig::builder().root_certs(roots).client_cert(client).build())
    }
}

fn to_ureq(certificates: &[CertificateDer]) -> Vec<ureq::tls::Certificate<'static>> {
    certificates.iter().map(|der| ureq::tls::Certificate::from_der(der).to_owned()).collect()
}

fn read_file(path: &Variable) -> Result<Vec<u8>, String> {
    std::fs::read(&path.value).map_err(|error| format!("cannot read {path}: {error}"))
}

fn read_certificates(path: &Variable) -> Result<CertificateFile, String> {
    let pem = read_file(path)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(CertificateFile { pem, certificates }),
        _ => Err(format!("{path} is not a PEM file of certificates")),
    }
}

fn read_identity(
    certificate: &Variable,
    key: &Variable,
) -> Result<(CertificateFile, Vec<u8>), String> {
    let file = read_certificates(certificate)?;
    let key_pem = read_file(key)?;
    let key_der = PrivateKeyDer::from_pem_slice(&key_pem)
        .map_err(|_| format!("{key} is not a PEM file with an unencrypted private key"))?;

    let provider = CryptoProvider::get_default().expect("the program installs one at its start");
    CertifiedKey::from_der(file.certificates.clone(), key_der, provider)
        .map_err(|error| format!("{key} cannot be used with {certificate}: {error}"))?;
    Ok((file, key_pem))
}
