//! `lab.toml`: how the coordinator of a home is set up.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use ssdrig_model::text::{decode, from_toml};
use ssdrig_model::units::parse_age;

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
}

impl Config {
    pub fn in_home(home: &Path) -> Result<Self, String> {
        let path = home.join("lab.toml");
        let read = || {
            let config: Self = match std::fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
                bytes => from_toml(
                    &decode(&bytes.map_err(|it| it.to_string())?).map_err(|it| it.to_string())?,
                    &["keep_runs = \"90d\""],
                )?,
            };
            let is_web = |url: &String| {
                url.parse::<ureq::http::Uri>()
                    .is_ok_and(|it| matches!(it.scheme_str(), Some("http" | "https")))
            };
            match () {
                _ if !config.webhook.as_ref().is_none_or(is_web) => {
                    Err("`webhook` is not an address such as https://example.com/hook".to_owned())
                }
                _ if config.tls_certificate.is_some() != config.tls_key.is_some() => {
                    Err("`tls_certificate` and `tls_key` go together".to_owned())
                }
                _ => Ok(config),
            }
        };
        read().map_err(|why| format!("{}: {why}", path.display()))
    }
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    parse_age(&String::deserialize(deserializer)?).map(Some).map_err(D::Error::custom)
}
