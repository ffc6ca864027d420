//! Who may see the dashboard: a reader's token, or a ticket that stands for one.
//!
//! A ticket names a token by its hash, with an expiry and a signature. So a link or a cookie is no use for gRPC,
//! nothing is stored for it, and it dies with its token.

use std::time::{Duration, SystemTime};

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;
use ssdrig_proto::unix_ns;
use tonic::Status;

use super::{Answer, Lab, Site};
use crate::access::{READERS, grant_of};
use crate::rpc::Services;
use crate::store::layout::Grant;

#[derive(Debug, Clone, Copy)]
enum Ticket {
    Link,
    Cookie,
}

impl Ticket {
    fn lifetime(self) -> Duration {
        Duration::from_secs(match self {
            Self::Link => 3600,
            Self::Cookie => 30 * 24 * 3600,
        })
    }

    fn mac(self, secret: &[u8], claim: &[u8]) -> Hmac<Sha256> {
        Hmac::new_from_slice(secret)
            .expect("a key may have any length")
            .chain_update([self as u8])
            .chain_update(claim)
    }

    fn issue(self, secret: &[u8], digest: &[u8], now: SystemTime) -> String {
        let claim = [&unix_ns(now + self.lifetime()).to_be_bytes(), digest].concat();
        hex::encode([&self.mac(secret, &claim).finalize().into_bytes()[..], &claim].concat())
    }

    /// The hash of its token, if it is sound and has not expired.
    fn read(self, secret: &[u8], text: &str, now: SystemTime) -> Option<Vec<u8>> {
        let bytes = hex::decode(text).ok()?;
        let (signature, claim) = bytes.split_at_checked(32)?;
        self.mac(secret, claim).verify_slice(signature).ok()?;
        let (expiry, digest) = claim.split_first_chunk()?;
        (unix_ns(now) < u64::from_be_bytes(*expiry)).then(|| digest.to_vec())
    }

    fn grant(self, services: &Services, text: &str) -> Result<Option<Grant>, Status> {
        Ok(self
            .read(&services.salt, text, SystemTime::now())
            .map(|digest| services.store.find(digest))
            .transpose()?
            .flatten()
            .filter(Grant::is_live))
    }
}

impl Site {
    pub fn link(self, host: &str, secret: &[u8], grant: &Grant) -> String {
        format!(
            "{}/sign-in?ticket={}",
            self.origin(host),
            Ticket::Link.issue(secret, &grant.digest, SystemTime::now())
        )
    }
}

/// A browser shares its cookies among a machine's ports, and so among its labs.
fn cookie_name(services: &Services) -> String {
    format!("ssdrig-{}", services.dashboard.map_or(0, |site| site.address.port()))
}

fn reader(grant: Option<Grant>) -> Result<Grant, Status> {
    let grant = grant.ok_or(Status::unauthenticated(
        "Run `ssdrig dashboard`, and open the link that it prints. A link works for an hour.",
    ))?;
    READERS
        .contains(&grant.info.role())
        .then_some(grant)
        .ok_or(Status::permission_denied("This needs the role viewer."))
}

fn presented(services: &Services, headers: &HeaderMap) -> Result<Option<Grant>, Status> {
    let values = |name| headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    if let Some((_, token)) = values(header::AUTHORIZATION)
        .find_map(|it| it.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer")))
    {
        return Ok(grant_of(&services.store, token.trim())?);
    }
    let name = cookie_name(services) + "=";
    let ticket = values(header::COOKIE)
        .flat_map(|it| it.split(';'))
        .find_map(|it| it.trim().strip_prefix(&name));
    Ticket::Cookie.grant(services, ticket.unwrap_or_default())
}

pub(super) async fn guard(State(services): Lab, request: Request, next: Next) -> Answer {
    reader(presented(&services, request.headers())?)?;
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
pub(super) struct Link {
    #[serde(default)]
    ticket: String,
}

pub(super) async fn redeem(State(services): Lab, Query(link): Query<Link>) -> Answer {
    let grant = reader(Ticket::Link.grant(&services, &link.ticket)?)?;
    let ticket = Ticket::Cookie.issue(&services.salt, &grant.digest, SystemTime::now());
    let seconds = Ticket::Cookie.lifetime().as_secs();
    let secure = if services.dashboard.is_some_and(|site| site.has_tls) { "; Secure" } else { "" };
    let cookie = format!(
        "{}={ticket}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
        cookie_name(&services)
    );
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_works_only_unchanged_in_its_own_lab_for_its_own_use_and_in_its_time() {
        let (now, hour) = (SystemTime::UNIX_EPOCH, Duration::from_secs(3600));
        let ticket = Ticket::Link.issue(b"lab", b"hash", now);
        assert_eq!(Ticket::Link.read(b"lab", &ticket, now + hour / 2).unwrap(), b"hash");
        assert_eq!(
            [
                Ticket::Link.read(b"lab", &ticket, now + hour),
                Ticket::Link.read(b"other", &ticket, now),
                Ticket::Cookie.read(b"lab", &ticket, now)
            ],
            [None, None, None]
        );
        for index in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed.replace_range(
                index..=index,
                if &ticket[index..=index] == "0" { "1" } else { "0" },
            );
            assert_eq!(
                [
                    Ticket::Link.read(b"lab", &changed, now),
                    Ticket::Link.read(b"lab", &ticket[..index], now)
                ],
                [None, None]
            );
        }
    }
}
