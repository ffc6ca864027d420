//! How a program finds the coordinator of its home.
//!
//! A coordinator writes its address and an operator's token to a private file, and holds a lock on
//! that file for as long as it lives. So a file that a crash left behind is known to be stale, and
//! the token is never sent to whoever has that port next.

use std::fmt;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    /// `HOST:PORT`.
    pub address: String,
    pub token: String,
    /// The SHA-256 of the one certificate to trust.
    pub pin: Option<String>,
    /// Whether it also listens on every other address of its machine.
    #[serde(default)]
    pub is_public: bool,
    /// Without a pin, a file of the authorities to trust instead of the system's.
    #[serde(skip)]
    pub authority: Option<PathBuf>,
}

impl Contact {
    /// A token as people are given it may have a pin after a dot.
    pub fn new(address: String, token: &str) -> Self {
        let (token, pin) = token
            .trim()
            .split_once('.')
            .map_or((token.trim(), None), |(token, pin)| (token, Some(pin.to_owned())));
        Self { address, token: token.to_owned(), pin, is_public: false, authority: None }
    }

    /// Its token, with its pin if it has one.
    pub fn whole_token(&self) -> String {
        self.pin.as_ref().map_or(self.token.clone(), |pin| format!("{}.{pin}", self.token))
    }

    /// A token crosses no network in clear.
    pub fn uses_tls(&self) -> bool {
        self.pin.is_some()
            || self.authority.is_some()
            || !self
                .address
                .replacen("localhost:", "127.0.0.1:", 1)
                .parse()
                .is_ok_and(|it: SocketAddr| it.ip().is_loopback())
    }
}

impl fmt::Debug for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contact").field("address", &self.address).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone)]
pub struct ContactFile(PathBuf);

/// Says that the coordinator is up, until it is dropped.
#[derive(Debug)]
pub struct Published(#[expect(dead_code, reason = "it holds the lock")] File);

impl ContactFile {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("coordinator.toml"))
    }

    pub fn publish(&self, contact: &Contact) -> io::Result<Published> {
        let mut file = tempfile::NamedTempFile::new_in(self.0.parent().expect("it is in a home"))?;
        file.write_all(toml::to_string(contact).map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_all()?;
        file.as_file().lock()?;
        Ok(Published(file.persist(&self.0)?))
    }

    /// The coordinator that is up, if any.
    pub fn live(&self) -> io::Result<Option<Contact>> {
        let file = match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|it| io::Error::other(format!("{}: {it}", self.0.display())))?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => read(file).map(Some),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// What was published last, whether or not that coordinator is up.
    pub fn last(&self) -> Option<Contact> {
        File::open(&self.0).and_then(read).ok()
    }
}

fn read(file: File) -> io::Result<Contact> {
    // The parser's own message would quote the token.
    toml::from_str(&io::read_to_string(file)?)
        .map_err(|_| io::Error::other("coordinator.toml is damaged; restart the coordinator"))
}

/// Where a client's coordinator is.
#[derive(Debug, Clone)]
pub enum Whereabouts {
    Home(ContactFile),
    Given(Contact),
}

impl Whereabouts {
    /// `None` if the home's coordinator is not up.
    pub fn find(&self) -> io::Result<Option<Contact>> {
        match self {
            Self::Home(file) => file.live(),
            Self::Given(contact) => Ok(Some(contact.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_loopback_with_no_pin_goes_without_tls() {
        let cases = [
            ("localhost:1", "t"),
            ("[::1]:1", "t"),
            ("127.0.0.1:1", "t.pin"),
            ("10.0.0.1:1", "t"),
            ("localhost.example:1", "t"),
        ];
        assert_eq!(
            cases.map(|(address, token)| Contact::new(address.into(), token).uses_tls()),
            [false, false, true, true, true]
        );
    }

    #[test]
    fn a_contact_is_private_and_live_only_while_its_coordinator_is() {
        let home = tempfile::tempdir().unwrap();
        let file = ContactFile::in_home(home.path());
        assert!(file.live().unwrap().is_none());

        let contact = Contact::new("127.0.0.1:1".into(), "secret");
        let published = file.publish(&contact).unwrap();
        assert_eq!(file.live().unwrap().unwrap().token, "secret");
        assert_eq!(file.0.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!format!("{contact:?}").contains("secret"));

        drop(published);
        assert!(file.live().unwrap().is_none());
        assert_eq!(file.last().unwrap().token, "secret");
    }
}
