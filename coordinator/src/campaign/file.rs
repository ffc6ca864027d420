//! Reading and checking a campaign's TOML file. A campaign is a set of plans that a lab runs on a
//! schedule. Each scheduled execution is called a night, whatever the hour.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::MAX_PLAN_BYTES;
use ssdrig_model::selector::Selector;
use ssdrig_model::text::{check_name, from_toml};

use super::calendar::Calendar;
use crate::fleet::{Fleet, MAX_PRIORITY};

const MAX_PLANS: usize = 32;

/// How to write each key. The message about a mistake in a key quotes that key's example.
const KEY_EXAMPLES: [&str; 8] = [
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
#[serde(deny_unknown_fields)]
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
#[serde(deny_unknown_fields)]
struct CampaignToml {
    name: String,
    #[expect(dead_code, reason = "the description is only for people who read the file")]
    description: Option<String>,
    schedule: String,
    time_zone: String,
    select: BTreeMap<String, toml::Value>,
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
        let file = Self::parse_stored(text)?;
        if file.calendar.times_after(now).next().is_none() {
            return Err(format!("the schedule `{}` never comes due", file.calendar.pattern()));
        }
        Ok(file)
    }

    /// Parses a campaign without checking that it will come due again. A stored campaign must stay
    /// readable after its last scheduled time.
    pub(crate) fn parse_stored(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PLAN_BYTES {
            return Err(format!("a campaign's file can be at most {} KiB", MAX_PLAN_BYTES >> 10));
        }
        let toml: CampaignToml = from_toml(text, &KEY_EXAMPLES)?;

        check_name(&toml.name).map_err(|complaint| complaint.to_string())?;
        let select = parse_selector(&toml.select)?;
        if !(1..=MAX_PLANS).contains(&toml.plan.len()) {
            return Err(format!(
                "a campaign must have 1 to {MAX_PLANS} [[plan]] tables, but this one has {}",
                toml.plan.len()
            ));
        }
        let rules = NightRules {
            missed: toml.missed,
            overlap: toml.overlap,
            min_drives: toml.min_drives,
            wear_budget: toml.wear_budget,
            priority: toml.priority,
            simulated: toml.simulated,
        };
        rules.check()?;
        let calendar = Calendar::new(&toml.schedule, &toml.time_zone, toml.finish_by.as_deref())?;

        Ok(Self { name: toml.name, plans: toml.plan, calendar, select, rules })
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
fn parse_selector(table: &BTreeMap<String, toml::Value>) -> Result<Selector, String> {
    let mut selector = Selector::default();
    let mut has_empty_list = false;
    for (key, value) in table {
        let patterns = match value {
            toml::Value::Array(patterns) => patterns.as_slice(),
            pattern => std::slice::from_ref(pattern),
        };
        has_empty_list |= patterns.is_empty();

        for pattern in patterns {
            let text = match pattern {
                toml::Value::String(text) => text.clone(),
                unquoted => unquoted.to_string(),
            };
            selector.add(key, &text).map_err(|complaint| complaint.to_string())?;
        }
    }

    if selector.is_empty() || has_empty_list {
        return Err("`select` is empty; to take every drive, write { host = \"*\" }".to_owned());
    }
    Ok(selector)
}

impl NightRules {
    fn check(&self) -> Result<(), String> {
        if self.min_drives == Some(0) {
            return Err("`min_drives` must be at least 1".to_owned());
        }
        if self.wear_budget.is_some_and(|budget| budget.is_nan() || budget <= 0.0) {
            return Err("`wear_budget` must be a number of drive writes above 0".to_owned());
        }
        if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&self.priority) {
            return Err(format!("`priority` must be from -{MAX_PRIORITY} to {MAX_PRIORITY}"));
        }
        Ok(())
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
