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

/// One chart, as a file or a page has it.
#[derive(Debug)]
pub struct SvgChart<'a> {
    pub title: &'a str,
    /// The whole `<svg>` element.
    pub markup: &'a str,
}

/// One bar of an [`SvgChart`].
#[derive(Debug)]
pub struct SvgBar {
    pub name: String,
    pub figure: String,
    pub length_px: f64,
    pub colour: String,
    pub is_faded: bool,
}

impl<'a> SvgChart<'a> {
    pub fn new(markup: &'a str) -> Self {
        let (_, from_title) = markup.split_once("aria-label=\"").unwrap();
        Self { title: from_title.split('"').next().unwrap(), markup }
    }

    /// Returns the text that the chart shows, with its lines joined by spaces.
    pub fn text(&self) -> String {
        let document = roxmltree::Document::parse(self.markup).unwrap();
        let lines = document.descendants().filter(|node| node.has_tag_name("text"));
        Vec::from_iter(lines.filter_map(|line| line.text())).join(" ")
    }

    /// Returns the bars from the top down. A bar's name is the last line before it in a name's
    /// size, and its figure is the first line after it.
    pub fn bars(&self) -> Vec<SvgBar> {
        let document = roxmltree::Document::parse(self.markup).unwrap();
        let mut bars = Vec::new();
        for bar in document.descendants().filter(|node| node.attribute("class") == Some("bar")) {
            let name = bar.prev_siblings().find(|node| node.attribute("font-size") == Some("13.5"));
            let figure = bar.next_siblings().find(|node| node.has_tag_name("text"));
            bars.push(SvgBar {
                name: name.unwrap().text().unwrap().to_owned(),
                figure: figure.unwrap().text().unwrap().to_owned(),
                length_px: bar.attribute("width").unwrap().parse().unwrap(),
                colour: bar.attribute("fill").unwrap().to_owned(),
                is_faded: bar.has_attribute("fill-opacity"),
            });
        }
        bars
    }

    /// Returns the colour and the SVG path of each curve.
    pub fn curves(&self) -> Vec<(String, String)> {
        let document = roxmltree::Document::parse(self.markup).unwrap();
        let paths = document.descendants().filter(|node| node.attribute("class") == Some("curve"));
        let read = |path: roxmltree::Node| {
            let colour = path.parent().unwrap().attribute("stroke").unwrap();
            (colour.to_owned(), path.attribute("d").unwrap().to_owned())
        };
        paths.map(read).collect()
    }
}

/// Returns the wide drawing of each chart of a page, in the order in which the page shows them.
pub fn charts(html: &str) -> Vec<SvgChart<'_>> {
    let drawings = html.split("<div class=\"full\">").skip(1);
    drawings.map(|rest| SvgChart::new(rest.split("</div>").next().unwrap())).collect()
}

/// Returns the first chart of a page whose title starts with `title`.
#[track_caller]
pub fn chart<'a>(html: &'a str, title: &str) -> SvgChart<'a> {
    let mut all = charts(html);
    let titles: Vec<&str> = all.iter().map(|chart| chart.title).collect();
    let index = titles.iter().position(|known| known.starts_with(title));
    all.swap_remove(index.unwrap_or_else(|| panic!("no \"{title}\" among {titles:?}")))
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
