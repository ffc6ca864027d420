//! GitHub-flavoured Markdown.

use ssdrig_model::text::printable;

use crate::display::printable_lines;
use crate::document::{
    CodeBlock, Document, Finding, Footnote, Fragment, Section, split_at_backticks,
};
use crate::table::Content;

/// The characters that can have a meaning anywhere in a line.
const SPECIAL_CHARACTERS: &str = "\\`*_[]<>|&#~$@";

const MIN_FENCE_LENGTH: usize = 3;

pub(super) fn render(document: &Document) -> String {
    let mut heading = format!("# {}", escape(&document.title));
    if let Some(status) = document.status_words() {
        heading += &format!(", {status}");
    }

    let mut blocks = vec![heading];
    for paragraph in &document.introduction {
        blocks.push(escape_at_line_start(paragraph));
    }
    for warning in &document.warnings {
        blocks.push(format!("> **{}:** {}", warning.label, prose(&warning.text)));
    }

    let findings = document.findings();
    if !findings.is_empty() {
        blocks.push(render_findings(&findings));
    }
    if !document.footnotes.is_empty() {
        blocks.push(render_footnotes(&document.footnotes));
    }

    blocks.extend(document.sections_in_page_order().into_iter().map(render_section));
    blocks.extend(document.code_blocks.iter().map(render_code_block));
    blocks.join("\n\n") + "\n"
}

fn render_findings(findings: &[&Finding]) -> String {
    let mut text = String::from("## Findings\n");
    for finding in findings {
        text +=
            &format!("\n- {}: {}", escape_at_line_start(&finding.subject), prose(&finding.text));
    }
    text
}

fn render_footnotes(footnotes: &[Footnote]) -> String {
    let mut text = String::from("## Notes\n");
    for (number, footnote) in (1..).zip(footnotes) {
        text += &format!(
            "\n{number}. **{}:** {} {}",
            escape(&footnote.code),
            prose(&footnote.text),
            escape(&footnote.locations)
        );
    }
    text
}

fn render_section(section: &Section) -> String {
    let columns = section.table.filled_columns_without_sparklines();
    let mut titles = Vec::new();
    let mut alignments = Vec::new();
    for filled in &columns {
        titles.push(escape(&filled.column.title));
        let alignment = if filled.column.content == Content::Figures { "--:" } else { "---" };
        alignments.push(alignment.to_owned());
    }

    let mut lines = vec![table_line(&titles), table_line(&alignments)];
    for row in section.table.rows() {
        let cells: Vec<String> =
            columns.iter().map(|filled| escape(row[filled.index].text())).collect();
        lines.push(table_line(&cells));
    }

    let mut text = format!("## {}\n\n{}", escape(&section.title), lines.join("\n"));
    for remark in &section.remarks {
        text += &format!("\n\n{}", prose(remark));
    }
    text
}

fn table_line(cells: &[String]) -> String {
    format!("| {} |", cells.join(" | "))
}

fn render_code_block(block: &CodeBlock) -> String {
    // The fence must be longer than any run of backticks in the code, or that run would close it.
    let backtick_runs = block.text.split(|character| character != '`');
    let longest_run = backtick_runs.map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(MIN_FENCE_LENGTH.max(longest_run + 1));
    format!("## {}\n\n{fence}\n{}\n{fence}", escape(&block.title), printable_lines(&block.text))
}

/// Escapes a sentence, but keeps the names that it has between backticks as code.
fn prose(sentence: &str) -> String {
    let mut text = String::new();
    for fragment in split_at_backticks(sentence) {
        match fragment {
            Fragment::Text(raw) => text += &escape(raw),
            Fragment::Code(name) => text += &format!("`{}`", printable(name)),
        }
    }
    text
}

/// Escapes text that starts a line. There, `- x` or `1. x` would also begin a list, and `=` could
/// underline a heading.
fn escape_at_line_start(raw: &str) -> String {
    let escaped = escape(raw.trim_start());
    let digits_end = escaped.find(|character: char| !character.is_ascii_digit()).unwrap_or(0);
    let (digits, rest) = escaped.split_at(digits_end);

    let starts_with_marker = if digits.is_empty() {
        rest.starts_with(['-', '+', '='])
    } else {
        rest.starts_with(['.', ')'])
    };
    if starts_with_marker { format!("{digits}\\{rest}") } else { escaped }
}

/// Escapes text so that none of it is read as Markdown.
fn escape(raw: &str) -> String {
    let mut escaped = String::new();
    for character in printable(raw).chars() {
        if SPECIAL_CHARACTERS.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    // GitHub would make a link of anything that looks like a URL.
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}
