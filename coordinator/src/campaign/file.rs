//! Reading and checking a campaign's TOML file. A campaign is a set of plans that a lab runs on a
//! schedule. Each scheduled execution is called a night, whatever the hour.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::MAX_PLAN_BYTES;
use ssdrig_model::selector::Selector;
use ssdrig_model::text::{TomlFile, check_name};

use super::calendar::Calendar;
use crate::fleet::{Fleet, MAX_PRIORITY};

const MAX_PLANS: usize = 32;

/// How to write each key. The message about a mistake in a key quotes that key's example.
const KEY_EXAMPLES: [&str; 10] = [
    "schedule = \"0 2 * * *\", above the first [[plan]]",
    "time_zone = \"Europe/Berlin\", above the first [[plan]]",
    "finish_by = \"07:00\", above the first [[plan]]",
    "min_drives = 6, above the first [[plan]]",
    "missed = \"skip\", above the first [[plan]]",
    "overlap = \"queue\", above the first [[plan]]",
    "wear_budget = 100, in drive writes, above the first [[plan]]",
    "select = { pool = \"soak\" }, above the first [[plan]]",
    "set = [\"torture.duration=30min\"], below its [[plan]]",
    "[[plan]]",
];

/// A campaign's file, parsed and checked.
#[derive(Debug)]
pub struct CampaignFile {
    pub name: String,
    pub plans: Vec<PlanEntry>,
    pub(crate) calendar: Calendar,
    pub(crate) select: Selector,
    pub(crate) rules: NightRules,
}

/// One `[[plan]]` table of a campaign's file.
#[derive(Debug, Clone, Deserialize)]
pub struct PlanEntry {
    /// The name of a built-in plan, or a path relative to the campaign's file.
    pub name: String,
    /// Changes to the plan, as `--set` takes them.
    #[serde(default)]
    set: Vec<String>,
    /// The factor by which to shorten the plan, as `--shorten` takes it.
    #[serde(default)]
    pub shorten: Option<u32>,
    /// Gates (pass-or-fail limits on figures) that replace the plan's own.
    #[serde(default)]
    gate: Vec<toml::Value>,
}

/// The settings that decide how a campaign's nights run, and when they pass.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NightRules {
    pub missed: MissedPolicy,
    pub overlap: OverlapPolicy,
    /// How many drives must pass. The default is the most drives that the campaign has selected
    /// since it was applied.
    pub min_drives: Option<u32>,
    /// The limit on what the campaign may write to each drive over all of its nights, in multiples
    /// of the drive's capacity.
    pub wear_budget: Option<f64>,
    pub priority: i32,
    /// Whether the campaign runs on simulated drives. It never mixes them with real ones.
    pub simulated: bool,
}

/// What to do about a night that was due while the coordinator was down.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MissedPolicy {
    /// The night starts late, unless its deadline has passed.
    #[default]
    Run,
    /// The night does not run.
    Skip,
}

/// What to do if a night is due while an earlier night is still running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OverlapPolicy {
    /// The new night does not run.
    #[default]
    Skip,
    /// The new night's runs wait in the queue.
    Queue,
    /// The earlier night's runs are cancelled.
    Replace,
}

/// A campaign's file as it is written, before its values are checked.
#[derive(Deserialize)]
struct CampaignToml {
    name: String,
    #[expect(dead_code, reason = "the description is only for people who read the file")]
    description: Option<String>,
    schedule: String,
    time_zone: String,
    select: BTreeMap<String, Vec<String>>,
    plan: Vec<PlanEntry>,
    finish_by: Option<String>,
    #[serde(default)]
    missed: MissedPolicy,
    #[serde(default)]
    overlap: OverlapPolicy,
    min_drives: Option<u32>,
    wear_budget: Option<f64>,
    #[serde(default)]
    priority: i32,
    #[serde(default)]
    simulated: bool,
}

impl CampaignFile {
    /// Parses a campaign that is to be applied (added to the lab, or replaced) `now`, and checks
    /// that it will come due.
    pub fn parse(text: &str, now: SystemTime) -> Result<Self, String> {
        Self::read(text, Some(now))
    }

    /// Parses a campaign without checking that it will come due again. A stored campaign must stay
    /// readable after its last scheduled time.
    pub(crate) fn parse_stored(text: &str) -> Result<Self, String> {
        Self::read(text, None)
    }

    fn read(text: &str, now: Option<SystemTime>) -> Result<Self, String> {
        if text.len() > MAX_PLAN_BYTES {
            return Err(format!("a campaign's file can be at most {} KiB", MAX_PLAN_BYTES >> 10));
        }
        let file = TomlFile::parse(text, &KEY_EXAMPLES);
        let campaign = file.read().and_then(|toml| Self::check(toml, &file, now));
        file.finish(campaign).map_err(|mistakes| mistakes.to_string())
    }

    /// Checks the values that were read from `file`, and adds their mistakes to it.
    fn check(toml: CampaignToml, file: &TomlFile, now: Option<SystemTime>) -> Option<Self> {
        if let Err(complaint) = check_name(&toml.name) {
            file.complain("name", complaint);
        }
        let select = parse_selector(&toml.select, file);
        let plans = toml.plan.len();
        if plans > MAX_PLANS || (plans == 0 && file.is_sound("plan")) {
            let cause = format!(
                "a campaign must have 1 to {MAX_PLANS} [[plan]] tables, but this one has {plans}"
            );
            file.complain("plan", cause);
        }
        let rules = NightRules {
            missed: toml.missed,
            overlap: toml.overlap,
            min_drives: toml.min_drives,
            wear_budget: toml.wear_budget,
            priority: toml.priority,
            simulated: toml.simulated,
        };
        rules.check(file);
        let keys = (toml.schedule.as_str(), toml.time_zone.as_str(), toml.finish_by.as_deref());
        let calendar = Calendar::from_keys(file, "", keys, now)?;

        Some(Self { name: toml.name, plans: toml.plan, calendar, select, rules })
    }

    /// Returns how many drives must pass each night, if the file sets `min_drives`.
    pub fn min_drives(&self) -> Option<u32> {
        self.rules.min_drives
    }

    /// Returns the lab's drives that the campaign runs on, which are all real or all simulated. It
    /// is an error if there are none.
    pub(crate) fn select_drives(&self, fleet: &Fleet) -> Result<Vec<Drive>, String> {
        let selector = &self.select;
        let mut drives = fleet.matching_drives(selector)?;
        drives.retain(|drive| drive.is_simulated() == self.rules.simulated);

        if !drives.is_empty() {
            Ok(drives.into_iter().cloned().collect())
        } else if self.rules.simulated {
            Err(format!(
                "{selector} matches only real drives, but the campaign has simulated = true"
            ))
        } else {
            Err(format!(
                "{selector} matches only simulated drives; to use them, add simulated = true to \
                 the campaign"
            ))
        }
    }
}

/// Parses the `select` table, in which each key has one pattern or a list of patterns.
fn parse_selector(table: &BTreeMap<String, Vec<String>>, file: &TomlFile) -> Selector {
    let mut selector = Selector::default();
    for (key, patterns) in table {
        for pattern in patterns {
            if let Err(complaint) = selector.add(key, pattern) {
                file.complain(&format!("select.{key}"), complaint);
            }
        }
    }
    if file.is_sound("select") && (table.is_empty() || table.values().any(Vec::is_empty)) {
        file.complain("select", "`select` is empty; to take every drive, write { host = \"*\" }");
    }
    selector
}

impl NightRules {
    fn check(&self, file: &TomlFile) {
        if self.min_drives == Some(0) {
            file.complain("min_drives", "`min_drives` must be at least 1");
        }
        if self.wear_budget.is_some_and(|budget| budget.is_nan() || budget <= 0.0) {
            file.complain("wear_budget", "`wear_budget` must be a number of drive writes above 0");
        }
        if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&self.priority) {
            let cause = format!("`priority` must be from -{MAX_PRIORITY} to {MAX_PRIORITY}");
            file.complain("priority", cause);
        }
    }
}

impl PlanEntry {
    /// Returns the entry's changes and its gates, each as the argument of a `--set`.
    pub fn set_arguments(&self) -> Vec<String> {
        let mut arguments = self.set.clone();
        if !self.gate.is_empty() {
            arguments.push(format!("plan.gate={}", toml::Value::Array(self.gate.clone())));
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_quotes_do_not_matter() {
        let text = "Name = 'n'\nschedule = '0 2 * * *'\ntime_zone = 'UTC'\nselect = { Bay = 3 }\n\
                    missed = 'SKIP'\nmin_drives = '3'\n\
                    [[PLAN]]\nname = 'torture'\nset = 'a.b=c'\ngate = { step = 'a', min = 5 }";
        let file = CampaignFile::parse_stored(text).unwrap();
        assert_eq!(file.rules.missed, MissedPolicy::Skip);
        assert_eq!(file.min_drives(), Some(3));
        assert_eq!(Vec::from_iter(file.select.terms()), [("bay", "3")]);
        let gates = r#"plan.gate=[{ step = "a", min = "5" }]"#;
        assert_eq!(file.plans[0].set_arguments(), ["a.b=c", gates]);
    }

    #[test]
    fn every_mistake_is_reported_with_its_line() {
        let text = "name = 'a b'\nschedule = 'daily'\ntime_zone = 'Mars'\nselect = {}\n\
                    overlap = 'que'\nmin_drives = 0\n[[plan]]\nnam = 'torture'";
        let error = CampaignFile::parse_stored(text).unwrap_err();
        assert!(error.starts_with("the file has 7 mistakes"), "{error}");
        for line in [1, 2, 3, 4, 5, 6, 8] {
            assert!(error.contains(&format!("line {line}: ")), "{error}");
        }
    }
}
