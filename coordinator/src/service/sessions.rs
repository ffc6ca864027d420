//! The sessions of people who have signed a browser in with their token, and so may act through the
//! dashboard.
//!
//! A session is kept only in memory. So signing out really ends it, as does a restart of the
//! coordinator. It also ends when its token is revoked.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::access::{Caller, Viewer};
use super::lab::Lab;
use super::proposals::Proposal;
use crate::error::Error;
use crate::random::random_bytes;

pub(crate) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// A proposal must be confirmed within this time.
const PROPOSAL_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// A token that signs in once more than this loses its oldest session.
const MAX_SESSIONS_PER_TOKEN: usize = 32;

/// A session that makes one more proposal than this loses its oldest.
const MAX_PROPOSALS_PER_SESSION: usize = 8;

/// Every open session, by the digest of its secret.
#[derive(Debug, Default)]
pub(super) struct Sessions(Mutex<HashMap<Vec<u8>, OpenSession>>);

#[derive(Debug)]
struct OpenSession {
    token_digest: Vec<u8>,
    began: Instant,
    form_key: String,
    proposals: VecDeque<(String, Instant, Arc<Proposal>)>,
}

/// A caller who has a session.
#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub caller: Caller,
    digest: Vec<u8>,
    /// A secret that every form of this session sends back. Another site can make the browser send
    /// its cookie, but cannot read this.
    pub form_key: String,
}

impl Sessions {
    /// Locks the sessions, and forgets those that have expired.
    fn lock(&self) -> MutexGuard<'_, HashMap<Vec<u8>, OpenSession>> {
        let mut sessions = self.0.lock().expect("no thread panics while it holds this lock");
        sessions.retain(|_, session| session.began.elapsed() < SESSION_LIFETIME);
        sessions
    }
}

fn new_secret() -> Result<String, Error> {
    Ok(hex::encode(random_bytes::<24>()?))
}

impl Viewer {
    /// Begins a session for this caller's token, and returns the secret for the browser's cookie.
    pub fn begin_session(&self) -> Result<String, Error> {
        let secret = new_secret()?;
        let session = OpenSession {
            token_digest: self.token_digest().to_vec(),
            began: Instant::now(),
            form_key: new_secret()?,
            proposals: VecDeque::new(),
        };

        let mut sessions = self.lab.coordinator()?.sessions.lock();
        let own = sessions.iter().filter(|(_, other)| other.token_digest == session.token_digest);
        if own.clone().count() >= MAX_SESSIONS_PER_TOKEN
            && let Some(oldest) =
                own.min_by_key(|(_, other)| other.began).map(|(key, _)| key.clone())
        {
            sessions.remove(&oldest);
        }
        sessions.insert(Sha256::digest(&secret).to_vec(), session);
        Ok(secret)
    }
}

impl Lab {
    /// Returns the session that has this `secret`, unless it has ended or its token no longer
    /// works.
    pub fn find_session(&self, secret: &str) -> Result<Option<Session>, Error> {
        let digest = Sha256::digest(secret).to_vec();
        let sessions = self.coordinator()?.sessions.lock();
        let Some(open) = sessions.get(&digest) else { return Ok(None) };
        let token_digest = open.token_digest.clone();
        let form_key = open.form_key.clone();
        drop(sessions);
        Ok(self.caller_with_digest(&token_digest)?.map(|caller| Session {
            caller,
            digest,
            form_key,
        }))
    }
}

impl Session {
    pub fn end(&self) -> Result<(), Error> {
        self.caller.lab.coordinator()?.sessions.lock().remove(&self.digest);
        Ok(())
    }

    /// Whether a form has sent this session's key. The digests are compared, so that the time taken
    /// says nothing about the key.
    pub fn has_form_key(&self, key: &str) -> bool {
        Sha256::digest(key) == Sha256::digest(&self.form_key)
    }

    /// Keeps `proposal` until it is confirmed, and returns the id by which a form confirms it.
    pub fn remember(&self, proposal: Arc<Proposal>) -> Result<String, Error> {
        let id = new_secret()?;
        if let Some(open) = self.caller.lab.coordinator()?.sessions.lock().get_mut(&self.digest) {
            if open.proposals.len() == MAX_PROPOSALS_PER_SESSION {
                open.proposals.pop_front();
            }
            open.proposals.push_back((id.clone(), Instant::now(), proposal));
        }
        Ok(id)
    }

    /// Returns the proposal that this session was shown under `id`.
    pub fn recall(&self, id: &str) -> Result<Arc<Proposal>, Error> {
        let sessions = self.caller.lab.coordinator()?.sessions.lock();
        let mut proposals = sessions.get(&self.digest).into_iter().flat_map(|open| &open.proposals);
        match proposals.find(|(known, shown, _)| known == id && shown.elapsed() < PROPOSAL_LIFETIME)
        {
            Some((.., proposal)) => Ok(Arc::clone(proposal)),
            None => Err(Error::FailedPrecondition(format!(
                "this confirmation has expired, or is not yours, so it has queued nothing. One \
                 lasts for {} minutes. Start again, to see the drives as they are now",
                PROPOSAL_LIFETIME.as_secs() / 60
            ))),
        }
    }
}
