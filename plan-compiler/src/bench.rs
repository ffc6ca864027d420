//! Turns the flags of `ssdrig bench` into an ordinary plan with `--set` arguments, so that its run
//! can be stored, compared and run again like any other.

use ssdrig_model::plan::{Plan, PlanSource, StepKind};
use ssdrig_model::text::Complaint;

use crate::document::Node;
use crate::keys::Key;
use crate::problem::{Origin, Problems};

/// The name of the plan that `--do` makes, and of its step.
const NAME: &str = "bench";

/// Returns a plan with one step of this `kind`. The step takes 10 s, if it is of a kind that has a
/// duration.
pub fn single_step(kind: StepKind) -> PlanSource {
    let kind = kind.name();
    let text = format!(
        "name = \"{NAME}\"\n\n[defaults]\nduration = \"10s\"\n\n[[step]]\nname = \"{NAME}\"\n\
         do = \"{kind}\"\n"
    );
    PlanSource::new(NAME, &text)
}

/// Checks that `value` is one that the step key called `key` can have.
pub fn check_value(key: &str, value: &str) -> Result<(), Complaint> {
    let node = Node::from_argument(value, Origin::FILE_START, &mut Problems::default());
    Key::find(key, &[])?.normalize(&node)?;
    Ok(())
}

/// Returns the `--set` arguments that give `key` this `value` in each measured step of `plan` that
/// takes the key. The measured steps are the sequential and random workloads, or else the plan's
/// only step. So a fill that prepares for them keeps its own settings.
pub fn set_in_measured_steps(plan: &Plan, key: &str, value: &str) -> Vec<String> {
    let Ok(Key { applies_to, .. }) = Key::find(key, &[]) else { return Vec::new() };
    let has_one_step = plan.steps.iter().all(|step| step.name == plan.steps[0].name);

    let mut sets = Vec::new();
    for step in &plan.steps {
        let table_name = step.position.stream.as_ref().unwrap_or(&step.name);
        let set = format!("{table_name}.{key}={value}");
        let is_measured = step.kind.is_workload() || has_one_step;
        if is_measured && applies_to(step.kind) && !sets.contains(&set) {
            sets.push(set);
        }
    }
    sets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compile;
    use crate::fixtures::plan;

    #[test]
    fn a_flag_reaches_each_workload_and_stream_once_and_no_other_step() {
        let plan = plan(
            "defaults.duration = '1s'
             step = [
                 { do = 'fill' },
                 { do = 'idle' },
                 { name = 'r', do = 'random-read', matrix.queue_depth = [1, 2] },
                 { name = 'both', stream = [{ name = 's', do = 'sequential-write' }] },
             ]",
        );
        assert_eq!(set_in_measured_steps(&plan, "workers", "2"), ["r.workers=2", "s.workers=2"]);
        assert_eq!(
            set_in_measured_steps(&plan, "duration", "2s"),
            ["r.duration=2s", "s.duration=2s"]
        );
    }

    #[test]
    fn a_flag_reaches_a_single_step_of_any_kind_that_takes_it() {
        let fill = compile(&single_step(StepKind::Fill)).unwrap();
        assert_eq!(set_in_measured_steps(&fill, "queue_depth", "4"), ["bench.queue_depth=4"]);
        assert!(set_in_measured_steps(&fill, "duration", "1s").is_empty());
    }
}
