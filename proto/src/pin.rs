//! Certificate pinning: a client trusts the one certificate that has a given SHA-256, whoever
//! signed it and whatever names it has. That hash is called the pin.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use sha2::{Digest, Sha256};

/// Returns the pin of the first certificate in `pem`, or `None` if the text has no certificate.
pub fn certificate_pin(pem: &str) -> Option<String> {
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    Some(sha256_hex(&certificate))
}

fn sha256_hex(certificate: &CertificateDer) -> String {
    hex::encode(Sha256::digest(certificate))
}

/// Accepts a server only if its certificate has this pin. The handshake's signatures are checked in
/// the normal way, which proves that the server has the certificate's key.
#[derive(Debug)]
pub(crate) struct PinVerifier {
    pub pin: String,
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum algorithms, but it is what tonic is built with"
)]
fn signature_algorithms() -> WebPkiSupportedAlgorithms {
    ring::default_provider().signature_verification_algorithms
}

impl ServerCertVerifier for PinVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _server_name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if sha256_hex(certificate) != self.pin {
            return Err(Error::General(
                "its certificate is not the one that the token pins".into(),
            ));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &signature_algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &signature_algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        signature_algorithms().supported_schemes()
    }
}
