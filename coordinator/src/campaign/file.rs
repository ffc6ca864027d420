//! A campaign's file.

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

const EXAMPLES: [&str; 8] = [
    "finish_by = \"07:00\", above the first [[plan]]",
    "min_drives = 6, above the first [[plan]]",
    "missed = \"skip\", above the first [[plan]]",
    "overlap = \"queue\", above the first [[plan]]",
    "wear_budget = 100, in drive writes, above the first [[plan]]",
    "select = { pool = \"soak\" }, above the first [[plan]]",
    "set = [\"torture.duration=30min\"], below its [[plan]]",
    "[[plan]]",
];

#[derive(Debug)]
pub struct CampaignFile {
    pub name: String,
    pub plans: Vec<PlanEntry>,
    pub(crate) calendar: Calendar,
    pub(crate) select: Selector,
    pub(crate) rules: Rules,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanEntry {
    /// A built-in plan's name, or a path from the campaign's folder.
    pub name: String,
    #[serde(default)]
    set: Vec<String>,
    #[serde(default)]
    pub shorten: Option<u32>,
    #[serde(default)]
    gate: Vec<toml::Value>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub missed: Missed,
    pub overlap: Overlap,
    pub min_drives: Option<u32>,
    /// In drive writes.
    pub wear_budget: Option<f64>,
    pub priority: i32,
    pub simulated: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Missed {
    #[default]
    Run,
    Skip,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Overlap {
    #[default]
    Skip,
    Queue,
    Replace,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    name: String,
    #[expect(dead_code, reason = "it is for the file's readers")]
    description: Option<String>,
    schedule: String,
    time_zone: String,
    select: BTreeMap<String, toml::Value>,
    plan: Vec<PlanEntry>,
    finish_by: Option<String>,
    #[serde(default)]
    missed: Missed,
    #[serde(default)]
    overlap: Overlap,
    min_drives: Option<u32>,
    wear_budget: Option<f64>,
    #[serde(default)]
    priority: i32,
    #[serde(default)]
    simulated: bool,
}

impl CampaignFile {
    /// Reads one that is to be applied `now`.
    pub fn parse(text: &str, now: SystemTime) -> Result<Self, String> {
        let file = Self::read(text)?;
        let is_to_come = file.calendar.after(now).next().is_some();
        is_to_come
            .then_some(())
            .ok_or(format!("the schedule `{}` never comes", file.calendar.pattern()))
            .map(|()| file)
    }

    pub(crate) fn read(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PLAN_BYTES {
            return Err(format!("a campaign is at most {} KiB", MAX_PLAN_BYTES >> 10));
        }
        let Keys {
            name,
            schedule,
            time_zone,
            select: patterns,
            plan,
            finish_by,
            missed,
            overlap,
            min_drives,
            wear_budget,
            priority,
            simulated,
            description: _,
        } = from_toml(text, &EXAMPLES)?;
        check_name(&name).map_err(|it| it.to_string())?;
        let mut select = Selector::default();
        for (key, value) in &patterns {
            for pattern in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                select
                    .add(key, &pattern.as_str().map_or_else(|| pattern.to_string(), str::to_owned))
                    .map_err(|it| it.to_string())?;
            }
        }
        let has_empty_list = patterns.values().any(|it| it.as_array().is_some_and(Vec::is_empty));
        if select.is_empty() || has_empty_list {
            return Err("`select` is empty; to take every drive, write { host = \"*\" }".to_owned());
        } else if !(1..=MAX_PLANS).contains(&plan.len()) {
            return Err(format!("a campaign has 1 to {MAX_PLANS} of [[plan]]"));
        } else if min_drives == Some(0) {
            return Err("`min_drives` is at least 1".to_owned());
        } else if wear_budget.is_some_and(|it| it.is_nan() || it <= 0.0) {
            return Err("`wear_budget` is a number of drive writes, above 0".to_owned());
        } else if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
            return Err(format!("a priority is from -{MAX_PRIORITY} to {MAX_PRIORITY}"));
        }
        let calendar = Calendar::new(&schedule, &time_zone, finish_by.as_deref())?;
        let rules = Rules { missed, overlap, min_drives, wear_budget, priority, simulated };
        Ok(Self { name, plans: plan, calendar, select, rules })
    }

    pub fn min_drives(&self) -> Option<u32> {
        self.rules.min_drives
    }

    /// At least one drive, or why there is none. They are all real, or all simulated.
    pub(crate) fn drives(&self, fleet: &Fleet) -> Result<Vec<Drive>, String> {
        let drives: Vec<_> = fleet
            .matching(&self.select)?
            .into_iter()
            .filter(|it| it.is_simulated() == self.rules.simulated)
            .cloned()
            .collect();
        match (drives.is_empty(), self.rules.simulated) {
            (false, _) => Ok(drives),
            (true, false) => Err(format!(
                "{} matches only simulated drives, which count only in a campaign with simulated = true",
                self.select
            )),
            (true, true) => Err(format!(
                "{} matches only real drives, and the campaign has simulated = true",
                self.select
            )),
        }
    }
}

impl PlanEntry {
    /// Its changes and its gates, each as a `--set`.
    pub fn sets(&self) -> Vec<String> {
        let gates = (!self.gate.is_empty())
            .then(|| format!("plan.gate={}", toml::Value::Array(self.gate.clone())));
        self.set.iter().cloned().chain(gates).collect()
    }
}
