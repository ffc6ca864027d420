//! Converts the record of one *night*, which is one occasion on which a scheduled set of plans (a
//! campaign) was due to run.

use std::collections::BTreeMap;

use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::night::Night;

use super::{Malformed, WireEnum, time_from_unix_ns};
use crate::v1;

impl TryFrom<v1::Night> for Night {
    type Error = Malformed;

    fn try_from(night: v1::Night) -> Result<Self, Malformed> {
        let outcome = night.outcome.map(Outcome::from_number).transpose()?;
        // The message's `failing` is used only while the night is going on. Once the night has
        // ended, the outcome says whether anything failed.
        let has_failed = match outcome {
            Some(outcome) => outcome.is_failure(),
            None => night.failing,
        };

        let mut outcomes = BTreeMap::new();
        for (drive, number) in night.outcomes {
            outcomes.insert(drive, Outcome::from_number(number)?);
        }

        Ok(Self {
            campaign: night.campaign,
            number: night.number,
            due: time_from_unix_ns(night.due_unix_ns),
            finish_by: time_from_unix_ns(night.finish_by_unix_ns),
            runs: night.runs.into_iter().map(RunId).collect(),
            outcome,
            has_failed,
            reasons: night.reasons,
            reasons_left_out: night.reasons_left_out,
            notes: night.notes,
            drives: night.drives,
            min_drives: night.min_drives,
            passed: night.passed,
            outcomes,
            simulated: night.simulated,
            webhook_attempts: night.webhook_attempts,
            webhook_delivered: night.webhook_delivered,
        })
    }
}
