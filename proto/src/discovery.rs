//! How a client finds its coordinator, and what it needs to connect.
//!
//! A coordinator writes its address and an access token with the operator role to
//! `coordinator.toml` in its *home*, which is the `SSDRIG_HOME` folder. Only the coordinator's own
//! user can read that file, and the coordinator holds a lock on it for as long as it runs. A file
//! that a crash left behind has no lock, so a client knows that the file is stale, and never sends
//! the token to whichever program has that port next.

use std::fmt;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The address of a coordinator, the token to send to it, and the way to check its certificate.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionInfo {
    /// The coordinator's address, as `HOST:PORT`.
    pub address: String,
    /// The secret that authenticates the client, without the certificate's [`pin`](Self::pin).
    pub token: String,
    /// The SHA-256 of the only certificate to trust, in hexadecimal.
    pub pin: Option<String>,
    /// Whether the coordinator also listens on every other address of its machine.
    #[serde(default)]
    pub is_public: bool,
    /// A PEM file of the certificate authorities to trust in place of the system's. The file is
    /// used only if there is no pin.
    #[serde(skip)]
    pub ca_file: Option<PathBuf>,
}

impl ConnectionInfo {
    /// Combines an address with a token in the form that users are given: `TOKEN` or `TOKEN.PIN`.
    pub fn new(address: String, token: &str) -> Self {
        let token = token.trim();
        let (token, pin) = match token.split_once('.') {
            Some((token, pin)) => (token, Some(pin.to_owned())),
            None => (token, None),
        };
        Self { address, token: token.to_owned(), pin, is_public: false, ca_file: None }
    }

    /// Returns the token in the form that users are given: `TOKEN.PIN` if there is a pin.
    pub fn token_with_pin(&self) -> String {
        match &self.pin {
            Some(pin) => format!("{}.{pin}", self.token),
            None => self.token.clone(),
        }
    }

    /// Returns whether the connection uses TLS. Only a loopback connection may go without TLS, so
    /// that a token never crosses a network unencrypted.
    pub fn uses_tls(&self) -> bool {
        self.pin.is_some() || self.ca_file.is_some() || !self.is_loopback()
    }

    fn is_loopback(&self) -> bool {
        let numeric_address = self.address.replacen("localhost:", "127.0.0.1:", 1);
        numeric_address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
    }
}

/// Shows only the address, to keep the token out of logs.
impl fmt::Debug for ConnectionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionInfo").field("address", &self.address).finish_non_exhaustive()
    }
}

/// A home's `coordinator.toml`, in which its coordinator publishes a [`ConnectionInfo`].
#[derive(Debug, Clone)]
pub struct ConnectionFile(PathBuf);

/// The lock on a [`ConnectionFile`]. Clients treat the coordinator as running until this value is
/// dropped.
#[derive(Debug)]
pub struct ConnectionFileLock(#[expect(dead_code, reason = "the open file holds the lock")] File);

impl ConnectionFile {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("coordinator.toml"))
    }

    /// Replaces the file atomically, and returns the lock that marks its contents as current.
    pub fn publish(&self, info: &ConnectionInfo) -> io::Result<ConnectionFileLock> {
        let home = self.0.parent().expect("the file is in a home");
        // A temporary file can be read only by its owner, and keeps that mode when it is renamed.
        let mut file = tempfile::NamedTempFile::new_in(home)?;
        file.write_all(toml::to_string(info).map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_all()?;

        // The lock is taken before the rename, so that no client finds the new file unlocked.
        file.as_file().lock()?;
        Ok(ConnectionFileLock(file.persist(&self.0)?))
    }

    /// Reads the file if the home's coordinator is running, and otherwise returns `None`.
    pub fn read_if_running(&self) -> io::Result<Option<ConnectionInfo>> {
        let file = match File::open(&self.0) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(io::Error::other(format!("{}: {error}", self.0.display()))),
        };
        match file.try_lock_shared() {
            // No coordinator holds the lock, or this attempt would have failed, so the file is
            // stale.
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => parse_file(file).map(Some),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Reads the file whether or not its coordinator is still running. Returns `None` if the file
    /// is missing or cannot be read.
    pub fn read_even_if_stale(&self) -> Option<ConnectionInfo> {
        File::open(&self.0).and_then(parse_file).ok()
    }
}

fn parse_file(file: File) -> io::Result<ConnectionInfo> {
    // The TOML parser's own error is dropped, because it would quote the token.
    toml::from_str(&io::read_to_string(file)?)
        .map_err(|_| io::Error::other("coordinator.toml is damaged; restart the coordinator"))
}

/// Says which coordinator a client or an agent connects to.
#[derive(Debug, Clone)]
pub enum CoordinatorEndpoint {
    /// The coordinator of a home on this machine. The home's `coordinator.toml` is read again for
    /// each connection.
    Home(ConnectionFile),
    /// A coordinator for which the user gave the address or the token.
    Given(ConnectionInfo),
}

impl CoordinatorEndpoint {
    /// Returns what is needed to connect, or `None` if the home's coordinator is not running.
    pub fn resolve(&self) -> io::Result<Option<ConnectionInfo>> {
        match self {
            Self::Home(file) => file.read_if_running(),
            Self::Given(info) => Ok(Some(info.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn uses_tls(address: &str, token: &str) -> bool {
        ConnectionInfo::new(address.into(), token).uses_tls()
    }

    #[test]
    fn only_loopback_with_no_pin_goes_without_tls() {
        assert!(!uses_tls("localhost:1", "t"));
        assert!(!uses_tls("[::1]:1", "t"));
        assert!(uses_tls("127.0.0.1:1", "t.pin"));
        assert!(uses_tls("10.0.0.1:1", "t"));
        assert!(uses_tls("localhost.example:1", "t"));
    }

    #[test]
    fn the_file_is_private_and_is_current_only_while_it_is_locked() {
        let home = tempfile::tempdir().unwrap();
        let file = ConnectionFile::in_home(home.path());
        assert!(file.read_if_running().unwrap().is_none());

        let info = ConnectionInfo::new("127.0.0.1:1".into(), "secret");
        let lock = file.publish(&info).unwrap();
        assert_eq!(file.read_if_running().unwrap().unwrap().token, "secret");
        assert_eq!(file.0.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!format!("{info:?}").contains("secret"));

        drop(lock);
        assert!(file.read_if_running().unwrap().is_none());
        assert_eq!(file.read_even_if_stale().unwrap().token, "secret");
    }
}
