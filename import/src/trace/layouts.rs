//! The trace formats in which each line is one request, given as columns. They differ only in the
//! order of the columns, their units, and their words for a read and a write.

use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat};

use super::TraceOp;

/// What a column holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Time,
    Op,
    Offset,
    Length,
    /// How long the request took, in the unit of the times.
    ResponseTime,
    /// A number that identifies the request's device or volume, or a part of that identity.
    Device,
    /// A name that is part of the device's identity.
    Host,
    /// The name of the program that sent the request, which may have spaces in it.
    Program,
    Ignored,
}

impl Column {
    /// Whether a replay cannot do without this column, if the format has it.
    pub fn is_needed(self) -> bool {
        matches!(self, Self::Time | Self::Op | Self::Offset | Self::Length | Self::ResponseTime)
    }
}

/// How a format says what a request does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpCode {
    /// One word means a read, and the other a write.
    Words { read: &'static str, write: &'static str },
    /// A hexadecimal number, whose lowest bit is set for a read.
    Flags,
    /// The operation code of a SCSI command, in hexadecimal.
    Scsi,
}

/// One format's columns and units.
pub(super) struct Layout {
    pub format: TraceFormat,
    /// The columns in their published order, each with its name in a header. A name is in lower
    /// case, and has no spaces or underscores.
    pub columns: &'static [(&'static str, Column)],
    /// Whether a row may go on after those columns.
    pub allows_more_columns: bool,
    /// Whether spaces separate the columns. Otherwise a comma or the like does.
    pub uses_spaces: bool,
    pub op_code: OpCode,
    /// The unit of the times, or `None` if files differ and the unit must be guessed.
    pub time_unit: Option<TimeUnit>,
    pub offset_unit: AddressUnit,
    pub length_unit: AddressUnit,
    /// Whether files differ in the unit of their addresses, so that `offset_unit` is an assumption.
    pub is_address_unit_assumed: bool,
    /// Whether a request may have a length of 0. Such a request is left out.
    pub allows_empty_requests: bool,
    /// Whether a row looks like those of the published files. This chooses between the formats
    /// whose rows are nothing but five numbers.
    pub is_typical: fn(&[&str]) -> bool,
}

const R_OR_W: OpCode = OpCode::Words { read: "r", write: "w" };

pub(super) static LAYOUTS: [Layout; 7] = [
    Layout {
        format: TraceFormat::Msr,
        columns: &[
            ("timestamp", Column::Time),
            ("hostname", Column::Host),
            ("disknumber", Column::Host),
            ("type", Column::Op),
            ("offset", Column::Offset),
            ("size", Column::Length),
            ("responsetime", Column::ResponseTime),
        ],
        allows_more_columns: true,
        uses_spaces: false,
        op_code: OpCode::Words { read: "read", write: "write" },
        time_unit: Some(TimeUnit::Ticks),
        offset_unit: AddressUnit::BYTES,
        length_unit: AddressUnit::BYTES,
        is_address_unit_assumed: false,
        allows_empty_requests: false,
        is_typical: |_| true,
    },
    // SPC's specification leaves the size of a block to each trace's own description.
    Layout {
        format: TraceFormat::Spc,
        columns: &[
            ("asu", Column::Device),
            ("lba", Column::Offset),
            ("size", Column::Length),
            ("opcode", Column::Op),
            ("timestamp", Column::Time),
        ],
        allows_more_columns: true,
        uses_spaces: false,
        op_code: R_OR_W,
        time_unit: Some(TimeUnit::Seconds),
        offset_unit: AddressUnit::SECTORS,
        length_unit: AddressUnit::BYTES,
        is_address_unit_assumed: true,
        allows_empty_requests: true,
        is_typical: |_| true,
    },
    Layout {
        format: TraceFormat::Alibaba,
        columns: &[
            ("deviceid", Column::Device),
            ("opcode", Column::Op),
            ("offset", Column::Offset),
            ("length", Column::Length),
            ("timestamp", Column::Time),
        ],
        allows_more_columns: false,
        uses_spaces: false,
        op_code: R_OR_W,
        time_unit: Some(TimeUnit::Microseconds),
        offset_unit: AddressUnit::BYTES,
        length_unit: AddressUnit::BYTES,
        is_address_unit_assumed: false,
        allows_empty_requests: true,
        // Other cloud traces have the same kinds of column, but their times are in other units.
        is_typical: |cells| is_unix_time(cells[4], 16),
    },
    Layout {
        format: TraceFormat::Tencent,
        columns: &[
            ("timestamp", Column::Time),
            ("offset", Column::Offset),
            ("size", Column::Length),
            ("iotype", Column::Op),
            ("volumeid", Column::Device),
        ],
        allows_more_columns: false,
        uses_spaces: false,
        op_code: OpCode::Words { read: "0", write: "1" },
        time_unit: Some(TimeUnit::Seconds),
        offset_unit: AddressUnit::SECTORS,
        length_unit: AddressUnit::SECTORS,
        is_address_unit_assumed: false,
        allows_empty_requests: true,
        is_typical: |cells| is_unix_time(cells[0], 10),
    },
    // A row ends with hashes of the request's data, which a replay does not use.
    Layout {
        format: TraceFormat::Fiu,
        columns: &[
            ("ts", Column::Time),
            ("pid", Column::Ignored),
            ("process", Column::Program),
            ("lba", Column::Offset),
            ("size", Column::Length),
            ("op", Column::Op),
            ("major", Column::Device),
            ("minor", Column::Device),
        ],
        allows_more_columns: true,
        uses_spaces: true,
        op_code: R_OR_W,
        time_unit: Some(TimeUnit::Nanoseconds),
        offset_unit: AddressUnit::SECTORS,
        length_unit: AddressUnit::SECTORS,
        is_address_unit_assumed: false,
        allows_empty_requests: true,
        is_typical: |_| true,
    },
    Layout {
        format: TraceFormat::CloudPhysics,
        columns: &[
            ("version", Column::Ignored),
            ("time", Column::Time),
            ("op", Column::Op),
            ("size", Column::Length),
            ("lbn", Column::Offset),
        ],
        allows_more_columns: false,
        uses_spaces: false,
        op_code: OpCode::Scsi,
        time_unit: None,
        offset_unit: AddressUnit::SECTORS,
        length_unit: AddressUnit::BYTES,
        is_address_unit_assumed: false,
        allows_empty_requests: true,
        is_typical: |cells| matches!(cells[0], "1" | "2") && !matches!(cells[3], "0" | "1"),
    },
    // Several trace replayers use these columns too, but count in bytes.
    Layout {
        format: TraceFormat::DiskSim,
        columns: &[
            ("time", Column::Time),
            ("device", Column::Device),
            ("sector", Column::Offset),
            ("count", Column::Length),
            ("flags", Column::Op),
        ],
        allows_more_columns: false,
        uses_spaces: true,
        op_code: OpCode::Flags,
        time_unit: None,
        offset_unit: AddressUnit::SECTORS,
        length_unit: AddressUnit::SECTORS,
        is_address_unit_assumed: true,
        allows_empty_requests: false,
        is_typical: |_| true,
    },
];

/// Whether `cell` is a recent time since 1970, in a unit that gives it this many `digits`.
fn is_unix_time(cell: &str, digits: usize) -> bool {
    cell.len() == digits && !cell.contains('.')
}

/// What a row's operation code says.
pub(super) enum RowKind {
    Request(TraceOp),
    /// The row is a command that moves no data, such as SCSI's INQUIRY.
    OtherCommand,
}

impl OpCode {
    /// Returns `None` if `cell` is not an operation code of this kind.
    pub fn parse(self, cell: &str) -> Option<RowKind> {
        let hexadecimal = || u32::from_str_radix(cell.trim_start_matches("0x"), 16).ok();
        let op = match self {
            Self::Words { read, .. } if cell == read => TraceOp::Read,
            Self::Words { write, .. } if cell == write => TraceOp::Write,
            Self::Words { .. } => return None,
            Self::Flags if hexadecimal()? & 1 != 0 => TraceOp::Read,
            Self::Flags => TraceOp::Write,
            // Each command has forms of several lengths. WRITE AND VERIFY counts as a write. UNMAP
            // is not a TRIM here, because its addresses are in data that the trace does not have.
            Self::Scsi => match hexadecimal()? {
                0x08 | 0x28 | 0xa8 | 0x88 => TraceOp::Read,
                0x0a | 0x2a | 0xaa | 0x8a | 0x2e | 0xae | 0x8e => TraceOp::Write,
                0x35 | 0x91 => TraceOp::Flush,
                0..=0xff => return Some(RowKind::OtherCommand),
                _ => return None,
            },
        };
        Some(RowKind::Request(op))
    }
}
