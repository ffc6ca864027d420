//! Plain text, for a terminal.

use comfy_table::{CellAlignment, LineStyle, TableStyle};
use ssdrig_model::text::printable;

use crate::document::{Document, Finding, Footnote, Section};
use crate::table::{Content, FilledColumn, Table};

/// The width to pass when the output may not be a terminal. No table is then cut to fit.
pub(crate) const UNKNOWN_WIDTH: usize = usize::MAX;

/// The width at which sentences are wrapped, however wide the terminal is.
const MAX_PROSE_WIDTH: usize = 100;

/// The table of a listing, such as `ssdrig runs`, wraps its long column titles if it would
/// otherwise be wider than this.
const LIST_WIDTH: usize = 80;

/// The width to which the labels in a table's first column are wrapped, to save a column of figures
/// from being dropped. A word is never broken.
const WRAPPED_LABEL_WIDTH: usize = 20;

/// A report of more lines than this may not fit on the screen.
const SCREEN_LINES: usize = 40;

/// How a table's text is laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    Unwrapped,
    /// Each title that may be wrapped is wrapped to the width of its column's cells. If the table
    /// has columns that may be dropped, its labels are wrapped too.
    Wrapped,
}

/// Renders a report, without its appendix. `width` is the terminal's, in characters.
pub(crate) fn render(document: &Document, width: Option<usize>) -> String {
    let is_terminal = width.is_some();
    let width = width.unwrap_or(UNKNOWN_WIDTH);

    let mut blocks = vec![render_heading(document, width)];
    for section in &document.sections {
        if !section.table.is_empty() {
            blocks.push(render_section(section, width));
        }
        if !section.findings.is_empty() {
            blocks.push(render_findings(&section.findings, width));
        }
    }
    if !document.footnotes.is_empty() {
        blocks.push(render_footnotes(&document.footnotes, width));
    }
    let line_count: usize = blocks.iter().map(|block| block.lines().count() + 1).sum();
    if document.repeats_heading && is_terminal && line_count > SCREEN_LINES {
        blocks.push(blocks[0].clone());
    }
    blocks.join("\n\n") + "\n"
}

fn render_heading(document: &Document, width: usize) -> String {
    let mut title = document.title.clone();
    if let Some(status) = document.status_words() {
        title += &format!(", {status}");
    }
    if let Some(detail) = &document.title_detail {
        title += &format!(" ({detail})");
    }

    let mut lines = vec![wrap("", &title, width)];
    for paragraph in &document.introduction {
        lines.push(wrap("", paragraph, width));
    }
    for warning in &document.warnings {
        lines.push(wrap(&format!("{}: ", warning.label), &warning.text, width));
    }
    lines.join("\n")
}

fn render_section(section: &Section, width: usize) -> String {
    let title = printable(&section.title).into_owned();
    let mut lines = vec![title, render_table_to_fit(&section.table, width)];
    for remark in &section.remarks {
        lines.push(wrap(" ", remark, width));
    }
    lines.join("\n")
}

fn render_findings(findings: &[Finding], width: usize) -> String {
    let mut lines = Vec::new();
    for finding in findings {
        lines.push(wrap("", &format!("{}: {}", finding.subject, finding.text), width));
    }
    lines.join("\n")
}

fn render_footnotes(footnotes: &[Footnote], width: usize) -> String {
    let mut lines = vec!["Notes".to_owned()];
    for (number, footnote) in (1..).zip(footnotes) {
        let text = format!("{}: {}", footnote.code, footnote.text);
        lines.push(wrap(&format!(" [{number}] "), &text, width));
    }
    lines.join("\n")
}

/// Renders the table of a list, with all of its columns.
pub(crate) fn render_list(table: &Table) -> String {
    render_columns(table, &table.filled_columns(), LIST_WIDTH)
}

/// Renders a table, and drops its optional columns one at a time while it is wider than `width`. A
/// sentence below the table then names the columns that were dropped.
fn render_table_to_fit(table: &Table, width: usize) -> String {
    let mut kept = table.filled_columns();
    let mut dropped = Vec::new();
    let mut text = render_columns(table, &kept, width);
    while !fits(&text, width)
        && let Some(position) = next_to_drop(&kept)
    {
        dropped.push(kept.remove(position));
        text = render_columns(table, &kept, width);
    }
    if dropped.is_empty() {
        return text;
    }

    dropped.sort_by_key(|filled| filled.index);
    let titles: Vec<&str> = dropped.iter().map(|filled| filled.column.title.as_str()).collect();
    let remark = format!(
        "Columns left out to fit: {}. Use a wider terminal or --out FILE to see them.",
        titles.join(", ")
    );
    format!("{text}\n{}", wrap(" ", &remark, width))
}

/// Returns the position in `columns` of the column with the lowest drop rank, or `None` if no
/// column may be dropped.
fn next_to_drop(columns: &[FilledColumn]) -> Option<usize> {
    let lowest_rank = columns.iter().filter_map(|filled| filled.column.drop_rank).min()?;
    columns.iter().position(|filled| filled.column.drop_rank == Some(lowest_rank))
}

fn fits(text: &str, width: usize) -> bool {
    text.lines().all(|line| line.chars().count() <= width)
}

/// Renders these `columns` of a table. Their text is wrapped only if the table would otherwise be
/// wider than `width`.
fn render_columns(table: &Table, columns: &[FilledColumn], width: usize) -> String {
    let text = render_grid(table, columns, Layout::Unwrapped);
    if fits(&text, width) { text } else { render_grid(table, columns, Layout::Wrapped) }
}

fn render_grid(table: &Table, columns: &[FilledColumn], layout: Layout) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_style(TableStyle::new().header_separator(LineStyle::none().fill('─')));
    grid.set_header(header_cells(table, columns, layout));
    let wraps_labels = layout == Layout::Wrapped && next_to_drop(&table.filled_columns()).is_some();
    for row in table.rows() {
        let mut cells: Vec<_> =
            columns.iter().map(|filled| printable(row[filled.index].text())).collect();
        if wraps_labels && let Some(label) = cells.first_mut() {
            let options = textwrap::Options::new(WRAPPED_LABEL_WIDTH)
                .break_words(false)
                .subsequent_indent("  ")
                .word_separator(textwrap::WordSeparator::AsciiSpace)
                .word_splitter(textwrap::WordSplitter::NoHyphenation);
            *label = textwrap::fill(label, options).into();
        }
        grid.add_row(cells);
    }
    for (grid_column, filled) in grid.column_iter_mut().zip(columns) {
        if filled.column.content == Content::Figures {
            grid_column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt()
}

fn header_cells(table: &Table, columns: &[FilledColumn], layout: Layout) -> Vec<String> {
    let mut cells = Vec::new();
    for filled in columns {
        let title = printable(&filled.column.title);
        if layout == Layout::Wrapped && filled.column.can_wrap_title {
            let widths = table.rows().iter().map(|row| row[filled.index].text().chars().count());
            let options = textwrap::Options::new(widths.max().unwrap_or(0)).break_words(false);
            cells.push(textwrap::fill(&title, options));
        } else {
            cells.push(title.into_owned());
        }
    }

    // Blank lines go above the shorter titles, so that every title ends just above the rule.
    let count_line_breaks = |cell: &String| cell.matches('\n').count();
    let max_line_breaks = cells.iter().map(count_line_breaks).max().unwrap_or(0);
    for cell in &mut cells {
        let padding = "\n".repeat(max_line_breaks - count_line_breaks(cell));
        cell.insert_str(0, &padding);
    }
    cells
}

/// Wraps `text` to `width`. The first line starts with `prefix`, and the later lines are indented
/// to match it.
pub(crate) fn wrap(prefix: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(prefix.len());
    let options = textwrap::Options::new(width.min(MAX_PROSE_WIDTH))
        .initial_indent(prefix)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options)
}
