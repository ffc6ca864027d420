//! One job's options as the keys of a step.

use ssdrig_model::text::Complaint;
use ssdrig_model::units::{duration, size};

use super::ini::Section;
use super::options::{self, QUEUEING_ENGINES, WAITING_ENGINES};
use super::{Problem, quoted, values};

const MAX_NUMJOBS: u64 = 64;
const MAX_DEPTH: u64 = 1024;

/// Each key with its value in TOML.
type Keys = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub(super) struct Job {
    pub name: String,
    pub line: usize,
    pub filename: Option<String>,
    /// Whether it starts only once those before it have ended.
    pub waits: bool,
    /// More than one where `numjobs` cannot be workers.
    pub streams: Vec<Keys>,
    pub flushes_after: bool,
    pub verifies_after: bool,
    /// Whether it checks what an earlier job wrote.
    pub verifies_reads: bool,
    pub writes: bool,
    /// How many copies of it fio would run.
    pub numjobs: u64,
    pub comments: Vec<String>,
    pub warnings: Vec<String>,
}

/// A size, or a percentage of the drive.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Extent {
    Bytes(u64),
    Percent(u64),
}

/// Takes options out of a section as they are understood.
struct Reader<'a> {
    section: Section,
    problems: &'a mut Vec<Problem>,
    kb_base: u64,
    /// Whether the job reads, and whether it writes.
    directions: [bool; 2],
}

impl Job {
    pub fn read(section: Section, problems: &mut Vec<Problem>) -> Option<Self> {
        let filename = section.options.get("filename").map(|it| it.value.clone());
        let mut job =
            Self { name: section.name.clone(), line: section.line, filename, ..Self::default() };
        let known = problems.len();
        let mut reader = Reader { section, problems, kb_base: 1024, directions: [true, false] };
        job.name = reader.section.options.shift_remove("name").map_or(job.name, |it| it.value);
        job.waits = reader.switch("stonewall");
        reader.kb_base = reader
            .take("kb_base", |it| choose(it, &[("1024", 1024), ("1000", 1000)]))
            .unwrap_or(1024);
        job.numjobs = reader.take("numjobs", |it| up_to(it, MAX_NUMJOBS)).unwrap_or(1);
        if let [true, false] = ["ramp_time", "time_based"]
            .map(|it| reader.section.options.get(it).is_some_and(|it| it.value != "0"))
        {
            job.warnings.push(
                "Without time_based, fio may reach the job's size within its ramp_time, and stop. \
                 The plan warms up for all of that time."
                    .to_owned(),
            );
        }
        job.streams = reader.streams(job.numjobs, &mut job.warnings);
        let writes = reader.directions[1];
        job.flushes_after =
            (reader.switch("end_fsync") | reader.switch("fsync_on_close")) && writes;
        let checks = reader.take("do_verify", values::count) != Some(0);
        let verify = |it: &str| match it {
            "0" | "none" | "null" => Ok(false),
            _ => Ok(checks),
        };
        let verifies = reader.take("verify", verify).unwrap_or(false);
        (job.writes, job.verifies_after, job.verifies_reads) =
            (writes, verifies && writes, verifies && !writes);
        job.streams
            .iter_mut()
            .filter(|_| job.verifies_reads)
            .for_each(|keys| keys.push(("verify", "true".to_owned())));
        job.warnings.extend(job.verifies_after.then(|| {
            "The plan verifies once, after the job, where fio does after each pass.".to_owned()
        }));
        if !["direct", "buffered"].iter().any(|it| reader.section.options.contains_key(*it)) {
            job.warnings.push(
                "Without direct=1, fio measures the page cache. The plan uses direct I/O."
                    .to_owned(),
            );
        }
        job.comments = reader.finish();
        (problems.len() == known).then_some(job)
    }
}

impl Reader<'_> {
    fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        let setting = self.section.options.shift_remove(name)?;
        let named = |Complaint { cause, help }| Complaint {
            cause: format!("`{}` cannot be imported: {cause}", setting.spelling),
            help,
        };
        read(&setting.value.to_lowercase())
            .map_err(|it| self.problems.push((setting.line, named(it))))
            .ok()
    }

    fn switch(&mut self, name: &str) -> bool {
        self.take(name, values::count).is_some_and(|it| it > 0)
    }

    /// The value for whichever of reads and writes the job does, which must be the same for both.
    fn directed<T: PartialEq>(
        &mut self,
        name: &str,
        read: impl Fn(&str) -> Result<T, Complaint>,
    ) -> Option<T> {
        let directions = self.directions;
        let same = |text: &str| {
            let used = values::by_direction(text)
                .into_iter()
                .zip(directions)
                .filter(|(_, is_used)| *is_used);
            let mut found: Vec<_> =
                used.map(|(value, _)| value.map(&read).transpose()).collect::<Result<_, _>>()?;
            found.dedup();
            found
                .pop()
                .filter(|_| found.is_empty())
                .ok_or_else(|| Complaint::new("a step has one value for its reads and its writes"))
        };
        self.take(name, same).flatten()
    }

    fn extent(&mut self, name: &str) -> Option<Extent> {
        let kb_base = self.kb_base;
        let read = |it: &str| {
            if it.ends_with('%') {
                values::percent(it).map(Extent::Percent)
            } else {
                values::size(it, kb_base).map(Extent::Bytes)
            }
        };
        self.take(name, read).filter(|it| !matches!(it, Extent::Bytes(0) | Extent::Percent(0)))
    }

    fn refuse(&mut self, cause: &str) {
        self.problems.push((self.section.line, Complaint::new(cause)));
    }

    fn streams(&mut self, jobs: u64, warnings: &mut Vec<String>) -> Vec<Keys> {
        let kinds = [
            ("read", "sequential-read"),
            ("write", "sequential-write"),
            ("rw", "sequential-mixed"),
            ("readwrite", "sequential-mixed"),
            ("randread", "random-read"),
            ("randwrite", "random-write"),
            ("randrw", "random-mixed"),
        ];
        let kind = self.take("rw", |it| choose(it, &kinds)).unwrap_or(kinds[0].1);
        let is_random = kind.starts_with("random");
        self.directions = [!kind.ends_with("write"), !kind.ends_with("read")];
        let mut keys = vec![("do", quoted(kind))];
        self.mix(&mut keys);
        let sizes = self.block_sizes(&mut keys);
        let is_engine = |it: &str| {
            choose(
                it,
                &[WAITING_ENGINES.map(|it| (it, false)), QUEUEING_ENGINES.map(|it| (it, true))]
                    .concat(),
            )
        };
        let queues = self.take("ioengine", is_engine).unwrap_or(false);
        let depth = self.take("iodepth", |it| up_to(it, MAX_DEPTH)).unwrap_or(1);
        if !queues && depth > 1 {
            warnings.push(format!(
                "fio's engine here waits for each I/O, so iodepth={depth} really is a depth of 1."
            ));
        }
        keys.push(("queue_depth", if queues { depth } else { 1 }.to_string()));
        self.addresses(is_random, &sizes, &mut keys);
        self.data(&mut keys);

        // Each of numjobs does all of the job, over the same addresses. At random that is what
        // workers do between them, given that many times the bytes.
        let offset = self.extent("offset");
        let increment = self.extent("offset_increment");
        let workers = if is_random && increment.is_none() { jobs } else { 1 };
        keys.extend((workers > 1).then(|| ("workers", workers.to_string())));
        self.limits(workers, &sizes, &mut keys);
        let stream = |index: u64| {
            let offset = match (offset, increment) {
                (_, None) => offset,
                (None, Some(step)) => Some(step.times(index)),
                (Some(Extent::Bytes(first)), Some(Extent::Bytes(step))) => {
                    Some(Extent::Bytes(first.saturating_add(step.saturating_mul(index))))
                }
                (Some(Extent::Percent(first)), Some(Extent::Percent(step))) => {
                    Some(Extent::Percent(first + step * index))
                }
                _ => return None,
            };
            Some(keys.iter().cloned().chain(offset.map(|it| ("offset", it.toml()))).collect())
        };
        (0..jobs / workers).map(stream).collect::<Option<_>>().unwrap_or_else(|| {
            self.refuse("`offset` and `offset_increment` must both be sizes, or both percentages");
            Vec::new()
        })
    }

    /// Of the two ways to give the mix, the later stands.
    fn mix(&mut self, keys: &mut Keys) {
        let place = |name| self.section.options.get_index_of(name);
        let by_writes = place("rwmixwrite") > place("rwmixread");
        let reads = self.take("rwmixread", values::percent);
        let writes = self.take("rwmixwrite", values::percent);
        let reads = if by_writes { writes.map(|it| 100 - it) } else { reads };
        keys.extend(
            (self.directions == [true; 2])
                .then(|| ("reads", format!("\"{}%\"", reads.unwrap_or(50)))),
        );
    }

    fn block_sizes(&mut self, keys: &mut Keys) -> Vec<u64> {
        let kb_base = self.kb_base;
        let single = self.directed("bs", |it| values::size(it, kb_base)).unwrap_or(4096);
        let single =
            self.directed("bsrange", |it| values::narrow_range(it, kb_base)).unwrap_or(single);
        let mut sizes = self
            .directed("bssplit", |it| values::split_sizes(it, kb_base))
            .unwrap_or(vec![(single, 1)]);
        if let Some((odd, _)) =
            sizes.iter().find(|(bytes, _)| *bytes == 0 || !bytes.is_multiple_of(512))
        {
            self.refuse(&format!(
                "`bs` is {odd} bytes, which direct I/O cannot take; to fio, 4k is 4096 and 4KiB \
                 is 4000"
            ));
        }
        sizes.sort_unstable();
        // In a plan's block size, every unit is a power of 1024.
        let spell = |bytes: u64| {
            quoted(&if bytes.is_multiple_of(1024) {
                format!("{}KiB", bytes / 1024)
            } else {
                format!("{bytes}B")
            })
        };
        let weights: Vec<_> =
            sizes.iter().map(|(bytes, weight)| format!("{} = {weight}", spell(*bytes))).collect();
        keys.push((
            "block_size",
            if let [(bytes, _)] = sizes[..] {
                spell(bytes)
            } else {
                format!("{{ {} }}", weights.join(", "))
            },
        ));
        sizes.into_iter().map(|(bytes, _)| bytes).collect()
    }

    fn addresses(&mut self, is_random: bool, sizes: &[u64], keys: &mut Keys) {
        let kb_base = self.kb_base;
        let zone = |zone: &str| {
            let (ios, span) =
                zone.split_once('/').ok_or_else(|| Complaint::new("a zone is ACCESS/SIZE"))?;
            Ok(format!(
                "{{ ios = \"{}%\", span = \"{}%\" }}",
                values::percent(ios)?,
                values::percent(span)?
            ))
        };
        // A last zone with no size is the rest of the span, which a plan gives the rest of the I/Os.
        let is_rest = |zone: &str, all: &str| {
            zone.ends_with('/') && all.matches('/').count() > 1 && !all.contains("/:")
        };
        let zones = |it: &str| match it.strip_prefix("zoned:") {
            Some(zones) if !it.contains(',') => zones
                .trim_end_matches(':')
                .split(':')
                .filter(|it| !is_rest(it, zones))
                .map(zone)
                .collect::<Result<Vec<_>, Complaint>>()
                .map(Some),
            _ => choose(it, &[("random", None)])
                .map_err(|it| it.help("only `random` and `zoned` can be expressed")),
        };
        let zones = self.take("random_distribution", zones).flatten();
        let align =
            self.directed("blockalign", |it| values::size(it, kb_base)).filter(|it| [*it] != sizes);
        let is_lfsr = self.take("random_generator", |it| Ok(it == "lfsr")).unwrap_or(false);
        // fio keeps a map so as to visit each block once, unless it is told not to or cannot.
        let visits_once = (!self.switch("norandommap") || is_lfsr)
            && zones.is_none()
            && align.is_none()
            && sizes.len() == 1;
        if is_random {
            keys.extend(align.map(|bytes| ("align", bytes.to_string())));
            keys.extend(zones.map(|zones| ("hot_zones", format!("[{}]", zones.join(", ")))));
            keys.extend(visits_once.then(|| ("permutation", "true".to_owned())));
        }
    }

    fn data(&mut self, keys: &mut Keys) {
        let left = |it: &str| match 100 - values::percent(it)? {
            1..4 => Err(Complaint::new("distinct blocks compress by at most 96%")),
            left => Ok(left),
        };
        let left = self.take("buffer_compress_percentage", left);
        let zeros = self.switch("zero_buffers");
        let data = if zeros || left == Some(0) {
            Some("zeros".to_owned())
        } else {
            left.map(|it| format!("{it}%"))
        };
        let refills = self.switch("refill_buffers");
        let syncs =
            ["fsync", "fdatasync"].map(|name| self.take(name, values::count).filter(|it| *it > 0));
        if self.directions[1] {
            keys.extend(data.map(|it| ("data", quoted(&it))));
            if refills {
                keys.push(("pattern", quoted("full")));
            }
            keys.extend(
                syncs.into_iter().flatten().min().map(|it| ("flush_every", it.to_string())),
            );
        }
    }

    fn limits(&mut self, workers: u64, sizes: &[u64], keys: &mut Keys) {
        let span = self.extent("size").or(self.extent("filesize"));
        let amount = self.extent("io_size");
        let kb_base = self.kb_base;
        // On a device, it only says to go on to the end.
        self.take("fill_device", |it| {
            if span.is_none() {
                values::count(it)
            } else {
                Err(Complaint::new("a job with a size cannot also fill its device"))
            }
        });
        keys.extend(span.map(|it| ("span", it.toml())));
        let [runtime, ramp] = ["runtime", "ramp_time"]
            .map(|name| self.take(name, values::time).filter(|it| !it.is_zero()));
        keys.extend(
            [("warmup", ramp), ("duration", runtime)]
                .into_iter()
                .filter_map(|(key, time)| Some((key, quoted(&duration(time?))))),
        );
        let times = self.take("loops", values::count).unwrap_or(1).max(1).saturating_mul(workers);
        let ios = self.take("number_ios", values::count).filter(|it| *it > 0);
        let bytes = match (ios, amount.or(span), sizes) {
            (Some(ios), Some(Extent::Bytes(most)), [block])
                if amount.is_some() || ios.saturating_mul(*block) <= most =>
            {
                Some(Extent::Bytes(most.min(ios.saturating_mul(*block))))
            }
            (Some(ios), None, [block]) => Some(Extent::Bytes(ios.saturating_mul(*block))),
            (Some(_), Some(Extent::Bytes(_)), [_]) | (None, ..) => amount,
            (Some(_), ..) => {
                self.refuse("`number_ios` can be imported only with one block size, and no percentage for a size");
                None
            }
        };
        if !(self.switch("time_based") && runtime.is_some()) {
            let bytes = match bytes.unwrap_or(Extent::Percent(100)).times(times) {
                Extent::Percent(percent) => format!("\"{}x\"", percent as f64 / 100.0),
                bytes => bytes.toml(),
            };
            keys.push(("bytes", bytes));
        }
        let [by_bytes, by_ios] = ["rate", "rate_iops"].map(|name| {
            self.directed(name, |it| values::size(it, kb_base))
                .filter(|it| *it > 0)
                .map(|it| it.saturating_mul(workers))
        });
        match (by_bytes, by_ios) {
            (None, None) => {}
            _ if self.directions == [true; 2] => self.refuse(
                "`rate` and `rate_iops` limit reads and writes apart, and a mixed step has one \
                 rate",
            ),
            (Some(bytes), None) => keys.push(("rate", quoted(&format!("{}/s", size(bytes))))),
            (None, Some(ios)) => keys.push(("rate", quoted(&format!("{ios} IOPS")))),
            (Some(_), Some(_)) => self.refuse("`rate` and `rate_iops` cannot both be given"),
        }
    }

    /// Refuses what is left and changes the workload, and returns the rest as comments.
    fn finish(self) -> Vec<String> {
        let mut comments = Vec::new();
        for (name, setting) in self.section.options {
            let option = format!("{}={}", setting.spelling, setting.value);
            if options::is_harmless(&name) {
                comments.push(format!("Left to fio: {option}"));
            } else if !options::is_neutral(&name, &setting.value.to_lowercase()) {
                let complaint = Complaint::new(format!(
                    "`{option}` cannot be expressed in a plan, or is not an option of fio's"
                ));
                let help = match name.as_str() {
                    "direct" | "buffered" => {
                        "ssdrig measures the drive and not the page cache; to import the rest, \
                         write direct=1"
                    }
                    _ => "remove it to import the rest",
                };
                self.problems.push((setting.line, complaint.help(help)));
            }
        }
        comments
    }
}

impl Extent {
    fn times(self, times: u64) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.saturating_mul(times)),
            Self::Percent(percent) => Self::Percent(percent.saturating_mul(times)),
        }
    }

    fn toml(self) -> String {
        match self {
            Self::Bytes(bytes) => quoted(&size(bytes)),
            Self::Percent(percent) => format!("\"{percent}%\""),
        }
    }
}

fn up_to(text: &str, most: u64) -> Result<u64, Complaint> {
    Some(values::count(text)?)
        .filter(|it| (1..=most).contains(it))
        .ok_or_else(|| Complaint::new(format!("a plan takes 1 to {most}")))
}

fn choose<T: Clone>(word: &str, choices: &[(&str, T)]) -> Result<T, Complaint> {
    let found = choices.iter().find(|(name, _)| *name == word).map(|(_, meaning)| meaning.clone());
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    found.ok_or_else(|| {
        Complaint::new(format!("`{word}` cannot be expressed in a plan"))
            .help(format!("these can: {}", names.join(", ")))
    })
}
