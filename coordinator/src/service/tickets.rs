//! Tickets, which sign a browser in to the dashboard without giving it a token.
//!
//! A ticket is the hex form of a signature, an expiry time and the digest of a token. gRPC needs
//! the token itself, so a ticket is of no use there. Nothing is stored for a ticket, and it stops
//! working when its token is revoked.

use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use ssdrig_proto::unix_ns;

use super::access::{Caller, Viewer};
use super::lab::Lab;
use crate::error::Error;

/// The length of an HMAC-SHA-256.
const SIGNATURE_BYTES: usize = 32;

/// What a ticket is for. The kind's number is signed too, so a ticket of one kind does not work as
/// the other.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TicketKind {
    /// The ticket in the link that `ssdrig dashboard` prints.
    SignInLink = 0,
    /// The ticket in the cookie that a browser gets when it opens that link.
    Cookie = 1,
}

impl TicketKind {
    pub fn lifetime(self) -> Duration {
        match self {
            Self::SignInLink => Duration::from_secs(3600),
            Self::Cookie => Duration::from_secs(30 * 24 * 3600),
        }
    }

    /// Makes a ticket for the token that has `token_digest`.
    fn issue(self, secret: &[u8], token_digest: &[u8], now: SystemTime) -> String {
        let expiry_unix_ns = unix_ns(now + self.lifetime());
        let payload = [&expiry_unix_ns.to_be_bytes(), token_digest].concat();
        let signature = self.mac(secret, &payload).finalize().into_bytes();
        hex::encode([&signature[..], &payload].concat())
    }

    /// Returns the token digest in `ticket`, if its signature is right and it has not expired.
    fn verify(self, secret: &[u8], ticket: &str, now: SystemTime) -> Option<Vec<u8>> {
        let bytes = hex::decode(ticket).ok()?;
        let (signature, payload) = bytes.split_at_checked(SIGNATURE_BYTES)?;
        self.mac(secret, payload).verify_slice(signature).ok()?;

        let (expiry, token_digest) = payload.split_first_chunk()?;
        if unix_ns(now) >= u64::from_be_bytes(*expiry) {
            return None;
        }
        Some(token_digest.to_vec())
    }

    fn mac(self, secret: &[u8], payload: &[u8]) -> Hmac<Sha256> {
        Hmac::new_from_slice(secret)
            .expect("an HMAC key may have any length")
            .chain_update([self as u8])
            .chain_update(payload)
    }
}

impl Lab {
    /// Returns the caller for whom `ticket` was issued, or `None` if the ticket or its token no
    /// longer works.
    pub fn caller_with_ticket(
        &self,
        kind: TicketKind,
        ticket: &str,
    ) -> Result<Option<Caller>, Error> {
        match kind.verify(&self.coordinator()?.salt, ticket, SystemTime::now()) {
            Some(token_digest) => self.caller_with_digest(&token_digest),
            None => Ok(None),
        }
    }
}

impl Viewer {
    /// Makes a ticket that stands for this caller's token.
    pub fn issue_ticket(&self, kind: TicketKind) -> Result<String, Error> {
        Ok(kind.issue(&self.lab.coordinator()?.salt, self.token_digest(), SystemTime::now()))
    }

    /// Returns a link that signs a browser in as this caller. `host_name` is the name by which the
    /// browser reaches the coordinator's machine.
    pub fn dashboard_link(&self, host_name: &str) -> Result<String, Error> {
        let Some(dashboard) = self.lab.coordinator()?.dashboard else {
            return Err(Error::NotFound(
                "the coordinator serves no dashboard; start it with --http 127.0.0.1:7448".into(),
            ));
        };
        let ticket = self.issue_ticket(TicketKind::SignInLink)?;
        Ok(format!("{}/sign-in?ticket={ticket}", dashboard.origin(host_name)))
    }
}

#[cfg(test)]
mod tests {
    use super::TicketKind::{Cookie, SignInLink};
    use super::*;

    const SECRET: &[u8] = b"lab";
    const ISSUED: SystemTime = SystemTime::UNIX_EPOCH;
    const HOUR: Duration = Duration::from_secs(3600);

    fn link_ticket() -> String {
        SignInLink.issue(SECRET, b"digest", ISSUED)
    }

    #[test]
    fn a_link_ticket_works_for_an_hour() {
        let ticket = link_ticket();
        assert_eq!(SignInLink.verify(SECRET, &ticket, ISSUED + HOUR / 2).unwrap(), b"digest");
        assert_eq!(SignInLink.verify(SECRET, &ticket, ISSUED + HOUR), None);
    }

    #[test]
    fn a_ticket_does_not_work_in_another_lab() {
        assert_eq!(SignInLink.verify(b"other", &link_ticket(), ISSUED), None);
    }

    #[test]
    fn a_link_ticket_does_not_work_as_a_cookie() {
        assert_eq!(Cookie.verify(SECRET, &link_ticket(), ISSUED), None);
    }

    #[test]
    fn a_ticket_with_any_digit_changed_does_not_work() {
        let ticket = link_ticket();
        for index in 0..ticket.len() {
            let other_digit = if &ticket[index..=index] == "0" { "1" } else { "0" };
            let mut changed = ticket.clone();
            changed.replace_range(index..=index, other_digit);
            assert_eq!(SignInLink.verify(SECRET, &changed, ISSUED), None);
        }
    }

    #[test]
    fn a_ticket_that_is_cut_short_does_not_work() {
        let ticket = link_ticket();
        for length in 0..ticket.len() {
            assert_eq!(SignInLink.verify(SECRET, &ticket[..length], ISSUED), None);
        }
    }
}
