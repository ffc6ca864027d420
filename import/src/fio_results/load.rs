//! Works out what load a job sent, from its options. fio's echo of the options can mislead, so a
//! setting is believed only if the job's figures agree with it.

use ssdrig_model::measurement::{Measurement, Tally};
use ssdrig_model::plan::{Coordinate, Point, StepKind, Workload};
use ssdrig_model::units::{Share, parse_block_size};

use super::options::{JobOptions, cut};

/// The `do` of a job whose kind of load is not known, or is not one of ours.
const UNKNOWN_KIND: &str = "fio-job";

/// The values of `rw`, each with our kind of step.
const KINDS: [(&str, StepKind); 9] = [
    ("read", StepKind::SequentialRead),
    ("write", StepKind::SequentialWrite),
    ("rw", StepKind::SequentialMixed),
    ("readwrite", StepKind::SequentialMixed),
    ("trim", StepKind::SequentialTrim),
    ("randread", StepKind::RandomRead),
    ("randwrite", StepKind::RandomWrite),
    ("randrw", StepKind::RandomMixed),
    ("randtrim", StepKind::RandomTrim),
];

/// The engines that wait for each I/O, and so ignore `iodepth`.
const SYNCHRONOUS_ENGINES: [&str; 7] =
    ["sync", "psync", "vsync", "pvsync", "pvsync2", "mmap", "splice"];

/// The other engines whose I/O goes through the page cache unless it is direct.
const ASYNCHRONOUS_FILE_ENGINES: [&str; 5] =
    ["libaio", "aio", "io_uring", "posixaio", "windowsaio"];

/// The options that make a load more than a [`Workload`] describes, each with its harmless value.
const COMPLICATIONS: [(&str, &str); 12] = [
    ("bssplit", ""),
    ("bsrange", ""),
    ("random_distribution", "random"),
    ("percentage_random", "100"),
    ("rate", "0"),
    ("rate_iops", "0"),
    ("thinktime", "0"),
    ("latency_target", "0"),
    ("read_iolog", ""),
    ("zonemode", "none"),
    ("trim_percentage", "0"),
    ("sync_file_range", ""),
];

/// The most that is shown of an option's value in a step's title.
const MAX_COORDINATE_CHARS: usize = 40;

/// What is known of the load that a job sent.
#[derive(Debug)]
pub(super) struct Load {
    pub kind_name: &'static str,
    /// The settings that are known, under the names of a plan's keys where there are such keys.
    pub point: Point,
    /// The load, if all of it is known and it is a simple one.
    pub workload: Option<Workload>,
}

impl Load {
    pub fn unknown() -> Self {
        Self { kind_name: UNKNOWN_KIND, point: Point::default(), workload: None }
    }

    /// Describes the load of a job that has these `options`, ran in `workers` copies, and measured
    /// `measurement`. `queue_depth` is `None` if it is not known.
    pub fn new(
        options: &JobOptions,
        workers: Option<u32>,
        queue_depth: Option<u32>,
        measurement: &Measurement,
    ) -> Self {
        let Some(kind) =
            kind(options).filter(|kind| has_directions_of(*kind, measurement, options))
        else {
            return Self::unknown();
        };
        let reads = kind.fixed_read_share().or_else(|| read_share(options));
        let most_in_flight = u64::from(queue_depth.unwrap_or(1)) * u64::from(workers.unwrap_or(1));
        let block_bytes = block_bytes(options, measurement, most_in_flight);

        let complications = complications(options);
        let workload = Workload {
            kind,
            block_bytes: block_bytes.unwrap_or(0),
            queue_depth: queue_depth.unwrap_or(0),
            workers: workers.unwrap_or(0),
            reads: reads.unwrap_or(Share::percent(50)),
            sync: options.is_on("sync"),
            flush_every: ["fsync", "fdatasync"].iter().find_map(|name| count(options.get(name)?)),
        }
        .normalised();

        // The settings that are not known have placeholders above, which must not be shown.
        let mut point = workload.point();
        let full_length = point.0.len();
        point.0.retain(|coordinate| coordinate.number != Some(0));
        if reads.is_none() {
            point = point.without("reads");
        }
        let is_simple = complications.is_empty() && point.0.len() == full_length;

        // With the kind in the point, two jobs of one name meet in a comparison only if they are
        // alike.
        let kind_name = workload.kind.name();
        Self {
            kind_name,
            point: Point(
                [vec![Coordinate::text("do", kind_name)], complications, point.0].concat(),
            ),
            workload: if is_simple { Some(workload) } else { None },
        }
    }
}

/// Returns the kind of load that the options ask for, if it is one of ours.
pub(super) fn kind(options: &JobOptions) -> Option<StepKind> {
    if options.is_empty() || options.get("read_iolog").is_some() {
        return None;
    }
    let (_, rw) = options.last_of(&["rw", "readwrite"]).unwrap_or(("rw", "read"));
    let pattern = rw.split(':').next()?;
    KINDS.iter().find(|(name, _)| *name == pattern).map(|(_, kind)| *kind)
}

/// Whether the job did no I/O in a direction that its `kind` lacks.
fn has_directions_of(kind: StepKind, measurement: &Measurement, options: &JobOptions) -> bool {
    let tallies = &measurement.tallies;
    let has_reads = tallies.read.ios > 0 && !reads_only_to_verify(options);
    let has_writes = tallies.write.ios > 0;
    match kind {
        StepKind::SequentialRead | StepKind::RandomRead => !has_writes && tallies.trim.ios == 0,
        StepKind::SequentialWrite | StepKind::RandomWrite => !has_reads,
        StepKind::SequentialTrim | StepKind::RandomTrim => !has_reads && !has_writes,
        _ => true,
    }
}

/// Whether the job writes, and then reads its data back.
pub(super) fn reads_only_to_verify(options: &JobOptions) -> bool {
    matches!(kind(options), Some(StepKind::SequentialWrite | StepKind::RandomWrite))
        && verifies(options)
}

pub(super) fn verifies(options: &JobOptions) -> bool {
    let has_method = options.is_on("verify") || options.is_on("verify_pattern");
    has_method && options.get("do_verify") != Some("0")
}

/// Returns the name of the job's engine, unless fio recorded no options.
pub(super) fn engine(options: &JobOptions) -> Option<&str> {
    if options.is_empty() { None } else { Some(options.get("ioengine").unwrap_or("psync")) }
}

/// Whether the job's I/O is known to have gone through the page cache.
pub(super) fn is_buffered(options: &JobOptions) -> bool {
    let uses_files = engine(options).is_some_and(|engine| {
        SYNCHRONOUS_ENGINES.contains(&engine) || ASYNCHRONOUS_FILE_ENGINES.contains(&engine)
    });
    let is_direct = match options.last_of(&["direct", "buffered"]) {
        Some(("direct", value)) => value != "0",
        Some((_, value)) => value == "0",
        None => false,
    };
    uses_files && !is_direct
}

/// Parses a count above zero.
pub(super) fn count(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|count| *count > 0)
}

pub(super) fn queue_depth(options: &JobOptions) -> Option<u32> {
    if SYNCHRONOUS_ENGINES.contains(&engine(options)?) {
        return Some(1);
    }
    count(options.get("iodepth").unwrap_or("1"))
}

/// Whether the options ask for something that keeps the job's queue from staying full.
pub(super) fn may_let_queue_drain(options: &JobOptions) -> bool {
    let is_batching = |name: &str| name.starts_with("iodepth_batch") || name == "iodepth_low";
    !complications(options).is_empty()
        || options.iter().any(|(name, value)| is_batching(name) && value != "1")
}

fn read_share(options: &JobOptions) -> Option<Share> {
    let (name, value) =
        options.last_of(&["rwmixread", "rwmixwrite"]).unwrap_or(("rwmixread", "50"));
    let percent = value.trim_end_matches('%').parse().ok().filter(|percent| *percent <= 100)?;
    Some(Share::percent(if name == "rwmixread" { percent } else { 100 - percent }))
}

/// Returns the one block size of all the job's I/Os, if they have one.
///
/// The option's unit depends on `kb_base` and on fio's version, and a global value may belong to
/// another job. So the size that the figures give is preferred, if it is exact. After a `ramp_time`
/// it is not, because the bytes include those of up to `most_in_flight` I/Os that are not counted.
fn block_bytes(
    options: &JobOptions,
    measurement: &Measurement,
    most_in_flight: u64,
) -> Option<u32> {
    if options.is_on("bssplit") || options.is_on("bsrange") {
        return None;
    }
    let mut tallies =
        vec![measurement.tallies.read, measurement.tallies.write, measurement.headline()];
    tallies.retain(|tally| tally.ios > 0);
    let is_counted = measurement.fio.as_ref().is_some_and(|job| job.has_counts());

    let (_, text) = options.last_of(&["bs", "blocksize"]).unwrap_or(("bs", "4k"));
    let first_size = text.split(',').find(|size| !size.is_empty())?;
    let stated_bytes = parse_block_size(first_size).ok().filter(|bytes| *bytes > 0);

    let mean_bytes = tallies.first().map_or(0, |tally| tally.bytes / tally.ios);
    let is_exact = |tally: &Tally| Some(tally.bytes) == tally.ios.checked_mul(mean_bytes);
    // A mean that is far from the stated size comes from a group of jobs with different sizes.
    let is_plausible = stated_bytes.is_none_or(|stated| stated.abs_diff(mean_bytes) < stated / 10);
    if is_counted && mean_bytes > 0 && is_plausible && tallies.iter().all(is_exact) {
        return mean_bytes.try_into().ok();
    }

    let stated_bytes = stated_bytes?;
    let agrees = |tally: &Tally| {
        // A count that was estimated from whole IOPS may be well short of the real one.
        let slack = if is_counted { tally.ios / 100 } else { tally.ios / 10 };
        (tally.bytes / stated_bytes).abs_diff(tally.ios) <= most_in_flight + slack
    };
    if tallies.iter().all(agrees) { stated_bytes.try_into().ok() } else { None }
}

/// Returns the options that make the load more than a simple one, under fio's names.
fn complications(options: &JobOptions) -> Vec<Coordinate> {
    let mut found = Vec::new();
    for (name, value) in options.iter() {
        let is_complication = match name {
            // A suffix, as in `read:4k`, changes the addresses.
            "rw" | "readwrite" => value.contains(':'),
            // The reads then count in the job's figures, and in no step of ours.
            "verify" | "verify_pattern" => verifies(options),
            _ => COMPLICATIONS.iter().any(|(known, harmless)| *known == name && *harmless != value),
        };
        if is_complication {
            found.push(coordinate(name, value));
        }
    }
    found
}

/// Makes a coordinate from one of fio's options.
pub(super) fn coordinate(name: &str, value: &str) -> Coordinate {
    Coordinate::text(name, cut(value, MAX_COORDINATE_CHARS))
}
