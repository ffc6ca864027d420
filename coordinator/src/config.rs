//! `lab.toml`: how the coordinator of a home is set up.

use std::fmt;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use ssdrig_model::text::{decode, from_toml};
use ssdrig_model::units::parse_age;

use crate::campaign::Calendar;

const FILE: &str = "lab.toml";

const EXAMPLES: [&str; 5] = [
    "keep_runs = \"90d\", above [backup]",
    "[backup]",
    "folder = \"/mnt/backups\", below [backup]",
    "schedule = \"0 8 * * *\", below [backup]",
    "keep = 7, below [backup]",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// It may hold a secret, so it is never shown.
    pub webhook: Option<String>,
    #[serde(deserialize_with = "age")]
    pub keep_runs: Option<Duration>,
    /// PEM files, from the home.
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub backup: Option<BackupSettings>,
}

#[derive(Deserialize)]
#[serde(try_from = "BackupKeys")]
pub(crate) struct BackupSettings {
    pub folder: PathBuf,
    pub calendar: Calendar,
    /// How many are kept. It is at least 1.
    pub keep: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackupKeys {
    folder: PathBuf,
    schedule: Option<String>,
    time_zone: Option<String>,
    keep: Option<usize>,
}

impl TryFrom<BackupKeys> for BackupSettings {
    type Error = String;

    fn try_from(
        BackupKeys { folder, schedule, time_zone, keep }: BackupKeys,
    ) -> Result<Self, String> {
        let schedule = schedule.as_deref().unwrap_or("0 8 * * *");
        let calendar = Calendar::new(schedule, time_zone.as_deref().unwrap_or("UTC"), None)?;
        if calendar.after(SystemTime::now()).next().is_none() {
            return Err(format!("the schedule `{schedule}` never comes"));
        }
        if keep == Some(0) {
            return Err("`keep` is at least 1".to_owned());
        }
        if folder.as_os_str().is_empty() || folder.starts_with("~") {
            return Err(
                "write `folder` as an absolute path, or as one relative to the home".to_owned()
            );
        }
        Ok(Self { folder, calendar, keep: keep.unwrap_or(7) })
    }
}

impl Config {
    pub fn in_home(home: &Path) -> Result<Self, String> {
        let path = home.join(FILE);
        let mut config = Self::read(&path).map_err(|why| format!("{}: {why}", path.display()))?;
        if let Some(backup) = &mut config.backup {
            backup.folder = home.join(&backup.folder);
        }
        Ok(config)
    }

    fn read(path: &Path) -> Result<Self, String> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.map_err(|error| error.to_string())?,
        };
        let config: Self = from_toml(&decode(&bytes).map_err(|it| it.to_string())?, &EXAMPLES)?;
        let is_web = |url: &String| {
            url.parse::<ureq::http::Uri>()
                .is_ok_and(|it| matches!(it.scheme_str(), Some("http" | "https")))
        };
        if !config.webhook.as_ref().is_none_or(is_web) {
            return Err("`webhook` is not an address such as https://example.com/hook".to_owned());
        }
        if config.tls_certificate.is_some() != config.tls_key.is_some() {
            return Err("`tls_certificate` and `tls_key` go together".to_owned());
        }
        Ok(config)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").finish_non_exhaustive()
    }
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    parse_age(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}

/// `lab.toml`, and the certificate and key that it names if those are in the home.
pub(crate) fn files_to_back_up(home: &Path) -> Vec<String> {
    let config = Config::in_home(home).unwrap_or_default();
    let paths = [Some(FILE.into()), config.tls_certificate, config.tls_key].into_iter().flatten();
    let names = paths
        .filter_map(|path| Some(path.strip_prefix(home).unwrap_or(&path).to_str()?.to_owned()));
    let mut names =
        Vec::from_iter(names.filter(|name| may_be_restored(name) && home.join(name).is_file()));
    names.dedup();
    names
}

/// Whether a backup may put a file at this path from the home. No backup may bring an enrolment or a hook.
pub(crate) fn may_be_restored(name: &str) -> bool {
    let path = Path::new(name);
    let is_inside =
        path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    let is_pem = path
        .extension()
        .is_some_and(|found| ["pem", "crt", "cer", "key"].iter().any(|it| found == *it));
    is_inside && (name == FILE || is_pem || path.parent() == Some(Path::new("traces")))
}
