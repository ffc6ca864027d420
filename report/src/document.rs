//! What a report says to people, before it has a format. Its text is raw, and each format escapes it.

/// The column of sparklines, which only a terminal wants.
pub(crate) const COURSE: &str = "course";

#[derive(Debug, Default)]
pub struct Document {
    pub title: String,
    /// How it came out, in a word or a few.
    pub standing: Option<&'static str>,
    pub aside: Option<String>,
    pub lead: Vec<String>,
    /// What casts doubt on all of it, each after a word such as "Warning".
    pub doubts: Vec<(&'static str, String)>,
    pub sections: Vec<Section>,
    /// Cells refer to them by number, from 1.
    pub notes: Vec<Footnote>,
    /// What it takes to do it again. A terminal leaves these out.
    pub appendix: Vec<Section>,
    pub listings: Vec<Code>,
}

#[derive(Debug, Default)]
pub struct Section {
    pub title: String,
    /// A name that starts with `>` is of a column of figures, and one with `?` of verdicts.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Sentences that go below the table: how it was measured, and what it leaves out.
    pub remarks: Vec<String>,
    /// Each in plain words, after what it is about.
    pub findings: Vec<(String, String)>,
    /// A page puts it after the others, and a narrow terminal may drop some of its columns.
    pub is_detail: bool,
}

#[derive(Debug)]
pub struct Footnote {
    pub code: String,
    pub text: String,
    /// A sentence on where it applies, for a page that has it far from its tables.
    pub places: String,
}

#[derive(Debug)]
pub struct Code {
    pub title: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Text,
    Figures,
    Verdicts,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Column<'a> {
    pub index: usize,
    pub name: &'a str,
    pub content: Content,
}

impl Document {
    pub(crate) fn findings(&self) -> impl Iterator<Item = &(String, String)> {
        self.sections.iter().flat_map(|section| &section.findings)
    }

    /// Those that have rows, with the details last.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Section> {
        [false, true].into_iter().flat_map(|is_detail| {
            self.sections.iter().filter(move |it| it.is_detail == is_detail && !it.rows.is_empty())
        })
    }
}

impl Section {
    pub(crate) fn new(
        title: impl Into<String>,
        columns: &[impl AsRef<str>],
        rows: Vec<Vec<String>>,
    ) -> Self {
        Self {
            title: title.into(),
            columns: columns.iter().map(|it| it.as_ref().to_owned()).collect(),
            rows,
            ..Self::default()
        }
    }

    /// Those that have anything in them, and are not `unwanted`.
    pub(crate) fn columns_but(&self, unwanted: &[&str]) -> Vec<Column<'_>> {
        let columns = self.columns.iter().enumerate().map(|(index, name)| {
            let (name, content) = match name.split_at_checked(1) {
                Some((">", name)) => (name, Content::Figures),
                Some(("?", name)) => (name, Content::Verdicts),
                _ => (name.as_str(), Content::Text),
            };
            Column { index, name, content }
        });
        columns
            .filter(|it| {
                !(self.is_detail && unwanted.contains(&it.name))
                    && self.rows.iter().any(|row| !row[it.index].is_empty())
            })
            .collect()
    }
}

/// The pieces of a sentence, each with whether it is a name that was in backticks. Unless all its names are
/// plain, some backticks may be the user's own, and it is left whole.
pub(crate) fn pieces(sentence: &str) -> Vec<(&str, bool)> {
    let pieces: Vec<_> = sentence.split('`').zip([false, true].into_iter().cycle()).collect();
    let is_plain = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || " -_./=:%+".contains(c))
    };
    let is_paired = pieces.len() % 2 == 1
        && !sentence.contains("``")
        && pieces.iter().all(|(piece, is_name)| !is_name || is_plain(piece));
    if is_paired { pieces } else { vec![(sentence, false)] }
}
