//! Reads a plan's `[target]` table, which says which of a lab's drives run the plan, and how.

use std::time::Duration;

use ssdrig_model::drive::Isolation;
use ssdrig_model::plan::{DriveCount, MAX_BAYS, OnInterrupt, Target};
use ssdrig_model::selector::Selector;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{GIB, parse_block_size, parse_duration};

use crate::document::{Node, Table, Value};
use crate::problem::Problems;

const KEYS: [&str; 8] = [
    "select",
    "count",
    "isolate",
    "together",
    "stripe",
    "retries",
    "on_interrupt",
    "barrier_timeout",
];
const ISOLATIONS: [(&str, Isolation); 3] =
    [("drive", Isolation::Drive), ("link", Isolation::Link), ("host", Isolation::Host)];

const DEFAULT_RETRIES: u32 = 2;
/// A run that resumes loses little by an interruption, and may last for months.
const DEFAULT_RESUMES: u32 = 100;
const MAX_RETRIES: u32 = 1000;
const DEFAULT_BARRIER_TIMEOUT: Duration = Duration::from_secs(3600);

/// The defaults of a target that depend on the plan's steps.
pub(crate) struct Defaults {
    pub count: DriveCount,
    pub isolate: Isolation,
}

pub(crate) fn read(mut table: Table, defaults: Defaults, problems: &mut Problems) -> Target {
    let is_striped = table.has("stripe");
    let stripe_bytes = table.read("stripe", problems, read_stripe_bytes);
    let retries = table.read("retries", problems, |node| node.integer(0..=MAX_RETRIES));
    let on_interrupt =
        table.read("on_interrupt", problems, |node| node.choice("choice", &OnInterrupt::NAMES));
    let on_interrupt = on_interrupt.unwrap_or_default();
    let default_retries =
        if on_interrupt == OnInterrupt::Resume { DEFAULT_RESUMES } else { DEFAULT_RETRIES };
    let barrier_timeout =
        table.read("barrier_timeout", problems, |node| parse_duration(node.text()?));
    let select = table.take("select").map(|node| read_selector(node, problems));
    let count = table.read("count", problems, read_count);
    let isolate = table.read("isolate", problems, |node| node.choice("isolation", &ISOLATIONS));
    let together = table.read("together", problems, |node| {
        let together = node.boolean()?;
        if is_striped && !together {
            return Err(Complaint::new("the drives of a striped volume always run together")
                .help("remove this key"));
        }
        Ok(together)
    });
    table.reject_remaining_keys(&KEYS, problems);

    Target {
        select: select.unwrap_or_default(),
        count: count.unwrap_or(defaults.count),
        isolate: isolate.unwrap_or(defaults.isolate),
        together: together.unwrap_or(is_striped),
        stripe_bytes,
        retries: retries.unwrap_or(default_retries),
        on_interrupt,
        is_verifiable: false,
        barrier_timeout: barrier_timeout.unwrap_or(DEFAULT_BARRIER_TIMEOUT),
        only_reads: false,
    }
}

fn read_stripe_bytes(node: &Node) -> Result<u64, Complaint> {
    let text = node.text()?;
    match parse_block_size(text)? {
        bytes @ 4096..=GIB if bytes.is_multiple_of(4096) => Ok(bytes),
        _ => Err(Complaint::new(format!("`{text}` cannot be a stripe size"))
            .help("use a multiple of 4KiB, up to 1GiB, such as \"128KiB\"")),
    }
}

fn read_count(node: &Node) -> Result<DriveCount, Complaint> {
    if node.text()?.eq_ignore_ascii_case("all") {
        return Ok(DriveCount::All);
    }
    let help = format!("use a whole number from 1 to {MAX_BAYS}, or \"all\"");
    node.integer(1..=MAX_BAYS).map(DriveCount::Exactly).map_err(|complaint| complaint.help(help))
}

fn read_selector(node: Node, problems: &mut Problems) -> Selector {
    let origin = node.origin;
    let is_scalar = matches!(node.value, Value::Scalar(_));
    let table = node.into_table("select = { pool = \"review\" }", problems);
    if table.fields.is_empty() && !is_scalar {
        let complaint = Complaint::new("this selector is empty, and would match no drive")
            .help("to take any drive, write select = { host = \"*\" }");
        problems.add(origin, complaint);
    }

    let mut selector = Selector::default();
    for field in table.fields {
        // An empty list is the same mistake as an empty value, and gets the same message.
        if field.node.items().is_empty() {
            problems.check(field.node.origin, selector.add(&field.key, ""));
        }
        for item in field.node.items() {
            if let Some(value) = problems.check(item.origin, item.text()) {
                problems.check(item.origin, selector.add(&field.key, value));
            }
        }
    }
    selector
}
