//! `agent.toml`: what this machine's operator lets plans use, by name.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::text::{Complaint, check_line, check_name, decode, from_toml};
use ssdrig_model::units::parse_duration;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long a read or a write may go unanswered.
    #[serde(deserialize_with = "duration")]
    pub(crate) io_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub(crate) health_interval: Duration,
    #[serde(deserialize_with = "named")]
    hook: BTreeMap<String, Hook>,
    #[serde(deserialize_with = "named")]
    meter: BTreeMap<String, Meter>,
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hook {
    pub command: Template,
    #[serde(default = "seconds::<600>", deserialize_with = "duration")]
    pub timeout: Duration,
    #[serde(default)]
    pub effect: Effect,
    /// The unit of the number that it prints, if it has a score.
    #[serde(default, deserialize_with = "line")]
    pub score: Option<String>,
}

/// What a hook does to the drive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Effect {
    /// Nothing, so the run keeps it open.
    #[default]
    None,
    /// It reads and writes the drive as it likes.
    Uses,
    PowerCycle,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Meter {
    pub command: Template,
    #[serde(default = "seconds::<5>", deserialize_with = "duration")]
    pub timeout: Duration,
    #[serde(default = "seconds::<1>", deserialize_with = "duration")]
    pub interval: Duration,
}

/// A program and its arguments. A placeholder is always a whole argument, so that a drive's text
/// cannot become part of a script.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Template(Vec<String>);

const PLACEHOLDERS: [&str; 5] = ["{device}", "{drive}", "{host}", "{serial}", "{label."];

impl Default for Config {
    fn default() -> Self {
        Self {
            // Linux resets a drive after 30 s, and may take as long again to do so.
            io_timeout: seconds::<120>(),
            health_interval: seconds::<60>(),
            hook: BTreeMap::new(),
            meter: BTreeMap::new(),
            path: PathBuf::new(),
        }
    }
}

impl Config {
    pub fn in_home(home: &Path) -> Result<Self, Halt> {
        let path = home.join("agent.toml");
        let mistake = |what: &dyn std::fmt::Display| {
            Halt::new(Outcome::BadPlan, format!("{}: {what}", path.display()))
        };
        let text = match crate::files::read_at_most(&path, MAX_FILE_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            bytes => decode(&bytes.map_err(|it| mistake(&it))?).map_err(|it| mistake(&it))?,
        };
        let config: Self = from_toml(&text, &[]).map_err(|it| mistake(&it))?;
        Ok(Self { path, ..config })
    }

    pub(crate) fn hook(&self, name: &str) -> Result<&Hook, String> {
        self.find("hook", &self.hook, name)
    }

    pub(crate) fn meter(&self, name: &str) -> Result<&Meter, String> {
        self.find("meter", &self.meter, name)
    }

    fn find<'a, T>(
        &self,
        what: &str,
        all: &'a BTreeMap<String, T>,
        name: &str,
    ) -> Result<&'a T, String> {
        all.get(name).ok_or_else(|| {
            let help = Complaint::unknown(what, name, all.keys().map(String::as_str)).help;
            let help = help.map(|it| format!("; {it}")).unwrap_or_default();
            format!("there is no [{what}.{name}] in {}{help}", self.path.display())
        })
    }
}

impl TryFrom<Vec<String>> for Template {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        if words.first().is_none_or(|program| program.is_empty() || program.starts_with('{')) {
            return Err("a command is a list of a program and its arguments".to_owned());
        }
        for word in &words {
            let is_known = PLACEHOLDERS.iter().any(|it| word.starts_with(it));
            if placeholder(word).is_some() && !is_known {
                return Err(format!(
                    "unknown placeholder {word}; use {{device}}, {{drive}}, {{host}}, {{serial}} or {{label.KEY}}"
                ));
            }
            if placeholder(word).is_none() && PLACEHOLDERS.iter().any(|it| word.contains(it)) {
                return Err(format!(
                    "a placeholder must be a whole argument, and is only part of `{word}`"
                ));
            }
        }
        Ok(Self(words))
    }
}

fn placeholder(word: &str) -> Option<&str> {
    word.strip_prefix('{')?.strip_suffix('}').filter(|name| check_name(name).is_ok())
}

impl Template {
    /// The command for a `drive` that is now at `device`, or what that drive lacks.
    pub fn command(&self, drive: &Drive, device: &Path) -> Result<Command, String> {
        let mut command = Command::new(&self.0[0]);
        for word in &self.0[1..] {
            let lacks = || format!("drive {} has nothing for {word}", drive.name);
            match placeholder(word) {
                None => command.arg(word),
                Some("device") => command.arg(device),
                Some("drive") => command.arg(&drive.name),
                Some("host") => command.arg(&drive.host),
                Some("serial") => command.arg(drive.serial.as_ref().ok_or_else(lacks)?),
                Some(label) => command.arg(
                    drive.labels.get(&label["label.".len()..].to_lowercase()).ok_or_else(lacks)?,
                ),
            };
        }
        command.env_remove("SSDRIG_TOKEN");
        Ok(command)
    }
}

fn seconds<const SECONDS: u64>() -> Duration {
    Duration::from_secs(SECONDS)
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let duration = parse_duration(&String::deserialize(from)?).map_err(D::Error::custom)?;
    if duration.is_zero() {
        Err(D::Error::custom("this duration cannot be zero"))
    } else {
        Ok(duration)
    }
}

fn line<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(from)?;
    check_line(&text).map(|()| Some(text)).map_err(D::Error::custom)
}

/// Names are in lower case, as they are in a plan.
fn named<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    let mut all = BTreeMap::new();
    for (name, value) in BTreeMap::<String, T>::deserialize(from)? {
        check_name(&name).map_err(D::Error::custom)?;
        if all.insert(name.to_lowercase(), value).is_some() {
            return Err(D::Error::custom(format!("`{name}` is declared twice")));
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use ssdrig_model::fixtures::drive;

    use super::*;

    fn read(text: &str) -> Result<Config, Halt> {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("agent.toml"), text).unwrap();
        Config::in_home(home.path())
    }

    #[test]
    fn a_drives_text_stays_one_argument() {
        let config = read(
            "\u{feff}[hook.Cut]\r\ncommand = ['pdu', '{serial}', '{label.outlet}', '{a b}']\r\n",
        )
        .unwrap();
        let mut drive = Drive { serial: Some("x; $(rm -rf) {drive}".into()), ..drive("a") };
        let template = &config.hook("cut").unwrap().command;
        assert!(template.command(&drive, Path::new("")).unwrap_err().contains("{label.outlet}"));
        drive.labels.insert("outlet".into(), "3".into());
        let command = template.command(&drive, Path::new("")).unwrap();
        assert_eq!(Vec::from_iter(command.get_args()), ["x; $(rm -rf) {drive}", "3", "{a b}"]);
    }

    #[test]
    fn a_mistake_names_its_line_and_its_cause() {
        for (keys, cause) in [
            ("command = ['sh', '-c', 'echo {serial}']", "a whole argument"),
            ("command = ['pdu', '{outlet}']", "unknown placeholder"),
            ("command = []", "a list of a program"),
            ("timeout = '5'\ncommand = ['pdu']", "`5`"),
            ("comand = ['pdu']", "unknown field `comand`"),
        ] {
            let reason = read(&format!("\n[hook.cut]\n{keys}")).unwrap_err().reason;
            assert!(reason.contains("line 3") && reason.contains(cause), "{reason}");
        }
    }
}
