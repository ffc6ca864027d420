//! Reads `agent.toml`, in which a test machine's operator sets timeouts and CPUs, and declares the
//! external programs (hooks and power meters) that plans may use by name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::text::{Complaint, TomlFile, check_line, check_name, decode};
use ssdrig_model::units::parse_duration;

use crate::hardware::cpu_list::CpuList;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// How each placeholder in a command begins. `{label.` is followed by a label's key, and a brace.
const PLACEHOLDER_PREFIXES: [&str; 5] = ["{device}", "{drive}", "{host}", "{serial}", "{label."];

/// The settings in `agent.toml`, which is in the home (ssdrig's state folder).
#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct AgentConfig {
    /// How long a read or a write may go unanswered before the drive counts as hung.
    #[serde(deserialize_with = "nonzero_duration")]
    pub(crate) io_timeout: Duration,
    /// How often a drive's health is read during a run.
    #[serde(deserialize_with = "nonzero_duration")]
    pub(crate) health_interval: Duration,
    /// The CPUs for the workers of any drive that has none of its own.
    #[serde(deserialize_with = "cpu_list")]
    cpus: Option<CpuList>,
    /// The `[drive.NAME]` tables, by name.
    drive: BTreeMap<String, DriveSettings>,
    /// The `[hook.NAME]` tables, by name.
    hook: BTreeMap<String, Hook>,
    /// The `[meter.NAME]` tables, by name.
    meter: BTreeMap<String, Meter>,
    /// The path of the file, which error messages give.
    #[serde(skip)]
    path: PathBuf,
}

/// The settings of one enrolled drive.
#[derive(Debug, Clone, Deserialize)]
struct DriveSettings {
    /// The CPUs for the drive's workers.
    #[serde(deserialize_with = "cpu_list")]
    cpus: Option<CpuList>,
}

/// An external program that a plan can run as a step.
#[derive(Debug, Clone, Deserialize)]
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
#[serde(try_from = "WrittenCommand")]
pub(crate) struct CommandTemplate(Vec<String>);

/// A command as the operator wrote it.
#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenCommand {
    Words(Vec<String>),
    /// This may be a line for a shell, which must not be taken for the name of a program.
    Other(IgnoredAny),
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            // Linux resets a drive that has not answered for 30 s, and the reset may take another
            // 30 s. The default leaves room for both.
            io_timeout: Duration::from_secs(120),
            health_interval: Duration::from_secs(60),
            cpus: None,
            drive: BTreeMap::new(),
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
        let file = TomlFile::parse(&text, &[]);
        let config: Option<Self> = file.read();
        if let Some(config) = &config {
            check_table_names(&file, "drive", config.drive.keys());
            check_table_names(&file, "hook", config.hook.keys());
            check_table_names(&file, "meter", config.meter.keys());
        }
        let config = file.finish(config).map_err(|mistakes| bad_file(&mistakes))?;
        Ok(Self { path, ..config })
    }

    /// Returns the names in the `[drive.NAME]` tables.
    pub fn drive_names(&self) -> impl Iterator<Item = &str> {
        self.drive.keys().map(String::as_str)
    }

    /// Returns the CPUs that the operator has chosen for the workers of a drive, if any.
    pub(crate) fn cpus_for(&self, drive_name: &str) -> Option<&CpuList> {
        let own = self.drive.iter().find(|(name, _)| name.eq_ignore_ascii_case(drive_name));
        own.map_or(self.cpus.as_ref(), |(_, settings)| settings.cpus.as_ref())
    }

    /// Returns the hook called `name`, or an error that suggests a similar name.
    pub(crate) fn hook(&self, name: &str) -> Result<&Hook, String> {
        self.find_table("hook", &self.hook, name)
    }

    /// Returns the meter called `name`, or an error that suggests a similar name.
    pub(crate) fn meter(&self, name: &str) -> Result<&Meter, String> {
        self.find_table("meter", &self.meter, name)
    }

    /// Names a hook or a meter that takes the drive's label `key` as an argument, if any does.
    pub(crate) fn find_user_of_label(&self, key: &str) -> Option<String> {
        let hooks = self.hook.iter().map(|(name, hook)| ("hook", name, &hook.command));
        let meters = self.meter.iter().map(|(name, meter)| ("meter", name, &meter.command));
        let placeholder = format!("{{label.{key}}}");
        for (kind, name, CommandTemplate(words)) in hooks.chain(meters) {
            if words.iter().any(|word| word.eq_ignore_ascii_case(&placeholder)) {
                return Some(format!("the {kind} `{name}`"));
            }
        }
        None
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

/// Checks the names of the tables of one `kind`, such as `[hook.NAME]`.
fn check_table_names<'a>(file: &TomlFile, kind: &str, names: impl Iterator<Item = &'a String>) {
    for name in names {
        if let Err(complaint) = check_name(name) {
            file.complain(&format!("{kind}.{name}"), complaint);
        }
    }
}

impl TryFrom<WrittenCommand> for CommandTemplate {
    type Error = String;

    fn try_from(written: WrittenCommand) -> Result<Self, String> {
        let words = match written {
            WrittenCommand::Words(words) => words,
            WrittenCommand::Other(_) => Vec::new(),
        };
        if words.first().is_none_or(|program| program.is_empty() || program.starts_with('{')) {
            return Err("a command is a list of a program and its arguments; write it like \
                        [\"sleep\", \"5\"]"
                .to_owned());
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

fn cpu_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<CpuList>, D::Error> {
    // A single value is read as a list of one, so both `"0-3"` and `[0, 1]` arrive as items.
    let items = Vec::<String>::deserialize(deserializer)?;
    CpuList::parse(&items.join(",")).map(Some).map_err(D::Error::custom)
}

fn one_line<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    check_line(&text).map_err(D::Error::custom)?;
    Ok(Some(text))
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
            ("comand = ['pdu']", "did you mean `command`?"),
            ("command = 'pdu off'", "a list of a program"),
        ] {
            let reason = read_config(&format!("\n[hook.cut]\n{keys}")).unwrap_err().reason;
            assert!(reason.contains("line 3"), "{reason}");
            assert!(reason.contains(cause), "{reason}");
        }
    }

    #[test]
    fn case_and_quotes_do_not_matter_and_an_argument_keeps_its_spaces() {
        let config =
            read_config("[HOOK.Cut]\nCommand = ['cut', ' ', 3]\neffect = 'Power-Cycle'").unwrap();
        let hook = config.hook("cut").unwrap();
        assert_eq!(hook.effect, HookEffect::PowerCycle);
        assert_eq!(hook.command.0, ["cut", " ", "3"]);
    }

    #[test]
    fn every_mistake_is_reported() {
        let text = "io_timeout = 5\n[hook.a]\neffect = 'use'\n[meter.'b c']\ncommand = ['x']";
        let reason = read_config(text).unwrap_err().reason;
        for line in 1..=4 {
            assert!(reason.contains(&format!("line {line}: ")), "{reason}");
        }
    }
}
