//! The arguments of `ssdrig trace`.

use clap::{Args, Subcommand};
use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat, TraceOptions};

#[derive(Debug, Subcommand)]
pub enum TraceCommand {
    /// Summarise a trace's reads and writes, their sizes, and its queue depth.
    #[command(after_help = "Example: ssdrig trace stats synthetic-2011-heavy")]
    Stats(TraceStatsArgs),
}

#[derive(Debug, Args)]
pub struct TraceStatsArgs {
    /// A built-in trace's name, or a file, which may be compressed with gzip, bzip2, xz or zstd.
    pub file: String,
    /// The file's format, if it cannot be detected: fio-iolog-2, fio-iolog-3, blkparse,
    /// msr-cambridge, spc, alibaba, tencent, fiu, cloudphysics, disksim or mqsim.
    #[arg(long, value_parser = TraceFormat::parse)]
    format: Option<TraceFormat>,
    /// What the file's offsets count, if not what its format says: bytes, sectors, or blocks of a
    /// size such as 4KiB. It applies to lengths too, if the format gives both in one unit.
    #[arg(long, value_name = "UNIT", value_parser = AddressUnit::parse)]
    address_unit: Option<AddressUnit>,
    /// The unit of the file's times, if not what its format says: ns, 100ns, us, ms or s.
    #[arg(long, value_name = "UNIT", value_parser = TimeUnit::parse)]
    time_unit: Option<TimeUnit>,
}

impl TraceStatsArgs {
    pub fn options(&self) -> TraceOptions {
        let Self { format, address_unit, time_unit, file: _ } = *self;
        TraceOptions { format, address_unit, time_unit }
    }
}
