//! Reads `agent.toml`, in which a test machine's operator sets timeouts, and declares the external
//! programs (hooks and power meters) that plans may use by name.

use std::collections::BTreeMap;
use std::fmt::Display;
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

/// How each placeholder in a command begins. `{label.` is followed by a label's key, and a brace.
const PLACEHOLDER_PREFIXES: [&str; 5] = ["{device}", "{drive}", "{host}", "{serial}", "{label."];

/// The settings in `agent.toml`, which is in the home (ssdrig's state folder).
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// How long a read or a write may go unanswered before the drive counts as hung.
    #[serde(deserialize_with = "nonzero_duration")]
    pub(crate) io_timeout: Duration,
    /// How often a drive's health is read during a run.
    #[serde(deserialize_with = "nonzero_duration")]
    pub(crate) health_interval: Duration,
    /// The `[hook.NAME]` tables, by name.
    #[serde(deserialize_with = "tables_by_name")]
    hook: BTreeMap<String, Hook>,
    /// The `[meter.NAME]` tables, by name.
    #[serde(deserialize_with = "tables_by_name")]
    meter: BTreeMap<String, Meter>,
    /// The path of the file, which error messages give.
    #[serde(skip)]
    path: PathBuf,
}

/// An external program that a plan can run as a step.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hook {
    pub command: CommandTemplate,
    /// How long the program may run before it is killed.
    #[serde(default = "seconds::<600>", deserialize_with = "nonzero_duration")]
    pub timeout: Duration,
    #[serde(default)]
    pub effect: HookEffect,
    /// The unit of the number that the program prints, if the hook measures something. That number
    /// is recorded as the score of the hook's step.
    #[serde(default, deserialize_with = "one_line")]
    pub score: Option<String>,
}

/// What a hook does to the drive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HookEffect {
    /// The hook does not touch the drive, so the run keeps the drive open.
    #[default]
    None,
    /// The hook reads and writes the drive as it likes, so the run closes the drive meanwhile.
    Uses,
    /// The hook cuts the drive's power, and restores it.
    PowerCycle,
}

/// An external program that prints how many watts a drive draws.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Meter {
    pub command: CommandTemplate,
    /// How long one reading may take before the program is killed.
    #[serde(default = "seconds::<5>", deserialize_with = "nonzero_duration")]
    pub timeout: Duration,
    /// The time from the start of one reading to the start of the next.
    #[serde(default = "seconds::<1>", deserialize_with = "nonzero_duration")]
    pub interval: Duration,
}

/// A program and its arguments, some of which may be placeholders such as `{serial}`.
///
/// A placeholder is always a whole argument, so that text from a drive cannot become part of a
/// shell script.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct CommandTemplate(Vec<String>);

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            // Linux resets a drive that has not answered for 30 s, and the reset may take another
            // 30 s. The default leaves room for both.
            io_timeout: Duration::from_secs(120),
            health_interval: Duration::from_secs(60),
            hook: BTreeMap::new(),
            meter: BTreeMap::new(),
            path: PathBuf::new(),
        }
    }
}

impl AgentConfig {
    /// Reads the `agent.toml` in `home`. If there is no such file, the default settings apply.
    pub fn in_home(home: &Path) -> Result<Self, Halt> {
        let path = home.join("agent.toml");
        let bad_file =
            |why: &dyn Display| Halt::new(Outcome::BadPlan, format!("{}: {why}", path.display()));

        let text = match crate::files::read_at_most(&path, MAX_FILE_BYTES) {
            Ok(bytes) => decode(&bytes).map_err(|error| bad_file(&error))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) => return Err(bad_file(&error)),
        };
        let config: Self = from_toml(&text, &[]).map_err(|error| bad_file(&error))?;
        Ok(Self { path, ..config })
    }

    /// Returns the hook called `name`, or an error that suggests a similar name.
    pub(crate) fn hook(&self, name: &str) -> Result<&Hook, String> {
        self.find_table("hook", &self.hook, name)
    }

    /// Returns the meter called `name`, or an error that suggests a similar name.
    pub(crate) fn meter(&self, name: &str) -> Result<&Meter, String> {
        self.find_table("meter", &self.meter, name)
    }

    fn find_table<'a, T>(
        &self,
        kind: &str,
        tables: &'a BTreeMap<String, T>,
        name: &str,
    ) -> Result<&'a T, String> {
        if let Some(table) = tables.get(name) {
            return Ok(table);
        }

        let missing = format!("there is no [{kind}.{name}] in {}", self.path.display());
        match Complaint::unknown(kind, name, tables.keys().map(String::as_str)).help {
            Some(suggestion) => Err(format!("{missing}; {suggestion}")),
            None => Err(missing),
        }
    }
}

impl TryFrom<Vec<String>> for CommandTemplate {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        if words.first().is_none_or(|program| program.is_empty() || program.starts_with('{')) {
            return Err("a command is a list of a program and its arguments".to_owned());
        }

        for word in &words {
            if placeholder_name(word).is_some() {
                if !PLACEHOLDER_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) {
                    return Err(format!(
                        "unknown placeholder {word}; use {{device}}, {{drive}}, {{host}}, \
                         {{serial}} or {{label.KEY}}"
                    ));
                }
            } else if PLACEHOLDER_PREFIXES.iter().any(|prefix| word.contains(prefix)) {
                return Err(format!(
                    "a placeholder must be a whole argument, and is only part of `{word}`"
                ));
            }
        }
        Ok(Self(words))
    }
}

/// Returns the name between the braces, if `word` has the form of a placeholder.
fn placeholder_name(word: &str) -> Option<&str> {
    let name = word.strip_prefix('{')?.strip_suffix('}')?;
    if check_name(name).is_ok() { Some(name) } else { None }
}

impl CommandTemplate {
    /// Builds the command for a `drive` whose path is now `device`. Fails if the drive has no
    /// value for one of the placeholders.
    pub fn command(&self, drive: &Drive, device: &Path) -> Result<Command, String> {
        let (program, arguments) = self.0.split_first().expect("a template has a program");
        let mut command = Command::new(program);

        for word in arguments {
            let no_value = || format!("drive {} has no value for {word}", drive.name);
            match placeholder_name(word) {
                None => command.arg(word),
                Some("device") => command.arg(device),
                Some("drive") => command.arg(&drive.name),
                Some("host") => command.arg(&drive.host),
                Some("serial") => command.arg(drive.serial.as_ref().ok_or_else(no_value)?),
                // `try_from` allows no other placeholder than `{label.KEY}`.
                Some(label) => {
                    let key = label["label.".len()..].to_lowercase();
                    command.arg(drive.labels.get(&key).ok_or_else(no_value)?)
                }
            };
        }

        // The program must not inherit the token with which ssdrig reaches its coordinator.
        command.env_remove("SSDRIG_TOKEN");
        Ok(command)
    }
}

/// Returns a default duration. The seconds are a const parameter, because serde calls a default's
/// function with no arguments.
fn seconds<const SECONDS: u64>() -> Duration {
    Duration::from_secs(SECONDS)
}

fn nonzero_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    let duration = parse_duration(&text).map_err(D::Error::custom)?;
    if duration.is_zero() {
        return Err(D::Error::custom("this duration cannot be zero"));
    }
    Ok(duration)
}

fn one_line<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    check_line(&text).map_err(D::Error::custom)?;
    Ok(Some(text))
}

/// Reads tables such as `[hook.NAME]`, and puts their names in lower case, because the names in a
/// plan are lower case too.
fn tables_by_name<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    let mut tables = BTreeMap::new();
    for (name, table) in BTreeMap::<String, T>::deserialize(deserializer)? {
        check_name(&name).map_err(D::Error::custom)?;
        if tables.insert(name.to_lowercase(), table).is_some() {
            return Err(D::Error::custom(format!("`{name}` is declared twice")));
        }
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use ssdrig_model::fixtures::drive;

    use super::*;

    fn read_config(text: &str) -> Result<AgentConfig, Halt> {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("agent.toml"), text).unwrap();
        AgentConfig::in_home(home.path())
    }

    #[test]
    fn a_drives_text_stays_one_argument() {
        let config = read_config(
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
            let reason = read_config(&format!("\n[hook.cut]\n{keys}")).unwrap_err().reason;
            assert!(reason.contains("line 3"), "{reason}");
            assert!(reason.contains(cause), "{reason}");
        }
    }
}
