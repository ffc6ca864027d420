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

use super::{Answer, Site};
use crate::Error;
use crate::service::{Caller, Lab, Viewer};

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

    fn holder(self, lab: &Lab, text: &str) -> Result<Option<Caller>, Error> {
        match self.read(&lab.live()?.salt, text, SystemTime::now()) {
            Some(digest) => lab.holder_of(&digest),
            None => Ok(None),
        }
    }
}

impl Site {
    pub fn link(self, host: &str, secret: &[u8], digest: &[u8]) -> String {
        format!(
            "{}/sign-in?ticket={}",
            self.origin(host),
            Ticket::Link.issue(secret, digest, SystemTime::now())
        )
    }
}

/// A browser shares its cookies among a machine's ports, and so among its labs.
fn cookie_name(lab: &Lab) -> Result<String, Error> {
    Ok(format!("ssdrig-{}", lab.live()?.dashboard.map_or(0, |site| site.address.port())))
}

fn viewer(caller: Option<Caller>) -> Result<Viewer, Error> {
    let advice =
        "Run `ssdrig dashboard`, and open the link that it prints. A link works for an hour.";
    let caller = caller.ok_or(Error::Unauthenticated(advice.into()))?;
    caller.viewer().map_err(|_| Error::Forbidden("This needs the role viewer.".into()))
}

fn presented(lab: &Lab, headers: &HeaderMap) -> Result<Option<Caller>, Error> {
    let values = |name| headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    if let Some((_, token)) = values(header::AUTHORIZATION)
        .find_map(|it| it.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer")))
    {
        return lab.bearer_of(token.trim());
    }
    let name = cookie_name(lab)? + "=";
    let ticket = values(header::COOKIE)
        .flat_map(|it| it.split(';'))
        .find_map(|it| it.trim().strip_prefix(&name));
    Ticket::Cookie.holder(lab, ticket.unwrap_or_default())
}

pub(super) async fn guard(State(lab): State<Lab>, mut request: Request, next: Next) -> Answer {
    let viewer = viewer(presented(&lab, request.headers())?)?;
    request.extensions_mut().insert(viewer);
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
pub(super) struct Link {
    #[serde(default)]
    ticket: String,
}

pub(super) async fn redeem(State(lab): State<Lab>, Query(link): Query<Link>) -> Answer {
    let (viewer, live) = (viewer(Ticket::Link.holder(&lab, &link.ticket)?)?, lab.live()?);
    let ticket = Ticket::Cookie.issue(&live.salt, viewer.digest(), SystemTime::now());
    let seconds = Ticket::Cookie.lifetime().as_secs();
    let secure = if live.dashboard.is_some_and(|site| site.has_tls) { "; Secure" } else { "" };
    let cookie = format!(
        "{}={ticket}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
        cookie_name(&lab)?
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
