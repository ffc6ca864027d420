//! Functions that read back what ssdrig prints, and what it writes to a drive.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use ssdrig_tests::{Home, number, rows};

/// Runs a `command` that must succeed with `--format FORMAT`, and returns what it prints.
pub fn output_as(home: &Home, command: &str, format: &str) -> String {
    home.run(&format!("{command} --format {format}"), 0).stdout
}

/// Returns each line of a CSV document as a map from a column's name to the line's cell.
pub fn parse_csv(text: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// One chart of an HTML report.
pub struct HtmlChart<'a> {
    pub title: &'a str,
    /// All of the chart's markup that follows its title.
    pub markup: &'a str,
}

/// Returns the charts of an HTML report, in the order in which the page shows them.
pub fn charts(html: &str) -> Vec<HtmlChart<'_>> {
    let mut charts = Vec::new();
    for rest_of_page in html.split("<figure><header><h3>").skip(1) {
        let (figure, _) = rest_of_page.split_once("</figure>").unwrap();
        let (title, markup) = figure.split_once("</h3>").unwrap();
        charts.push(HtmlChart { title, markup });
    }
    charts
}

/// Returns how many rounds each drive did in the step named `rounds` of a JSON report.
pub fn round_counts(report: &Value) -> Vec<f64> {
    rows(report, "rounds").iter().map(|row| number(&row["rounds"]["count"])).collect()
}

/// Counts the different 512-byte sectors in `data`. No two sectors that ssdrig writes are alike,
/// so data that it has written whole has as many different sectors as it has sectors.
pub fn distinct_sectors(data: &[u8]) -> usize {
    data.chunks(512).collect::<HashSet<_>>().len()
}

pub fn is_all_zeros(data: &[u8]) -> bool {
    data.iter().all(|byte| *byte == 0)
}

/// Replaces each stretch of white space in `text` with one space, because the terminal format may
/// wrap a line between any two words.
pub fn unwrap_lines(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
