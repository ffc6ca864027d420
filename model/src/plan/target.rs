//! A plan's `[target]`: which of a lab's drives run it, and how they share the rig.

use std::time::Duration;

use super::MAX_BAYS;
use super::document::{Node, Table};
use super::problem::Problems;
use crate::drive::Isolation;
use crate::selector::Selector;
use crate::text::Complaint;
use crate::units::{GIB, parse_block_size, parse_duration};

pub(super) const KEYS: [&str; 7] =
    ["select", "count", "isolate", "together", "stripe", "retries", "barrier_timeout"];

const USUAL_RETRIES: u32 = 2;
const USUAL_BARRIER_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// Empty where the plan leaves the choice to the user.
    pub select: Selector,
    pub count: Count,
    pub isolate: Isolation,
    /// The drives are leased at once, and start each step at a barrier.
    pub together: bool,
    /// The drives form one RAID-0 volume with stripes of this size. They then run together.
    pub stripe_bytes: Option<u64>,
    /// How many more attempts a part gets in a lab, if its agent dies.
    pub retries: u32,
    /// How long a host waits for the others of its group, at each step.
    pub barrier_timeout: Duration,
}

/// How many of the selected drives run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Exactly(u32),
    All,
}

impl Target {
    /// `usual_count` is what the plan's matrices want, for a plan that has no `count`.
    pub(super) fn read(mut table: Table, usual_count: Count, problems: &mut Problems) -> Self {
        let isolations =
            [("drive", Isolation::Drive), ("link", Isolation::Link), ("host", Isolation::Host)];
        let is_striped = table.get("stripe").is_some();
        let stripe_bytes = table.read("stripe", problems, stripe);
        let together = |node: &Node| match node.boolean()? {
            false if is_striped => {
                Err(Complaint::new("the drives of a stripe always run together")
                    .help("remove this key"))
            }
            together => Ok(together),
        };
        let target = Self {
            stripe_bytes,
            retries: table
                .read("retries", problems, |node| node.integer(0..=10))
                .unwrap_or(USUAL_RETRIES),
            barrier_timeout: table
                .read("barrier_timeout", problems, |node| parse_duration(node.text()?))
                .unwrap_or(USUAL_BARRIER_TIMEOUT),
            select: table.take("select").map(|node| selector(node, problems)).unwrap_or_default(),
            count: (table.read("count", problems, count)).unwrap_or(usual_count),
            isolate: (table
                .read("isolate", problems, |node| node.choice("isolation", &isolations)))
            .unwrap_or(Isolation::Link),
            together: table.read("together", problems, together).unwrap_or(is_striped),
        };
        table.reject_rest(&KEYS, problems);
        target
    }
}

fn stripe(node: &Node) -> Result<u64, Complaint> {
    match parse_block_size(node.text()?)? {
        bytes @ 4096..=GIB if bytes.is_multiple_of(4096) => Ok(bytes),
        _ => Err(Complaint::new(format!("`{}` cannot be a stripe", node.text()?))
            .help("use a multiple of 4KiB, up to 1GiB, such as \"128KiB\"")),
    }
}

fn count(node: &Node) -> Result<Count, Complaint> {
    if node.text()?.eq_ignore_ascii_case("all") {
        return Ok(Count::All);
    }
    let help = format!("use a whole number from 1 to {MAX_BAYS}, or \"all\"");
    node.integer(1..=MAX_BAYS).map(Count::Exactly).map_err(|complaint| complaint.help(help))
}

fn selector(node: Node, problems: &mut Problems) -> Selector {
    let (origin, was_table) = (node.origin, node.text().is_err());
    let table = node.into_table("select = { pool = \"review\" }", problems);
    if was_table && table.0.is_empty() {
        let complaint = Complaint::new("this selector is empty, and would match no drive");
        problems.add(origin, complaint.help("to take any drive, write select = { host = \"*\" }"));
    }
    let mut selector = Selector::default();
    for field in table.0 {
        if field.node.items().is_empty() {
            problems.check(field.node.origin, selector.add(&field.key, ""));
        }
        for item in field.node.items() {
            problems.check(item.origin, item.text().and_then(|it| selector.add(&field.key, it)));
        }
    }
    selector
}
