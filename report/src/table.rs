//! A table of raw text, with what each format needs to know about its columns.

use crate::status::Badge;

/// A table before it has a format. Every row has a cell for each column.
#[derive(Debug, Default)]
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<TableCell>>,
}

/// The title of a table's column, and how the column is laid out.
#[derive(Debug, Clone)]
pub struct Column {
    pub(crate) title: String,
    pub(crate) content: Content,
    /// If a terminal is too narrow, columns are dropped in order of this rank, the lowest first. A
    /// column with no rank is never dropped.
    pub(crate) drop_rank: Option<u8>,
    /// Whether a terminal may wrap the title to the width of the cells, to make the table fit.
    pub(crate) can_wrap_title: bool,
}

/// What the cells of a [`Column`] hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// The cells are words or badges, and are aligned to the left.
    Text,
    /// The cells are numbers, and are aligned to the right.
    Figures,
    /// The cells are small graphs made of block characters. Only a terminal shows them.
    Sparklines,
}

/// One cell of a [`Table`].
#[derive(Debug, Clone)]
pub(crate) enum TableCell {
    Text(String),
    Badge(Badge),
}

/// A column that has something to show, with the index of its cell in each row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FilledColumn<'a> {
    pub index: usize,
    pub column: &'a Column,
}

impl Table {
    pub fn new(columns: impl Into<Vec<Column>>) -> Self {
        Self { columns: columns.into(), rows: Vec::new() }
    }

    pub fn add_row(&mut self, cells: impl IntoIterator<Item = impl Into<TableCell>>) {
        let row: Vec<TableCell> = cells.into_iter().map(Into::into).collect();
        debug_assert_eq!(row.len(), self.columns.len(), "a row has a cell for each column");
        self.rows.push(row);
    }

    pub fn rows(&self) -> &[Vec<TableCell>] {
        &self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Returns the columns that have text in at least one row. No format shows the others.
    pub fn filled_columns(&self) -> Vec<FilledColumn<'_>> {
        let mut filled = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            if self.rows.iter().any(|row| !row[index].text().is_empty()) {
                filled.push(FilledColumn { index, column });
            }
        }
        filled
    }

    /// Returns the columns that Markdown and HTML show.
    pub fn filled_columns_without_sparklines(&self) -> Vec<FilledColumn<'_>> {
        let mut columns = self.filled_columns();
        columns.retain(|filled| filled.column.content != Content::Sparklines);
        columns
    }
}

impl Column {
    /// Returns a column that is aligned to the left.
    pub fn text(title: impl Into<String>) -> Self {
        Self { title: title.into(), content: Content::Text, drop_rank: None, can_wrap_title: false }
    }

    /// Returns a column that is aligned to the right.
    pub fn figures(title: impl Into<String>) -> Self {
        Self { content: Content::Figures, ..Self::text(title) }
    }

    /// Returns a column that only a terminal shows.
    pub(crate) fn sparklines(title: impl Into<String>) -> Self {
        Self { content: Content::Sparklines, ..Self::text(title) }
    }

    /// Lets a narrow terminal drop this column, after it has dropped those of a lower `rank`.
    pub(crate) fn with_drop_rank(self, rank: u8) -> Self {
        Self { drop_rank: Some(rank), ..self }
    }

    /// Lets a narrow terminal wrap this column's title to the width of its cells.
    pub(crate) fn with_wrappable_title(self) -> Self {
        Self { can_wrap_title: true, ..self }
    }
}

impl TableCell {
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Badge(badge) => badge.text,
        }
    }
}

impl From<String> for TableCell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for TableCell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
