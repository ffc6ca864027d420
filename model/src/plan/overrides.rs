//! `--set NAME.KEY=VALUE`: changing one key of a step, a workload, `defaults` or `target`.

use super::document::{Field, Node};
use super::problem::{Origin, Problems};
use crate::text::Complaint;

#[derive(Debug)]
pub(super) struct Override {
    /// The step or the table to change.
    pub name: String,
    pub field: Field,
}

pub(super) fn read(sets: &[String], problems: &mut Problems) -> Vec<Override> {
    let read_one = |(index, set): (usize, &String)| {
        let origin = Origin::Set(index);
        let parts =
            set.split_once('=').and_then(|(path, value)| Some((path.rsplit_once('.')?, value)));
        let malformed = || {
            Complaint::new("this is not STEP.KEY=VALUE").help("write it like torture.duration=10s")
        };
        let ((name, key), value) = problems.check(origin, parts.ok_or_else(malformed))?;
        let node = Node::argument(value.trim(), origin, problems);
        let field = Field { key: key.trim().to_lowercase(), origin, node };
        Some(Override { name: name.trim().to_owned(), field })
    };
    sets.iter().enumerate().filter_map(read_one).collect()
}
