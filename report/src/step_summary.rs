//! Reads a step's settings back from its summary, and words them for a chart.
//!
//! An outline keeps most of a step's settings only as its summary, such as "random-read over 2GB,
//! 4KiB at depth 32, for 2s". The wording of a summary never changes, so it can be relied on.

use ssdrig_model::plan::{Coordinate, Point, StepOutline};
use ssdrig_model::units;

/// What lies between the block size and the queue depth.
const AT_DEPTH: &str = " at depth ";

/// Returns the phrases of the summary, without the step's kind. An imported job has none.
fn phrases(step: &StepOutline) -> impl Iterator<Item = &str> {
    let is_imported = step.summary.contains('=');
    let rest = if is_imported { None } else { step.summary.strip_prefix(&step.kind_name) };
    rest.unwrap_or_default().split(", ").map(str::trim).filter(|phrase| !phrase.is_empty())
}

/// Returns the step's queue depth, and its block size if it has only one.
pub(crate) fn block_size_and_depth(step: &StepOutline) -> Point {
    let mut point = Point::default();
    if let Some((blocks, depth)) = phrases(step).find_map(|phrase| phrase.rsplit_once(AT_DEPTH)) {
        let block_bytes = units::parse_size(blocks).ok().and_then(|bytes| bytes.try_into().ok());
        point.0.extend(block_bytes.map(Coordinate::block_size));
        point.0.extend(depth.parse().map(|depth| Coordinate::count("queue_depth", depth)));
    }
    point
}

/// Whether the plan holds the step to a rate.
pub(crate) fn has_fixed_rate(step: &StepOutline) -> bool {
    phrases(step).any(|phrase| phrase.starts_with("at "))
}

/// Returns the step's settings as a chart words them, except for its [`block_size_and_depth`].
pub(crate) fn other_settings(step: &StepOutline) -> Vec<String> {
    let mut settings = Vec::new();
    let mut has_passed_depth = false;
    for phrase in phrases(step) {
        match phrase.rsplit_once(AT_DEPTH) {
            Some((blocks, _)) if !has_passed_depth => {
                has_passed_depth = true;
                if units::parse_size(blocks).is_err() {
                    settings.push(blocks_in_words(blocks));
                }
            }
            _ => settings.push(setting_in_words(phrase)),
        }
    }
    settings
}

/// Words a mix or a range of block sizes, or else the trace that decides the sizes.
fn blocks_in_words(blocks: &str) -> String {
    let is_size = |text: &str| units::parse_size(text).is_ok();
    let weighted: Option<Vec<_>> = blocks
        .split(' ')
        .map(|term| term.split_once(':').filter(|(size, _)| is_size(size)))
        .collect();
    if let Some(weighted) = weighted {
        let (sizes, weights): (Vec<&str>, Vec<&str>) = weighted.into_iter().unzip();
        let sizes = quantities_in_words(&sizes.join(" and "));
        return format!("blocks of {sizes}, weighted {}", weights.join(":"));
    }
    match blocks.split_once("..") {
        Some((smallest, largest)) if is_size(smallest) && is_size(largest) => {
            quantities_in_words(&format!("blocks of {smallest} to {largest}"))
        }
        _ => quantities_in_words(blocks),
    }
}

fn setting_in_words(phrase: &str) -> String {
    let words = quantities_in_words(phrase);
    if let Some((start, count)) = words.rsplit_once(" every ") {
        let noun = if start.starts_with("pausing") { "I/O" } else { "write" };
        return match count {
            "1" => format!("{start} every {noun}"),
            _ => format!("{words} {noun}s"),
        };
    }
    // Whether the drive obeyed is a matter of the result, and a note says so if it did not.
    if phrase.starts_with("write cache ") {
        return format!("{words} if the drive allows it");
    }
    words
}

/// Writes each quantity of a plan in `text`, such as `8GB` or `2x`, as a sentence would.
pub(crate) fn quantities_in_words(text: &str) -> String {
    const UNITS: [&str; 15] =
        ["B", "kB", "MB", "GB", "TB", "KiB", "MiB", "GiB", "TiB", "us", "ms", "s", "min", "h", "d"];

    let mut words = Vec::new();
    for word in text.split(' ') {
        let unit = word.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
        let number = &word[..word.len() - unit.len()];
        words.push(match unit {
            _ if number.is_empty() => word.to_owned(),
            "x" => format!("{number}× its span"),
            _ if UNITS.contains(&unit.trim_end_matches("/s")) => {
                format!("{number} {}", unit.replace("us", "µs"))
            }
            _ => word.to_owned(),
        });
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use ssdrig_plan_compiler::fixtures::header;

    use crate::step;

    fn heading(keys: &str) -> String {
        let header = header(&format!("step = [{{ duration = '2s', {keys} }}]"), 1);
        let steps = [&header.outline.steps[0]];
        format!("{} | {}", step::title(&steps), step::details(&steps).join(" | "))
    }

    #[test]
    fn a_load_that_is_not_simple_is_put_in_words() {
        assert_eq!(
            heading("do = 'random-read', queue_depth = 8, rate = '20MB/s'"),
            "4 KiB random read, QD 8 | for 2 s | at 20 MB/s"
        );
        assert_eq!(
            heading("do = 'random-read', think_time = '500us'"),
            "4 KiB random read, QD 1 | for 2 s | pausing 500 µs after every I/O"
        );
        assert_eq!(
            heading("do = 'random-read', block_size = { 4KiB = 70, 1MiB = 30 }"),
            "Random read, QD 1 | blocks of 4 KiB and 1 MiB, weighted 70:30 | for 2 s"
        );
    }
}
