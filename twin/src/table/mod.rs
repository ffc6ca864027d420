//! Reads a measurements file: a CSV with a header, and a row for each point.

mod numbers;
#[cfg(test)]
mod tests;

use csv::{ReaderBuilder, StringRecord, Trim};
use ssdrig_model::plan::{Access, HotZone, StepKind};
use ssdrig_model::text::{Complaint, nearest, printable};
use ssdrig_model::units::{Extent, GIB, MIB, Share, parse_block_size, rough_size};

use self::numbers::DecimalMark;
use crate::dataset::{DEFAULT_CAPACITY_BYTES, Dataset, Figures, Point, State, Traffic};
use crate::experiment::Region;

const MAX_ROWS: usize = 2000;

/// A message lists at most this many mistakes.
const MAX_MISTAKES: usize = 10;

/// A span may be this much larger than the capacity, since both are often rounded.
const SPAN_TOLERANCE: f64 = 1.01;

/// A scaled drive cannot measure a rate over much less than this share of itself.
const MIN_STRETCH_SHARE: f64 = 0.02;

const LOAD_COLUMNS: [&str; 10] = [
    "do",
    "block_size",
    "queue_depth",
    "workers",
    "reads",
    "span",
    "state",
    "sync",
    "hot_zone",
    "after",
];
const FIGURE_COLUMNS: [&str; 5] =
    ["iops", "mb_per_s", "mean_latency_us", "p99_latency_us", "write_amplification"];

/// What fio and data sheets call some of the columns. To ignore one of these would give every row
/// the default, and so a wrong twin.
const OTHER_NAMES: [(&str, &str); 12] = [
    ("rw", "do"),
    ("bs", "block_size"),
    ("qd", "queue_depth"),
    ("depth", "queue_depth"),
    ("iodepth", "queue_depth"),
    ("numjobs", "workers"),
    ("jobs", "workers"),
    ("threads", "workers"),
    ("rwmixread", "reads"),
    ("mb/s", "mb_per_s"),
    ("wa", "write_amplification"),
    ("waf", "write_amplification"),
];

/// What people type in a cell to say that it is blank.
const BLANKS: [&str; 6] = ["", "-", "–", "—", "n/a", "#n/a"];

/// The file's header, and how its cells are written.
struct Layout {
    columns: Vec<String>,
    decimal_mark: DecimalMark,
}

/// A point whose span has not been set against the drive's capacity yet.
struct Row {
    point: Point,
    span: Option<Extent>,
    /// How much had been written in order to an erased drive, before the span that follows that.
    after: Option<Extent>,
}

impl Dataset {
    /// Reads the `text` of a measurements file, of a drive with this capacity if that is known.
    /// `write_state` is the state of each row that writes and gives none.
    pub fn from_table(
        text: &str,
        capacity_bytes: Option<u64>,
        write_state: Option<State>,
    ) -> Result<Self, Complaint> {
        let mut dataset = Self::default();
        let (layout, records) = split(text)?;
        layout.check_columns(&mut dataset.warnings)?;

        let mut rows = Vec::new();
        let mut mistakes = Vec::new();
        for record in &records {
            let origin = format!("line {}", record.position().map_or(0, csv::Position::line));
            match layout.read_row(record, origin.clone(), write_state) {
                Ok(row) => rows.push(row),
                Err(complaint) => mistakes.push(format!("{origin}: {complaint}")),
            }
        }

        dataset.is_capacity_assumed = capacity_bytes.is_none();
        dataset.capacity_bytes = capacity_bytes.unwrap_or_else(|| guess_capacity(&rows));
        for row in rows {
            let origin = row.point.origin.clone();
            match row.on_drive_of(dataset.capacity_bytes) {
                Ok(point) => dataset.add_lone_point(point),
                Err(complaint) => mistakes.push(format!("{origin}: {complaint}")),
            }
        }

        let is_short_stretch = |point: &Point| {
            matches!(point.state, State::AsRun { .. }) && point.span_share() < MIN_STRETCH_SHARE
        };
        if dataset.points.iter().any(is_short_stretch) {
            dataset.warnings.push(
                "A row with `after` is simulated over at least about 2% of the drive, so a \
                 shorter span shows a cliff too early."
                    .to_owned(),
            );
        }

        if mistakes.len() > MAX_MISTAKES {
            let others = mistakes.split_off(MAX_MISTAKES).len();
            mistakes.push(format!("and {others} more"));
        }
        if mistakes.is_empty() { Ok(dataset) } else { Err(Complaint::new(mistakes.join("\n"))) }
    }
}

impl Row {
    /// Returns the row's point, with its span as a share of a drive with this capacity.
    fn on_drive_of(self, capacity_bytes: u64) -> Result<Point, Complaint> {
        let Self { mut point, span, after } = self;
        let start_bytes = after.map_or(0, |after| after.to_bytes(capacity_bytes));
        let rest_bytes = capacity_bytes.saturating_sub(start_bytes);
        let span_bytes = span.map_or(rest_bytes, |span| span.to_bytes(capacity_bytes));
        if span_bytes as f64 > rest_bytes as f64 * SPAN_TOLERANCE || rest_bytes == 0 {
            let capacity = rough_size(capacity_bytes);
            return Err(Complaint::new(format!(
                "the span goes past the end of the drive, which has {capacity}"
            )));
        }
        if span_bytes < point.traffic.block_bytes {
            return Err(Complaint::new("the span is smaller than one block"));
        }

        let end_bytes = start_bytes + span_bytes.min(rest_bytes);
        point.region = Region {
            start: start_bytes as f64 / capacity_bytes as f64,
            end: end_bytes as f64 / capacity_bytes as f64,
        };
        if after.is_some() {
            point.state = State::AsRun { drive_writes: point.region.end };
        }
        Ok(point)
    }
}

/// Returns a capacity for a drive whose capacity was not given. Steady writes are usually measured
/// over the whole drive, and anything else says only that the drive is no smaller than its span.
fn guess_capacity(rows: &[Row]) -> u64 {
    let mut largest_bytes = 0;
    let mut has_steady_span = false;
    for row in rows {
        if let Some(Extent::Bytes(bytes)) = row.span {
            largest_bytes = largest_bytes.max(bytes);
            has_steady_span |= row.point.state == State::Steady;
        }
    }
    let has_whole_drive = rows
        .iter()
        .any(|row| row.point.state == State::Steady && !matches!(row.span, Some(Extent::Bytes(_))));
    if has_steady_span && !has_whole_drive {
        largest_bytes
    } else {
        largest_bytes.max(DEFAULT_CAPACITY_BYTES)
    }
}

/// Splits a file into its header and its rows. Blank rows and comments are left out.
fn split(text: &str) -> Result<(Layout, Vec<StringRecord>), Complaint> {
    // Excel may begin a file with a line such as `sep=;`.
    let is_content =
        |first_cell: &str| !first_cell.starts_with('#') && !first_cell.starts_with("sep=");
    let header_line = text.lines().find(|line| {
        is_content(line.trim_start_matches([' ', '"'])) && line.contains(char::is_alphabetic)
    });
    let count_in_header =
        |delimiter: &u8| header_line.unwrap_or("").matches(char::from(*delimiter)).count();
    let delimiter = [b'\t', b';', b','].into_iter().max_by_key(count_in_header).unwrap_or(b',');

    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut records = Vec::new();
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record.map_err(|error| Complaint::new(error.to_string()))?;
        if record.iter().any(|cell| !cell.is_empty()) && is_content(&record[0]) {
            records.push(record);
        }
        if records.len() > MAX_ROWS + 1 {
            return Err(Complaint::new(format!("it has more than {MAX_ROWS} rows")));
        }
    }
    if let Some(last) = records.last()
        && last.iter().any(|cell| cell.contains('\n'))
        && text.matches('"').count() % 2 == 1
    {
        let line = last.position().map_or(0, csv::Position::line);
        return Err(Complaint::new(format!(
            "line {line} has a quotation mark that is never closed"
        )));
    }
    if records.len() < 2 {
        return Err(Complaint::new("it has no rows of measurements").help(
            "write a header such as `do,block_size,queue_depth,iops`, and a row for each \
                   load that you measured",
        ));
    }

    let header = records.remove(0);
    let columns = header.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect();
    let mut layout = Layout { columns, decimal_mark: DecimalMark::Unknown };
    let figures = records
        .iter()
        .flat_map(|record| FIGURE_COLUMNS.map(|name| layout.cell(record, name)))
        .flatten();
    layout.decimal_mark = DecimalMark::of_file(figures, delimiter);
    Ok((layout, records))
}

impl Layout {
    /// Refuses a header that lacks a column or misspells one, and warns of any other unknown
    /// column.
    fn check_columns(&self, warnings: &mut Vec<String>) -> Result<(), Complaint> {
        let known = [&LOAD_COLUMNS[..], &FIGURE_COLUMNS[..]].concat();
        for (index, name) in self.columns.iter().enumerate() {
            let shown = printable(name);
            if known.contains(&name.as_str()) {
                if self.columns[..index].contains(name) {
                    return Err(Complaint::new(format!("the header has `{shown}` twice")));
                }
            } else if let Some(near) = meant_column(name, &known)
                && !self.columns.iter().any(|column| column == near)
            {
                return Err(Complaint::new(format!("the header has an unknown column `{shown}`"))
                    .help(format!("did you mean `{near}`?")));
            } else if !name.is_empty() {
                warnings.push(format!(
                    "The column `{shown}` is ignored. The known columns are {}.",
                    known.join(", ")
                ));
            }
        }
        for required in ["do", "block_size"] {
            if !self.columns.iter().any(|name| name == required) {
                return Err(Complaint::new(format!("the header has no column `{required}`")).help(
                    "the first row must name the columns, as in `do,block_size,queue_depth,iops`",
                ));
            }
        }
        Ok(())
    }

    /// Returns the cell of a column, unless the file lacks the column or the cell is blank.
    fn cell<'a>(&self, record: &'a StringRecord, column: &str) -> Option<&'a str> {
        let cell = record.get(self.columns.iter().position(|name| name == column)?)?;
        if BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(cell)) { None } else { Some(cell) }
    }

    /// Parses the cell of a column, and names the column in any complaint.
    fn read<T>(
        &self,
        record: &StringRecord,
        column: &str,
        parse: impl Fn(&str) -> Result<T, Complaint>,
    ) -> Result<Option<T>, Complaint> {
        let parsed = self.cell(record, column).map(parse).transpose();
        parsed.map_err(|complaint| Complaint {
            cause: format!("{column}: {}", printable(&complaint.cause)),
            ..complaint
        })
    }

    fn read_row(
        &self,
        record: &StringRecord,
        origin: String,
        write_state: Option<State>,
    ) -> Result<Row, Complaint> {
        if record.iter().skip(self.columns.len()).any(|cell| !cell.is_empty()) {
            return Err(Complaint::new("it has more cells than the header")
                .help("put a number that has a comma in it between quotation marks"));
        }
        let traffic = self.read_traffic(record)?;
        let state = self.read(record, "state", |text| named("state", text, &State::NAMES))?;
        let state = match state {
            None if traffic.has_writes() => write_state,
            stated => stated,
        };

        let figure = |column| self.read(record, column, |text| self.decimal_mark.parse(text));
        let point = Point {
            origin,
            traffic,
            region: Region::WHOLE,
            state: state.unwrap_or(State::default_for(&traffic)),
            measured: Figures {
                iops: figure("iops")?,
                mb_per_s: figure("mb_per_s")?,
                mean_latency_us: figure("mean_latency_us")?,
                p99_latency_us: figure("p99_latency_us")?,
                write_amplification: figure("write_amplification")?,
            },
        };
        let extent = |column| {
            self.read(record, column, |text| Extent::parse(&self.with_decimal_point(text)))
        };
        let after = extent("after")?;
        if after.is_some()
            && (traffic.kind() != StepKind::SequentialWrite || point.state != State::Fresh)
        {
            return Err(Complaint::new(
                "`after` is only for a sequential-write that began on a fresh drive",
            ));
        }
        Ok(Row { point, span: extent("span")?, after })
    }

    fn read_traffic(&self, record: &StringRecord) -> Result<Traffic, Complaint> {
        let is_blank = |column| Complaint::new(format!("{column} is blank"));
        let kind = self.read(record, "do", parse_kind)?.ok_or_else(|| is_blank("do"))?;
        let block_bytes =
            self.read(record, "block_size", parse_block)?.ok_or_else(|| is_blank("block_size"))?;
        let stated_reads =
            self.read(record, "reads", |text| Share::parse(&self.with_decimal_point(text)))?;
        let reads = kind.fixed_read_share().or(stated_reads).unwrap_or(Share::percent(50));
        if stated_reads.is_some_and(|stated| stated != reads) {
            return Err(Complaint::new(format!("a {} has {reads} reads", kind.name()))
                .help("for any other share, use random-mixed or sequential-mixed"));
        }

        let switches = [("true", true), ("false", false), ("yes", true), ("no", false)];
        let sync = self.read(record, "sync", |text| named("value", text, &switches))?;
        let traffic = Traffic {
            is_sequential: kind.access() == Some(Access::Sequential),
            reads,
            block_bytes,
            queue_depth: self
                .read(record, "queue_depth", |text| self.count(text, 1024))?
                .unwrap_or(1),
            workers: self.read(record, "workers", |text| self.count(text, 64))?.unwrap_or(1),
            sync: sync == Some(true) && reads != Share::ALL,
            hot_zone: self.read(record, "hot_zone", parse_hot_zone)?,
        };
        if traffic.is_sequential && traffic.hot_zone.is_some() {
            return Err(Complaint::new("only a random load can have a hot_zone"));
        }
        if traffic.outstanding() * block_bytes > GIB {
            return Err(Complaint::new(
                "block_size × queue_depth × workers is over the limit of 1GiB",
            ));
        }
        Ok(traffic)
    }

    fn count(&self, text: &str, max: u32) -> Result<u32, Complaint> {
        match self.decimal_mark.parse(text) {
            Ok(count) if count.fract() == 0.0 && count <= f64::from(max) => Ok(count as u32),
            _ => Err(Complaint::new(format!("`{text}` is not a whole number from 1 to {max}"))),
        }
    }

    /// Returns a size or a percentage as a plan would have it.
    fn with_decimal_point(&self, text: &str) -> String {
        let text = text.replace(['\u{a0}', '\u{202f}'], " ");
        // A comma before exactly three digits may separate thousands, and is then left to be
        // refused.
        let decimals = text
            .split_once(',')
            .map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        match self.decimal_mark {
            DecimalMark::Comma => text.replace(',', "."),
            DecimalMark::Unknown if decimals != Some(3) => text.replace(',', "."),
            _ => text,
        }
    }
}

/// Returns the one of the `known` columns that `name` probably stands for.
fn meant_column<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    match OTHER_NAMES.iter().find(|(other, _)| *other == name) {
        Some((_, column)) => Some(column),
        // A column may have a unit or an abbreviation after its name.
        None => nearest(name, known)
            .or(known.iter().copied().find(|column| name.starts_with(&format!("{column}_(")))),
    }
}

/// Returns the value that has the name `text`, in any case.
fn named<T: Copy>(noun: &str, text: &str, names: &[(&str, T)]) -> Result<T, Complaint> {
    let wanted = text.to_lowercase().replace([' ', '_'], "-");
    match names.iter().find(|(name, _)| *name == wanted) {
        Some((_, value)) => Ok(*value),
        None => Err(Complaint::unknown(noun, text, names.iter().map(|(name, _)| *name))),
    }
}

fn parse_kind(text: &str) -> Result<StepKind, Complaint> {
    let mut kinds = StepKind::NAMES.to_vec();
    kinds.retain(|(_, kind)| kind.is_workload() && !kind.is_trim_workload());
    named("load", text, &kinds)
}

fn parse_block(text: &str) -> Result<u64, Complaint> {
    let bytes = parse_block_size(text)?;
    if bytes == 0 || bytes > 64 * MIB || !bytes.is_multiple_of(512) {
        return Err(Complaint::new(format!("`{text}` cannot be a block size"))
            .help("use a multiple of 512 bytes, up to 64MiB, such as 4KiB"));
    }
    Ok(bytes)
}

fn parse_hot_zone(text: &str) -> Result<HotZone, Complaint> {
    let Some((ios, span)) = text.split_once("on") else {
        return Err(
            Complaint::new(format!("`{text}` is not a hot zone")).help("write it like 80% on 20%")
        );
    };
    Ok(HotZone { ios: Share::parse(ios)?, span: Share::parse(span)? })
}
