//! Finds the table of requests in a file of columns, and takes its rows apart. The table may be as
//! it was published, or as a spreadsheet saved it: with a title, a header with the columns in any
//! order, quotes, and another separator.

use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::TraceFormat;

use super::fields::{hash_device_name, parse_number};
use super::layouts::{Column, LAYOUTS, Layout, OpCode, RowKind};

/// The most lines of title that can come before the table.
const MAX_TITLE_LINES: usize = 10;

/// The number of lines by which formats are compared, when a file has no header.
const COMPARED_LINES: usize = 64;

/// Any run of white space separates cells, if this is the separator.
const SPACES: char = ' ';
const SEPARATORS: [char; 5] = [',', ';', '\t', '|', SPACES];

/// Where a file's requests are, and how they are written.
pub(super) struct Table {
    pub layout: &'static Layout,
    separator: char,
    /// What each column holds, in the order of the file.
    columns: Vec<Column>,
    /// The line that names the columns.
    pub header: Option<String>,
    /// The number of lines of title, before the header or the first row.
    pub title_lines: usize,
    /// Whether the columns point to this format, but their values are unlike the published files'.
    pub is_doubtful: bool,
}

/// The cells of a row that a replay uses.
#[derive(Default)]
pub(super) struct Row<'a> {
    pub time: &'a str,
    pub op: &'a str,
    pub offset: &'a str,
    pub length: &'a str,
    pub response_time: Option<&'a str>,
    pub device_id: u64,
}

/// Finds the table in `head`, the first lines of a file. Only the `stated` format is tried, if
/// there is one. It is an error if several formats fit equally well.
pub(super) fn find(head: &[&str], stated: Option<TraceFormat>) -> Result<Option<Table>, Complaint> {
    let head = &head[..head.len().min(COMPARED_LINES)];
    let mut candidates = Vec::new();
    for layout in &LAYOUTS {
        if stated.is_some_and(|format| format != layout.format) {
            continue;
        }
        for separator in SEPARATORS {
            if stated.is_none() && layout.uses_spaces != (separator == SPACES) {
                continue;
            }
            if let Some(table) = Table::with_header(layout, separator, head) {
                return Ok(Some(table));
            }
            // Nearly any small number is a SCSI code, so such a column is no evidence by itself.
            let is_believable = |(table, _): &(Table, usize)| {
                stated.is_some() || !table.is_doubtful || layout.op_code != OpCode::Scsi
            };
            candidates.extend(Table::without_header(layout, separator, head).filter(is_believable));
        }
    }

    // A tab is also white space, so a stated format may fit in two ways that are the same.
    candidates.dedup_by_key(|(table, rows)| (table.layout.format, *rows));
    let rank = |(table, rows): &(Table, usize)| (*rows, !table.is_doubtful);
    let best_rank = candidates.iter().map(rank).max();
    candidates.retain(|candidate| Some(rank(candidate)) == best_rank);
    if let [(first, _), (second, _), ..] = &candidates[..] {
        let first = first.layout.format.name();
        let second = second.layout.format.name();
        return Err(Complaint::new(format!(
            "the trace could be in the format {first} or {second}"
        ))
        .help(format!(
            "say which, as in --format {first}, or trace_format = \"{first}\" in a replay step"
        )));
    }
    Ok(candidates.pop().map(|(table, _)| table))
}

impl Table {
    fn published(layout: &'static Layout, separator: char) -> Self {
        let columns = layout.columns.iter().map(|(_, column)| *column).collect();
        Self { layout, separator, columns, header: None, title_lines: 0, is_doubtful: false }
    }

    /// Returns the table, if a line near the top names every column that is needed.
    fn with_header(layout: &'static Layout, separator: char, head: &[&str]) -> Option<Self> {
        let table = Self::published(layout, separator);
        for (index, line) in head.iter().enumerate().take(MAX_TITLE_LINES + 1) {
            let named = table.column_indexes(line);
            let mut needed = (0..table.columns.len()).filter(|i| table.columns[*i].is_needed());
            if needed.all(|wanted| named.iter().filter(|i| **i == Some(wanted)).count() == 1) {
                let columns = named.iter().map(|i| i.map_or(Column::Ignored, |i| table.columns[i]));
                // Other traces have columns of the same names, in other units.
                let mut below = head[index + 1..].iter().filter(|line| !table.is_empty_row(line));
                let mut first_row = vec![""; table.columns.len()];
                for (cell, position) in table.cells(below.next().unwrap_or(&"")).zip(&named) {
                    if let Some(position) = position {
                        first_row[*position] = cell;
                    }
                }
                let is_doubtful =
                    layout.op_code != OpCode::Scsi && !(layout.is_typical)(&first_row);
                return Some(Self {
                    is_doubtful,
                    columns: columns.collect(),
                    header: Some((*line).to_owned()),
                    title_lines: table.count_title_lines(&head[..index]),
                    ..table
                });
            }
        }
        None
    }

    /// Returns the table, if its rows start near the top and have the published order. The number
    /// is how many lines of `head` look like its rows.
    fn without_header(
        layout: &'static Layout,
        separator: char,
        head: &[&str],
    ) -> Option<(Self, usize)> {
        let mut table = Self::published(layout, separator);
        let first_row =
            head.iter().take(MAX_TITLE_LINES + 1).position(|line| table.is_request(line))?;
        table.title_lines = table.count_title_lines(&head[..first_row]);
        if head[..table.title_lines].iter().any(|line| table.is_header_in_another_order(line)) {
            return None;
        }

        let lines = head[table.title_lines..].iter().filter(|line| !table.is_empty_row(line));
        let rows = lines.clone().filter(|line| table.is_request(line)).count();
        if first_row > table.title_lines && 2 * rows < lines.count() {
            return None;
        }
        let is_typical = (layout.is_typical)(&Vec::from_iter(table.cells(head[first_row])));
        // A header that is not this format's may give the columns other meanings.
        let has_other_header = separator != SPACES
            && head[..table.title_lines]
                .iter()
                .any(|line| table.cells(line).count() == table.columns.len());
        table.is_doubtful = !is_typical || (has_other_header && layout.op_code != OpCode::Scsi);
        Some((table, rows))
    }

    /// Splits a line into its cells, and removes the spaces and quotes around each one.
    fn cells<'a>(&self, line: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        let uses_spaces = self.separator == SPACES;
        let mut words = line.split_whitespace();
        let mut cells = line.split(self.separator);
        std::iter::from_fn(move || {
            let cell = if uses_spaces { words.next() } else { cells.next() }?;
            // Trimming is slow, and nearly every cell of a long trace needs none.
            if let [first, .., last] | [first @ last] = cell.as_bytes()
                && first.is_ascii_alphanumeric()
                && last.is_ascii_alphanumeric()
            {
                return Some(cell);
            }
            Some(cell.trim().trim_matches('"').trim())
        })
    }

    /// Returns the published position of the column that each cell of `line` names.
    fn column_indexes(&self, line: &str) -> Vec<Option<usize>> {
        let names = self.cells(line).map(|cell| cell.replace([' ', '_'], ""));
        names.map(|name| self.layout.columns.iter().position(|(known, _)| *known == name)).collect()
    }

    /// Whether `line` is a header that has one of this format's columns in another place. The rows
    /// below such a line are in some other format.
    fn is_header_in_another_order(&self, line: &str) -> bool {
        let named = self.column_indexes(line);
        let is_moved = |(position, published): (usize, &Option<usize>)| {
            published.is_some_and(|published| published != position)
        };
        named.len() >= self.columns.len() && named.iter().enumerate().any(is_moved)
    }

    /// Counts the lines of title among those `above` the table. A line that looks like a row is a
    /// damaged row. Parsing starts there, so that the damage is reported.
    fn count_title_lines(&self, above: &[&str]) -> usize {
        let starts_with_digit = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit());
        let is_damaged_row = |line: &&str| {
            let numbers = self.cells(line).filter(|cell| starts_with_digit(cell)).count();
            numbers >= 3 || (starts_with_digit(line) && line.contains(self.separator))
        };
        above.iter().position(is_damaged_row).unwrap_or(above.len())
    }

    /// Whether `line` has no cell with anything in it, as a spreadsheet writes an empty row.
    pub fn is_empty_row(&self, line: &str) -> bool {
        self.cells(line).all(str::is_empty)
    }

    /// Whether `line` looks like a request. Its time is not looked at, so that a time which a
    /// spreadsheet has spoilt is reported as such.
    pub fn is_request(&self, line: &str) -> bool {
        self.split_row(line).is_ok_and(|row| {
            matches!(self.layout.op_code.parse(row.op), Some(RowKind::Request(_)))
                && row.offset.parse::<u64>().is_ok()
                && row
                    .length
                    .parse::<u64>()
                    .is_ok_and(|length| length > 0 || self.layout.allows_empty_requests)
        })
    }

    /// Takes a row apart. None of the cells that a replay needs may be empty.
    pub fn split_row<'a>(&self, line: &'a str) -> Result<Row<'a>, Complaint> {
        let mut row = Row::default();
        let mut cells = self.cells(line);
        for (position, &column) in self.columns.iter().enumerate() {
            let cell = cells.next().unwrap_or_default();
            if cell.is_empty() && column.is_needed() {
                return Err(self.wrong_shape());
            }
            match column {
                Column::Time => row.time = cell,
                Column::Op => row.op = cell,
                Column::Offset => row.offset = cell,
                Column::Length => row.length = cell,
                Column::ResponseTime => row.response_time = Some(cell),
                Column::Device => {
                    let number = parse_number(cell, "a device")?;
                    row.device_id = row.device_id.rotate_left(32) ^ number;
                }
                Column::Host => {
                    row.device_id = row.device_id.rotate_left(32) ^ hash_device_name([cell]);
                }
                Column::Program => {
                    for _ in 0..self.extra_words_of_program(line, position) {
                        cells.next();
                    }
                }
                Column::Ignored => {}
            }
        }
        if !self.layout.allows_more_columns && cells.any(|cell| !cell.is_empty()) {
            return Err(self.wrong_shape());
        }
        Ok(row)
    }

    /// Counts the words after the first in the program's name at `position`. Each of them moves the
    /// operation code along by one cell.
    fn extra_words_of_program(&self, line: &str, position: usize) -> usize {
        match self.columns.iter().position(|column| *column == Column::Op) {
            Some(op_position) if op_position > position => {
                let mut later_cells = self.cells(line).skip(op_position);
                later_cells.position(|cell| self.layout.op_code.parse(cell).is_some()).unwrap_or(0)
            }
            _ => 0,
        }
    }

    fn wrong_shape(&self) -> Complaint {
        let names: Vec<_> = self.layout.columns.iter().map(|(name, _)| *name).collect();
        Complaint::new(format!(
            "this row does not have the columns of the format {}: {}",
            self.layout.format.name(),
            names.join(", ")
        ))
    }
}
