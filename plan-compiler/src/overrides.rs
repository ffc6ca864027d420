//! Parses the `--set NAME.KEY=VALUE` arguments, which change a plan without editing its file.

use ssdrig_model::text::Complaint;

use crate::document::{Field, Node};
use crate::problem::{Origin, Problems};

/// One `--set` argument.
#[derive(Debug)]
pub(crate) struct Override {
    /// The table to change: the name of a step or a workload, or `defaults`, `target` or `plan`.
    pub table_name: String,
    pub field: Field,
}

pub(crate) fn read(arguments: &[String], problems: &mut Problems) -> Vec<Override> {
    let mut overrides = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let origin = Origin::SetArgument(index);
        // A step's name may have dots in it, so the key starts after the last one.
        if let Some((path, value)) = argument.split_once('=')
            && let Some((table_name, key)) = path.rsplit_once('.')
        {
            let node = Node::from_argument(value.trim(), origin, problems);
            let field = Field { key: key.trim().to_lowercase(), origin, node };
            overrides.push(Override { table_name: table_name.trim().to_owned(), field });
        } else {
            let complaint = Complaint::new("this is not STEP.KEY=VALUE")
                .help("write it like torture.duration=10s");
            problems.add(origin, complaint);
        }
    }
    overrides
}
