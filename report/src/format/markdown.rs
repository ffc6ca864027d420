//! GitHub's Markdown.

use ssdrig_model::text::printable;

use crate::document::{COURSE, Code, Column, Content, Document, Section, pieces};

pub(super) fn render(document: &Document) -> String {
    let Document { title, standing, lead, doubts, notes, appendix, listings, .. } = document;
    let mut blocks = vec![format!(
        "# {}{}",
        text(title),
        standing.map(|it| format!(", {it}")).unwrap_or_default()
    )];
    blocks.extend(lead.iter().map(|line| paragraph(line)));
    blocks.extend(doubts.iter().map(|(word, doubt)| format!("> **{word}:** {}", prose(doubt))));
    blocks.extend(list(
        "Findings",
        document
            .findings()
            .map(|(about, finding)| format!("- {}: {}", paragraph(about), prose(finding))),
    ));
    blocks.extend(list(
        "Notes",
        (1..).zip(notes).map(|(number, it)| {
            format!("{number}. **{}:** {} {}", text(&it.code), prose(&it.text), text(&it.places))
        }),
    ));
    blocks.extend(document.tables().chain(appendix).map(table));
    blocks.extend(listings.iter().map(listing));
    blocks.join("\n\n") + "\n"
}

fn list(title: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| format!("## {title}\n\n{}", items.join("\n")))
}

fn table(section: &Section) -> String {
    let columns = section.columns_but(&[COURSE]);
    let line = |cell: &dyn Fn(&Column) -> String| {
        format!("| {} |", Vec::from_iter(columns.iter().map(cell)).join(" | "))
    };
    let head = [
        line(&|it| text(it.name)),
        line(&|it| if it.content == Content::Figures { "--:" } else { "---" }.to_owned()),
    ];
    let rows = section.rows.iter().map(|row| line(&|it| text(&row[it.index])));
    let remarks = String::from_iter(section.remarks.iter().map(|it| format!("\n\n{}", prose(it))));
    format!(
        "## {}\n\n{}{remarks}",
        text(&section.title),
        Vec::from_iter(head.into_iter().chain(rows)).join("\n")
    )
}

fn listing(Code { title, text: code }: &Code) -> String {
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest + 1));
    format!("## {}\n\n{fence}\n{}\n{fence}", text(title), crate::words::printable_lines(code))
}

/// Text that starts a line, where more things have a meaning.
fn paragraph(raw: &str) -> String {
    let escaped = text(raw.trim_start());
    let (digits, rest) = escaped.split_at(escaped.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let is_marker = if digits.is_empty() {
        rest.starts_with(['-', '+', '='])
    } else {
        rest.starts_with(['.', ')'])
    };
    format!("{digits}{}{rest}", if is_marker { "\\" } else { "" })
}

fn prose(sentence: &str) -> String {
    pieces(sentence)
        .into_iter()
        .map(
            |(piece, is_name)| {
                if is_name { format!("`{}`", printable(piece)) } else { text(piece) }
            },
        )
        .collect()
}

fn text(raw: &str) -> String {
    let escape = |c: char| ["\\`*_[]<>|&#~$@".contains(c).then_some('\\'), Some(c)];
    let escaped: String = printable(raw).chars().flat_map(escape).flatten().collect();
    // GitHub would make links of these.
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}
