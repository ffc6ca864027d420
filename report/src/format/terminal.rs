//! Plain text, for a terminal.

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use ssdrig_model::text::printable;

use crate::document::{COURSE, Content, Document, Footnote, Section};

const TEXT_COLUMNS: usize = 100;

/// What a table of details gives up, in this order, to fit a narrow terminal.
const DISPENSABLE: [&str; 4] = ["mean", COURSE, "p99", "IOPS"];

pub(super) fn render(document: &Document, columns: Option<usize>) -> String {
    let Document { title, standing, aside, lead, doubts, sections, notes, .. } = document;
    let columns = columns.unwrap_or(usize::MAX);
    let standing = standing.map(|it| format!(", {it}"));
    let aside = aside.as_ref().map(|it| format!(" ({it})"));
    let title = format!("{title}{}{}", standing.unwrap_or_default(), aside.unwrap_or_default());
    let heading = [&title].into_iter().chain(lead).map(|line| wrap("", line, columns));
    let doubts = doubts.iter().map(|(word, text)| wrap(&format!("{word}: "), text, columns));
    let mut blocks = vec![Vec::from_iter(heading.chain(doubts))];
    for section in sections {
        if !section.rows.is_empty() {
            let mut block = vec![printable(&section.title).into_owned(), fitted(section, columns)];
            block.extend(section.remarks.iter().map(|remark| wrap(" ", remark, columns)));
            blocks.push(block);
        }
        blocks.push(
            section
                .findings
                .iter()
                .map(|(about, text)| wrap("", &format!("{about}: {text}"), columns))
                .collect(),
        );
    }
    let notes = (1..).zip(notes).map(|(number, Footnote { code, text, .. }): (u32, _)| {
        wrap(&format!(" [{number}] "), &format!("{code}: {text}"), columns)
    });
    blocks.extend(
        (!document.notes.is_empty())
            .then(|| ["Notes".to_owned()].into_iter().chain(notes).collect()),
    );
    Vec::from_iter(blocks.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n")))
        .join("\n\n")
        + "\n"
}

fn fitted(section: &Section, columns: usize) -> String {
    let fits = |table: &str| table.lines().all(|line| line.chars().count() <= columns);
    let mut dropped = 0;
    let mut table = grid(section, &[]);
    while !fits(&table) && dropped < DISPENSABLE.len() {
        dropped += 1;
        table = grid(section, &DISPENSABLE[..dropped]);
    }
    let kept = section.columns_but(&DISPENSABLE[..dropped]);
    let mut missing = Vec::from_iter(section.columns_but(&[]).iter().map(|column| column.name));
    missing.retain(|name| kept.iter().all(|column| column.name != *name));
    if missing.is_empty() {
        return table;
    }
    let remark = format!(
        "Left out to fit: {}. A wider terminal, or --out FILE, has them.",
        missing.join(", ")
    );
    format!("{table}\n{}", wrap(" ", &remark, columns))
}

pub(crate) fn grid(section: &Section, unwanted: &[&str]) -> String {
    let (columns, mut table) = (section.columns_but(unwanted), Table::new());
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('─')));
    table.set_header(columns.iter().map(|it| printable(it.name)));
    table.add_rows(
        section.rows.iter().map(|row| columns.iter().map(|it| printable(&row[it.index]))),
    );
    for (column, _) in
        table.column_iter_mut().zip(&columns).filter(|(_, it)| it.content == Content::Figures)
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

/// Wraps `text` after `lead`, with its later lines indented to match.
pub(crate) fn wrap(lead: &str, text: &str, columns: usize) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(columns.min(TEXT_COLUMNS))
        .initial_indent(lead)
        .subsequent_indent(&indent);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}
