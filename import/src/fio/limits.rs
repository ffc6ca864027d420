//! Translates the options that limit a job: the range of its addresses, its time, and the amount of
//! I/O that it does.

use std::time::Duration;

use ssdrig_model::text::Complaint;
use ssdrig_model::units;

use super::addresses::Coverage;
use super::option_reader::{Directions, OptionReader};
use super::step_keys::StepKeys;
use super::values::{self, SECOND, SizeOrPercent};
use super::workload::JobWorkload;

/// When a job starts, and how long it may run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Timing {
    /// The earliest start, counted from the start of fio.
    pub start_delay: Duration,
    pub ramp_time: Duration,
    pub runtime: Option<Duration>,
    /// Whether only `runtime` ends the job.
    pub is_time_based: bool,
}

/// The options that give the size of a job's range, and the amount of its I/O.
pub(super) struct Sizes {
    size: Option<SizeOrPercent>,
    filesize: Option<SizeOrPercent>,
    io_size: Option<SizeOrPercent>,
    /// The bytes that `number_ios` stands for.
    number_ios_bytes: Option<u64>,
    loops: u64,
    coverage: Coverage,
    is_random: bool,
    /// Whether fio counts the reads that verify each pass towards `io_size`.
    counts_verifying: bool,
}

impl Timing {
    pub fn take(options: &mut OptionReader) -> Self {
        let start_delay = options.take_nonzero_time("startdelay", SECOND).unwrap_or_default();
        let ramp_time = options.take_nonzero_time("ramp_time", SECOND).unwrap_or_default();
        let runtime = options.take_nonzero_time("runtime", SECOND);
        let time_based = options.take_flag("time_based");
        if !ramp_time.is_zero() && !time_based {
            options.warn(
                "Without time_based, fio stops early if it reaches the job's size during \
                 ramp_time. The plan always warms up for the whole ramp_time.",
            );
        }
        Self { start_delay, ramp_time, runtime, is_time_based: time_based && runtime.is_some() }
    }

    pub fn push_keys(&self, keys: &mut StepKeys) {
        if !self.ramp_time.is_zero() {
            keys.push_duration("warmup", self.ramp_time);
        }
        if let Some(runtime) = self.runtime {
            keys.push_duration("duration", runtime);
        }
    }

    /// Returns how long the job runs, if that does not depend on the drive.
    pub fn fixed_length(&self) -> Option<Duration> {
        if self.is_time_based { Some(self.ramp_time + self.runtime?) } else { None }
    }
}

impl Sizes {
    /// Takes the options. `verifies` says whether the job reads back what it writes.
    pub fn take(
        options: &mut OptionReader,
        workload: &JobWorkload,
        coverage: Coverage,
        verifies: bool,
    ) -> Self {
        let is_random = workload.order.is_random();
        let size = options.take_size_or_percent("size");
        let filesize = options.take_size_or_percent("filesize");
        // `fill_device` only says to go on to the end of the device, as a step does anyway.
        options.take_flag("fill_device");

        // fio shares `size` among the files. Random I/O over all of them is like random I/O over
        // one. If the job names its files, it makes no others.
        let names_its_files = !options.peek_all("filename").is_empty();
        options.take("nrfiles", |text| {
            if values::parse_count(text)? <= 1
                || names_its_files
                || (is_random && filesize.is_none())
            {
                return Ok(());
            }
            Err(Complaint::new("the job takes turns among several files, and a step has one span"))
        });

        let number_ios = options.take_nonzero_count("number_ios");
        if number_ios.is_some() && workload.single_block_bytes.is_none() {
            options.warn(
                "The job has several block sizes, so the plan ends after the bytes that \
                 number_ios takes on average.",
            );
        }
        Self {
            size,
            filesize,
            io_size: options.take_size_or_percent("io_size"),
            number_ios_bytes: number_ios.map(|ios| ios.saturating_mul(workload.mean_block_bytes)),
            loops: options.take_nonzero_count("loops").unwrap_or(1),
            coverage,
            is_random,
            counts_verifying: verifies && workload.directions == Directions::Writes,
        }
    }

    pub fn has_several_loops(&self) -> bool {
        self.loops > 1
    }

    /// Whether the job ends after an amount of I/O that may leave most of its range untouched.
    pub fn may_touch_little(&self) -> bool {
        let (amount, range) = match self.filesize {
            Some(filesize) => (self.io_size.or(self.size), Some(filesize)),
            None => (self.io_size, self.size),
        };
        let amounts = [amount.and_then(SizeOrPercent::bytes), self.number_ios_bytes];
        let range_bytes = range.and_then(SizeOrPercent::bytes).unwrap_or(u64::MAX);
        amounts.into_iter().flatten().any(|bytes| bytes < range_bytes)
    }

    /// Adds `span` and `bytes` for a stream that starts at `offset`, and holds `copies` of the job.
    /// Returns the bytes that one copy transfers in a pass, if they do not depend on the drive.
    pub fn push_keys(
        &self,
        options: &mut OptionReader,
        timing: &Timing,
        offset: Option<SizeOrPercent>,
        copies: u64,
        keys: &mut StepKeys,
    ) -> Option<u64> {
        let mut span = self.span(options, timing, offset);
        let mut per_loop = self.io_per_loop(options, span);

        // The zones start at the start of the range, and need not fill it.
        if let Some(zoned_bytes) = self.coverage.zoned_bytes {
            per_loop = per_loop.of(span);
            if matches!(per_loop, SizeOrPercent::Percent(_)) && !timing.is_time_based {
                options.refuse_job(
                    "`zoned_abs` can be imported only if the job ends after a time or a size in \
                     bytes",
                );
            }
            span = Some(SizeOrPercent::Bytes(zoned_bytes));
        }

        if let Some(span) = span {
            keys.push_string("span", &span.to_string());
        }
        timing.push_keys(keys);
        if !timing.is_time_based {
            let total = match self.io_in_all_loops(per_loop, span).times(copies) {
                SizeOrPercent::Bytes(bytes) => units::format_size(bytes),
                SizeOrPercent::Percent(percent) => {
                    let share =
                        if self.io_size.is_none() { self.coverage.share_per_pass } else { 1.0 };
                    // The multiple is rounded down, because a step rounds up to whole blocks.
                    format!("{}x", (percent as f64 * share * 1e7).floor() / 1e9)
                }
            };
            keys.push_string("bytes", &total);
        }

        let pass_bytes = [span, Some(per_loop.of(span))].into_iter().flatten();
        pass_bytes.filter_map(SizeOrPercent::bytes).min()
    }

    /// Returns how much I/O one copy of the job does, if one loop by itself would do `per_loop`.
    fn io_in_all_loops(
        &self,
        per_loop: SizeOrPercent,
        span: Option<SizeOrPercent>,
    ) -> SizeOrPercent {
        // A loop ends with its pass over the range. Only after the last loop does fio go on until
        // it has reached `io_size`.
        if let (Some(io_bytes), Some(span_bytes)) =
            (per_loop.of(span).bytes(), span.and_then(SizeOrPercent::bytes))
            && io_bytes > span_bytes
            && self.has_several_loops()
            && self.coverage.visits_each_block_once
        {
            return SizeOrPercent::Bytes(io_bytes.max(span_bytes.saturating_mul(self.loops)));
        }
        per_loop.times(self.loops)
    }

    /// Returns the size of the range of addresses, or `None` if it reaches the end of the drive.
    fn span(
        &self,
        options: &mut OptionReader,
        timing: &Timing,
        offset: Option<SizeOrPercent>,
    ) -> Option<SizeOrPercent> {
        let Some(SizeOrPercent::Bytes(file_bytes)) = self.filesize else {
            return self.size.or(self.filesize);
        };
        // `filesize` is where the range ends. `size` is then only the amount of I/O, but one pass
        // in order gets no further than that.
        let start_bytes = offset.and_then(SizeOrPercent::bytes).unwrap_or(0);
        if start_bytes >= file_bytes {
            options.refuse_job("`offset` is past the end of `filesize`");
            return None;
        }
        let available_bytes = file_bytes - start_bytes;
        let is_one_pass_in_order =
            !self.is_random && !timing.is_time_based && self.io_size.is_none();
        let span_bytes = match self.size {
            Some(SizeOrPercent::Bytes(bytes)) if is_one_pass_in_order => bytes,
            Some(percent @ SizeOrPercent::Percent(_)) => percent.of(self.filesize).bytes()?,
            _ => available_bytes,
        };
        Some(SizeOrPercent::Bytes(span_bytes.min(available_bytes)))
    }

    /// Returns how much I/O one copy of the job does in one loop. A percentage in the result is a
    /// percentage of the `span`.
    fn io_per_loop(
        &self,
        options: &mut OptionReader,
        span: Option<SizeOrPercent>,
    ) -> SizeOrPercent {
        use SizeOrPercent::{Bytes, Percent};

        let amount = match (self.io_size, self.size, span) {
            // fio starts a pass only while its writes and their verifying fall short of `io_size`.
            (Some(Bytes(io_bytes)), _, Some(Bytes(span_bytes)))
                if self.counts_verifying && self.coverage.visits_each_block_once =>
            {
                let passes = io_bytes.div_ceil(span_bytes.max(1)).div_ceil(2);
                Bytes(io_bytes.min(passes.saturating_mul(span_bytes)))
            }
            (Some(io_size), ..) => io_size,
            (None, Some(Bytes(bytes)), Some(Bytes(span_bytes))) if bytes < span_bytes => {
                Bytes(bytes)
            }
            _ => Percent(100),
        };
        let Some(number_ios_bytes) = self.number_ios_bytes else { return amount };

        // The job ends at `number_ios` or at its size, whichever comes first.
        match amount.of(span) {
            Bytes(bytes) if bytes < number_ios_bytes => return amount,
            Percent(_) if self.io_size.or(span).is_some_and(|size| size != Percent(100)) => {
                options.warn(
                    "The plan always sends number_ios I/Os. fio stops sooner if the job's share \
                     of the drive holds fewer blocks.",
                );
            }
            _ => {}
        }
        Bytes(number_ios_bytes)
    }
}
