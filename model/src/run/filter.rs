//! The filter by which `ssdrig runs` and the dashboard find runs.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use wildmatch::WildMatch;

use super::RunSummary;
use crate::drive::Drive;
use crate::event::Outcome;
use crate::selector::{Matcher, Selector};
use crate::text::Complaint;

/// The word that stands for the newest run wherever a run is named.
pub const LATEST: &str = "latest";

/// Conditions that a run must all meet. The default filter matches every run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunFilter {
    /// Pairs of a tag's key and a wildcard pattern for its value. As in a selector, a run must
    /// match one of the patterns of each key.
    pub tags: Vec<(String, String)>,
    /// A wildcard pattern for the plan's name, in either case.
    pub plan: Option<String>,
    /// Unless this is empty, one of the run's drives must match it, as that drive was described at
    /// the time of the run.
    pub on: Selector,
    /// One of [`Self::VERDICTS`]. A run has no verdict until it ends.
    pub verdict: Option<&'static str>,
    /// The run must have been submitted no longer ago than this.
    pub max_age: Option<Duration>,
}

impl RunFilter {
    /// Every word that [`Outcome::verdict`] can return.
    pub const VERDICTS: [&str; 3] = ["pass", "fail", "inconclusive"];

    pub fn parse_verdict(text: &str) -> Result<&'static str, Complaint> {
        match Self::VERDICTS.into_iter().find(|verdict| verdict.eq_ignore_ascii_case(text)) {
            Some(verdict) => Ok(verdict),
            None => Err(Complaint::new(format!("`{text}` is not a verdict"))
                .help("use pass, fail or inconclusive")),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Compiles the patterns, so that they can be matched against many runs. Ages are measured
    /// from `now`.
    pub fn matcher(&self, now: SystemTime) -> RunMatcher<'_> {
        let mut tags: BTreeMap<&str, Vec<WildMatch>> = BTreeMap::new();
        for (key, pattern) in &self.tags {
            tags.entry(key).or_default().push(WildMatch::new(pattern));
        }
        RunMatcher {
            tags,
            plan: self.plan.as_deref().map(WildMatch::new_case_insensitive),
            on: if self.on.is_empty() { None } else { Some(self.on.matcher()) },
            verdict: self.verdict,
            earliest: self.max_age.and_then(|age| now.checked_sub(age)),
        }
    }
}

/// A [`RunFilter`] whose patterns have been compiled.
#[derive(Debug)]
pub struct RunMatcher<'a> {
    tags: BTreeMap<&'a str, Vec<WildMatch>>,
    plan: Option<WildMatch>,
    on: Option<Matcher<'a>>,
    verdict: Option<&'static str>,
    earliest: Option<SystemTime>,
}

impl RunMatcher<'_> {
    /// Returns whether `run` meets every condition. A summary does not describe the run's drives,
    /// so `read_drives` is called for them, but only if they decide the answer.
    pub fn matches<E>(
        &self,
        run: &RunSummary,
        read_drives: impl FnOnce() -> Result<Vec<Drive>, E>,
    ) -> Result<bool, E> {
        if !self.matches_summary(run) {
            return Ok(false);
        }
        let Some(on) = &self.on else { return Ok(true) };
        let lists_every_drive = run.drives.len() < RunSummary::MAX_DRIVES;
        if lists_every_drive && !run.drives.iter().any(|address| on.may_match_address(address)) {
            return Ok(false);
        }
        let drives = read_drives()?;
        let mut drives_by_host = drives.chunk_by(|a, b| a.host == b.host);
        Ok(drives_by_host.any(|drives| !on.matching_indices(&drives[0].host, drives).is_empty()))
    }

    fn matches_summary(&self, run: &RunSummary) -> bool {
        for (key, patterns) in &self.tags {
            let Some(value) = run.annotations.tags.get(*key) else { return false };
            if !patterns.iter().any(|pattern| pattern.matches(value)) {
                return false;
            }
        }
        self.plan.as_ref().is_none_or(|pattern| pattern.matches(&run.plan))
            && (self.verdict.is_none() || self.verdict == run.outcome.map(Outcome::verdict))
            && self.earliest.is_none_or(|earliest| run.submitted >= earliest)
    }
}
