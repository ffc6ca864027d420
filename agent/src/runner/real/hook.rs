//! Running one of the operator's hooks for a drive.

use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::{Measurement, Score};
use ssdrig_model::note::Note;

use super::{Clock, RealBench, Trouble, Turn};
use crate::config::{Effect, Hook};
use crate::engine::End;
use crate::pause::Stopwatch;
use crate::program;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// How long a hook that has ended may leave its drive in use, as a mount does that is being undone.
const USE_PATIENCE: Duration = Duration::from_secs(5);

impl RealBench {
    /// For a volume, it runs once for each member.
    pub(super) fn hook(
        &mut self,
        working: usize,
        name: &str,
        clock: &mut Clock,
        turn: Turn,
    ) -> Result<Measurement, Trouble> {
        let hook = turn.config.hook(name).expect("it was looked up before the run");
        let _undisturbed = (hook.effect == Effect::PowerCycle).then(|| turn.doctor.keep_away());
        match hook.effect {
            Effect::None => {}
            Effect::Uses => {
                self.ledger.forget();
                self.bay.forget_contents();
            }
            Effect::PowerCycle => self.ledger.cut_power(),
        }
        let mut score = None;
        for index in 0..working {
            score = self.hook_one(index, name, hook, clock, turn).map_err(|end| (end, index))?;
        }
        Ok(Measurement { score, ..Measurement::default() })
    }

    fn hook_one(
        &mut self,
        index: usize,
        name: &str,
        hook: &Hook,
        clock: &mut Clock,
        turn: Turn,
    ) -> Result<Option<Score>, End> {
        let rig_failed =
            |why| End::Stopped(Halt::new(Outcome::RigFailed, format!("hook `{name}` {why}")));
        let claim = &mut self.members[index].claim;
        let mut command = hook
            .command
            .command(&claim.enrolment().drive(&self.bay.drive.host), claim.path())
            .map_err(rig_failed)?;
        command.env("SSDRIG_RUN", turn.run.to_string());
        program::tie_to_this_thread(&mut command);
        if hook.effect != Effect::None {
            claim.lend();
        }
        let mut goes_on = |bench: &Self| {
            clock.tick(0.0, &bench.bay, turn);
            bench.halt(turn).is_none()
        };
        let output = program::run(command, hook.timeout, || goes_on(self))
            .and_then(program::Output::succeeded);

        let (ended, was_used) = (Stopwatch::start(), hook.effect == Effect::Uses);
        let patience =
            if was_used || output.is_err() { USE_PATIENCE } else { turn.config.io_timeout };
        let back = loop {
            let claim = &mut self.members[index].claim;
            let back = if hook.effect == Effect::None { Ok(()) } else { claim.take_back(was_used) };
            if back.is_ok() || ended.elapsed() >= patience || !goes_on(self) {
                break back;
            }
            std::thread::sleep(RETRY_INTERVAL);
        };
        match (self.halt(turn), output, back) {
            (Some(halt), Err(_), _) | (Some(halt), _, Err(_)) => Err(End::Stopped(halt)),
            (_, Err(why), _) => Err(rig_failed(why)),
            (_, _, Err(why)) if was_used => {
                Err(rig_failed(format!("did not give the drive back: {why}")))
            }
            // The drive came back, and the host mounted it or gave it to something else.
            (_, _, Err(why)) if self.members[index].claim.is_used_by_another() => {
                Err(rig_failed(format!("left the drive in use: {why}")))
            }
            (_, _, Err(why)) => Err(End::Failed(Note::drive_lost(&format!(
                "it did not come back after hook `{name}`: {why}"
            )))),
            (_, Ok(output), Ok(())) => {
                // While the drive was away, anything could have been put on it.
                if hook.effect == Effect::PowerCycle {
                    let claim = &self.members[index].claim;
                    claim.refuse_new_signatures().map_err(End::Stopped)?;
                }
                let score = |unit: &String| {
                    output.number().map(|(_, printed)| Score { printed, unit: unit.clone() })
                };
                hook.score.as_ref().map(score).transpose().map_err(rig_failed)
            }
        }
    }
}
