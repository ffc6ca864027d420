//! A campaign's night.

use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::night::Night;

use super::{Malformed, Numbered, time};
use crate::v1;

impl TryFrom<v1::Night> for Night {
    type Error = Malformed;

    fn try_from(night: v1::Night) -> Result<Self, Malformed> {
        let outcomes =
            night.outcomes.into_iter().map(|(drive, it)| Ok((drive, Outcome::from_number(it)?)));
        let outcome = night.outcome.map(Outcome::from_number).transpose()?;
        Ok(Self {
            campaign: night.campaign,
            number: night.number,
            due: time(night.due_unix_ns),
            finish_by: time(night.finish_by_unix_ns),
            runs: night.runs.into_iter().map(RunId).collect(),
            outcome,
            has_failed: outcome.map_or(night.failing, Outcome::is_failure),
            reasons: night.reasons,
            reasons_left_out: night.reasons_left_out,
            notes: night.notes.into_iter().collect(),
            drives: night.drives,
            min_drives: night.min_drives,
            passed: night.passed,
            outcomes: outcomes.collect::<Result<_, Malformed>>()?,
            simulated: night.simulated,
            webhook_attempts: night.webhook_attempts,
            webhook_delivered: night.webhook_delivered,
        })
    }
}
