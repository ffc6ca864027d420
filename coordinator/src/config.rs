//! Reads `lab.toml`, the optional file in a home (ssdrig's state folder) that configures its
//! coordinator. This module also says which of the home's files a backup may carry.

use std::fmt;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use ssdrig_model::text::{TomlFile, decode};
use ssdrig_model::units::parse_age;

use crate::campaign::Calendar;

const FILE_NAME: &str = "lab.toml";

/// How to write each key. The message about a mistake in a key quotes that key's example.
const KEY_EXAMPLES: [&str; 5] = [
    "keep_runs = \"90d\", above [backup]",
    "[backup]",
    "folder = \"/mnt/backups\", below [backup]",
    "schedule = \"0 8 * * *\", below [backup]",
    "keep = 7, below [backup]",
];

/// Unless `[backup]` says otherwise, the coordinator takes a backup at 08:00 UTC every day, and
/// keeps the last seven.
const DEFAULT_BACKUP_SCHEDULE: &str = "0 8 * * *";
const DEFAULT_BACKUP_TIME_ZONE: &str = "UTC";
const DEFAULT_BACKUPS_KEPT: usize = 7;

/// The extensions by which a backup recognises a TLS certificate or key.
const PEM_EXTENSIONS: [&str; 4] = ["pem", "crt", "cer", "key"];

/// A mistake in `lab.toml`, or in a file that `lab.toml` names.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// The contents of `lab.toml`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LabConfig {
    /// The URL to which the summary of each campaign execution is posted. The URL may hold a
    /// secret, so no message or log line shows it.
    pub webhook: Option<String>,
    /// The age at which runs are pruned. Without it, runs are kept for ever.
    #[serde(deserialize_with = "deserialize_age")]
    pub keep_runs: Option<Duration>,
    /// The PEM file of the operator's own certificate. A relative path starts at the home.
    pub tls_certificate: Option<PathBuf>,
    /// The PEM file of the certificate's private key. A relative path starts at the home.
    pub tls_key: Option<PathBuf>,
    #[serde(rename = "backup")]
    backup_keys: Option<BackupKeys>,
    #[serde(skip)]
    pub backup: Option<BackupSettings>,
}

/// The `[backup]` table, checked and with its defaults filled in.
pub(crate) struct BackupSettings {
    pub folder: PathBuf,
    pub calendar: Calendar,
    /// How many backups are kept. The number is at least 1.
    pub keep: usize,
}

/// The `[backup]` table as the operator wrote it.
#[derive(Deserialize)]
struct BackupKeys {
    folder: PathBuf,
    schedule: Option<String>,
    time_zone: Option<String>,
    keep: Option<usize>,
}

impl BackupKeys {
    /// Checks the keys that were read from `file`, and adds their mistakes to it.
    fn check(self, file: &TomlFile) -> Option<BackupSettings> {
        let keep = self.keep.unwrap_or(DEFAULT_BACKUPS_KEPT);
        if keep == 0 {
            file.complain("backup.keep", "`keep` is at least 1");
        }

        // No shell reads this file, so `~` would be taken for the name of a folder.
        let folder = self.folder;
        if folder.as_os_str().is_empty() || folder.starts_with("~") {
            let cause = "write `folder` as an absolute path, or as one relative to the home";
            file.complain("backup.folder", cause);
        }

        let schedule = self.schedule.as_deref().unwrap_or(DEFAULT_BACKUP_SCHEDULE);
        let time_zone = self.time_zone.as_deref().unwrap_or(DEFAULT_BACKUP_TIME_ZONE);
        let now = Some(SystemTime::now());
        let calendar = Calendar::from_keys(file, "backup.", (schedule, time_zone, None), now)?;
        Some(BackupSettings { folder, calendar, keep })
    }
}

impl LabConfig {
    /// Reads the `lab.toml` of `home`. A home without the file gets the defaults.
    pub fn in_home(home: &Path) -> Result<Self, ConfigError> {
        let path = home.join(FILE_NAME);
        let mut config = Self::read(&path)
            .map_err(|cause| ConfigError(format!("{}: {cause}", path.display())))?;
        if let Some(backup) = &mut config.backup {
            backup.folder = home.join(&backup.folder);
        }
        Ok(config)
    }

    fn read(path: &Path) -> Result<Self, String> {
        let bytes = match std::fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            Err(error) => return Err(error.to_string()),
        };
        let text = decode(&bytes).map_err(|error| error.to_string())?;
        let file = TomlFile::parse(&text, &KEY_EXAMPLES);
        let config = file.read().map(|config: Self| config.check(&file));
        file.finish(config).map_err(|mistakes| mistakes.to_string())
    }

    /// Checks the values that were read from `file`, and adds their mistakes to it.
    fn check(mut self, file: &TomlFile) -> Self {
        if let Some(webhook) = &self.webhook
            && !is_http_url(webhook)
        {
            file.complain(
                "webhook",
                "`webhook` is not an address such as https://example.com/hook",
            );
        }
        if self.tls_certificate.is_some() != self.tls_key.is_some() {
            let key = if self.tls_key.is_some() { "tls_key" } else { "tls_certificate" };
            file.complain(key, "set both `tls_certificate` and `tls_key`, or neither");
        }
        self.backup = self.backup_keys.take().and_then(|keys| keys.check(file));
        self
    }
}

/// Shows no field, because the webhook's URL may hold a secret.
impl fmt::Debug for LabConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").finish_non_exhaustive()
    }
}

fn is_http_url(text: &str) -> bool {
    let Ok(url) = text.parse::<ureq::http::Uri>() else { return false };
    matches!(url.scheme_str(), Some("http" | "https"))
}

fn deserialize_age<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let age = parse_age(&text).map_err(D::Error::custom)?;
    Ok(Some(age))
}

/// Lists the configuration files that a backup includes, as paths relative to `home`. They are
/// `lab.toml`, and the certificate and key that it names. A certificate or key outside the home is
/// left out.
pub(crate) fn files_to_back_up(home: &Path) -> Vec<String> {
    let config = LabConfig::in_home(home).unwrap_or_default();
    let mut paths = vec![PathBuf::from(FILE_NAME)];
    if let Some(certificate) = config.tls_certificate {
        paths.push(certificate);
    }
    if let Some(key) = config.tls_key {
        paths.push(key);
    }

    let mut names = Vec::new();
    for path in &paths {
        let relative_path = path.strip_prefix(home).unwrap_or(path);
        if let Some(name) = relative_path.to_str()
            && may_be_restored(name)
            && home.join(name).is_file()
        {
            names.push(name.to_owned());
        }
    }
    // One PEM file may hold both the certificate and the key.
    names.dedup();
    names
}

/// Whether a restore may write a file at the path `name`, relative to the home. Only `lab.toml`,
/// PEM files and I/O traces qualify, so that restoring a backup can neither enroll a drive (permit
/// its data to be destroyed) nor install a hook program.
pub(crate) fn may_be_restored(name: &str) -> bool {
    let path = Path::new(name);
    let is_inside_home = path
        .components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
    let is_pem = PEM_EXTENSIONS.iter().any(|pem| path.extension() == Some(pem.as_ref()));
    let is_trace = path.parent() == Some(Path::new("traces"));
    is_inside_home && (name == FILE_NAME || is_pem || is_trace)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_config(text: &str) -> Result<LabConfig, ConfigError> {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(FILE_NAME), text).unwrap();
        LabConfig::in_home(home.path())
    }

    #[test]
    fn case_and_quotes_do_not_matter() {
        let config = read_config("[Backup]\nFolder = 'b'\nkeep = '3'").unwrap();
        assert_eq!(config.backup.unwrap().keep, 3);
    }

    #[test]
    fn every_mistake_is_reported_and_the_webhook_is_not_shown() {
        let text = "webhook = 'secret'\nkeep_runs = 90\n[backup]\nkeep = 0\nschedule = 'daily'";
        let error = read_config(text).unwrap_err().to_string();
        for line in 1..=5 {
            assert!(error.contains(&format!("line {line}: ")), "{error}");
        }
        assert!(!error.contains("secret"), "{error}");
    }
}
