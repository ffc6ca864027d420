//! Compares ssdrig's I/O engine with fio, on a loop device over tmpfs. It measures the CPU time per
//! I/O, the rate at queue depth 1, and whether the two tools agree about a throttled device.
//!
//! The tools run alternately, and each figure is the median of several such pairs of runs.
//!
//! This needs root. The environment variable `FIO` names the fio to use. Words on the command line
//! select the rows of the first table whose names contain them all. The words `depth`, `feed` and
//! `throttled` each select one of the other tables.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use ssdrig_model::fixtures::drive;
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::plan;
use ssdrig_tests::host::{LoopDevice, Mount, run_program};
use ssdrig_tests::{Home, home, list, number, row};

const PAIR_COUNT: usize = 7;
const THROTTLED_PAIR_COUNT: usize = 5;
const DEVICE_BYTES: u64 = 1 << 30;

/// Linux lets a throttled control group's I/O through in bursts, ten times a second. At this rate,
/// most I/Os wait for a burst.
const THROTTLED_IOPS: u32 = 400;
const THROTTLED_BYTES_PER_S: u32 = 100_000_000;

/// These flags make fio refill its queue after every completion, as ssdrig does, and read no clocks
/// that ssdrig does not read.
const FIO_FLAGS: &str = "--name=job --thread --output-format=json --direct=1 --iodepth=32 \
    --norandommap=1 --iodepth_batch_submit=32 --iodepth_batch_complete_min=1 \
    --iodepth_batch_complete_max=32 --disable_slat=1 --disable_lat=1";
const FIO_IO_URING_FLAGS: &str =
    "--ioengine=io_uring --fixedbufs=1 --registerfiles=1 --nonvectored=1";

/// Where a workload's I/O goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IoTarget {
    LoopDevice,
    /// The data is generated and then dropped, as by fio's `null` engine.
    NoDevice,
}

/// One row of the table of CPU costs: the same workload, written for each of the two tools.
///
/// In `steps` and `fio_flags`, `BYTES` stands for the amount of data to move, and `PASSES` for that
/// amount as a multiple of the device's size.
struct CpuCase {
    name: &'static str,
    block_bytes: u64,
    steps: &'static [&'static str],
    fio_flags: &'static str,
    target: IoTarget,
}

/// fio's default buffers are compared with ssdrig's default pattern, and fio's `refill_buffers`
/// with ssdrig's `full` pattern.
const CPU_CASES: [CpuCase; 7] = [
    CpuCase {
        name: "4 KiB random read",
        block_bytes: 4096,
        steps: &["do = 'random-read', bytes = 'BYTES'"],
        fio_flags: "--rw=randread --io_size=BYTES",
        target: IoTarget::LoopDevice,
    },
    CpuCase {
        name: "4 KiB random write, default buffers",
        block_bytes: 4096,
        steps: &["do = 'random-write', bytes = 'BYTES'"],
        fio_flags: "--rw=randwrite --io_size=BYTES",
        target: IoTarget::LoopDevice,
    },
    CpuCase {
        name: "128 KiB sequential write, default buffers",
        block_bytes: 128 << 10,
        steps: &["do = 'sequential-write', bytes = 'BYTES'"],
        fio_flags: "--rw=write --io_size=BYTES",
        target: IoTarget::LoopDevice,
    },
    CpuCase {
        name: "4 KiB random write, new data",
        block_bytes: 4096,
        steps: &["do = 'random-write', bytes = 'BYTES', pattern = 'full'"],
        fio_flags: "--rw=randwrite --io_size=BYTES --refill_buffers=1",
        target: IoTarget::LoopDevice,
    },
    CpuCase {
        name: "128 KiB sequential write, new data",
        block_bytes: 128 << 10,
        steps: &["do = 'sequential-write', bytes = 'BYTES', pattern = 'full'"],
        fio_flags: "--rw=write --io_size=BYTES --refill_buffers=1",
        target: IoTarget::LoopDevice,
    },
    CpuCase {
        name: "128 KiB write, then verify",
        block_bytes: 128 << 10,
        steps: &["do = 'fill'", "do = 'verify'"],
        fio_flags: "--rw=write --verify=crc32c --verify_state_save=0 --loops=PASSES --refill_buffers=1",
        target: IoTarget::LoopDevice,
    },
    CpuCase {
        name: "4 KiB write of new data to no device",
        block_bytes: 4096,
        steps: &["do = 'random-write', bytes = 'BYTES', pattern = 'full'"],
        fio_flags: "--rw=randwrite --size=1g --io_size=BYTES --ioengine=null --refill_buffers=1",
        target: IoTarget::NoDevice,
    },
];

/// What one tool did in one run, with its reads and writes added up.
#[derive(Clone, Copy)]
struct RunTotals {
    cpu_seconds: f64,
    ios: f64,
    bytes: f64,
    seconds: f64,
    /// The median latency of the reads, or of the writes if there were no reads.
    median_latency_us: f64,
}

impl RunTotals {
    fn mb_per_s(&self) -> f64 {
        self.bytes / self.seconds / 1e6
    }

    fn iops(&self) -> f64 {
        self.ios / self.seconds
    }
}

/// One result from each tool, measured one after the other.
struct Pair<T> {
    fio: T,
    ssdrig: T,
}

/// A loop device that is enrolled as `disk`, and the means to run either tool on it.
struct Testbed {
    fio_program: String,
    // Fields are dropped in order, and each of the next three lies on the one after it.
    device: LoopDevice,
    _tmpfs: Mount,
    home: Home,
    /// The control group that both tools run in, once the device is throttled.
    cgroup: Option<PathBuf>,
}

impl Testbed {
    fn new() -> Self {
        let home = home!();
        let tmpfs = Mount::new("-t tmpfs -o size=2g tmpfs", home.path("memory"));
        let device = LoopDevice::new(home.path("memory/disk.img"), DEVICE_BYTES, "");
        home.run(&format!("enroll {} --name disk --yes", device.path), 0);

        let fio_program = std::env::var("FIO").unwrap_or("fio".into());
        Self { fio_program, device, _tmpfs: tmpfs, home, cgroup: None }
    }

    /// Runs `command`, in the control group if there is one. Returns the seconds of CPU time that
    /// it used, and the JSON that it printed.
    fn run_command(&self, command: &Command) -> (f64, Value) {
        // A shell joins the control group, and then replaces itself with the command.
        let procs_file = match &self.cgroup {
            Some(cgroup) => cgroup.join("cgroup.procs"),
            None => PathBuf::from("/dev/null"),
        };
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(procs_file);
        shell.arg(command.get_program()).args(command.get_args());
        shell.env("SSDRIG_HOME", self.home.path("state")).current_dir(self.home.path(""));
        let usage = self.home.measure_usage(&mut shell);

        // fio may print notes before its JSON.
        let json_start = usage.stdout.find('{').unwrap();
        (usage.cpu_seconds, serde_json::from_str(&usage.stdout[json_start..]).unwrap())
    }

    /// Runs a plan with these `steps` at queue depth 32.
    fn run_ssdrig(&self, steps: &[&str]) -> RunTotals {
        self.home.write_plan(steps);
        let command =
            self.home.command("run plan.toml --drive disk --set defaults.queue_depth=32 --json");
        let (cpu_seconds, report) = self.run_command(&command);

        let rows = list(&report["results"]);
        for row in rows {
            assert_eq!(row["engine"], "io_uring");
            assert_eq!(row["validity"], "caveat");
        }

        let directions: Vec<_> = rows
            .iter()
            .flat_map(|row| [&row["read"], &row["write"]])
            .filter(|direction| !direction.is_null())
            .collect();
        RunTotals {
            cpu_seconds,
            ios: sum_key(&directions, "ios"),
            bytes: sum_key(&directions, "bytes"),
            seconds: rows.iter().map(|row| number(&row["seconds"])).sum(),
            median_latency_us: number(&directions[0]["latency_us"]["p50"]),
        }
    }

    /// Runs fio with the standard flags, followed by `flags`.
    fn run_fio(&self, target: IoTarget, flags: &str) -> RunTotals {
        let mut command = Command::new(&self.fio_program);
        command.args(FIO_FLAGS.split_whitespace());
        if target == IoTarget::LoopDevice {
            command.args(FIO_IO_URING_FLAGS.split_whitespace());
        }
        command.args(flags.split_whitespace()).arg(format!("--filename={}", self.device.path));
        let (cpu_seconds, report) = self.run_command(&command);

        let job = &report["jobs"][0];
        let mut directions = vec![&job["read"], &job["write"]];
        directions.retain(|direction| direction["total_ios"] != 0);
        RunTotals {
            cpu_seconds,
            ios: sum_key(&directions, "total_ios"),
            bytes: sum_key(&directions, "io_bytes"),
            seconds: sum_key(&directions, "runtime") / 1e3,
            median_latency_us: number(&directions[0]["clat_ns"]["percentile"]["50.000000"]) / 1e3,
        }
    }

    /// Returns the kernel's running total of the time from the start to the end of each write.
    fn kernel_write_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.device.attribute("stat")).unwrap();
        let write_ms: f64 = stat.split_whitespace().nth(7).unwrap().parse().unwrap();
        write_ms / 1e3
    }

    /// Limits the device's IOPS and bytes per second, for every command that is run from now on.
    fn throttle(&mut self) {
        let device_number = fs::read_to_string(self.device.attribute("dev")).unwrap();
        let device = device_number.trim();
        let iops = THROTTLED_IOPS;
        let bps = THROTTLED_BYTES_PER_S;

        let is_cgroup_v1 = fs::exists("/sys/fs/cgroup/blkio").unwrap();
        let root = if is_cgroup_v1 { "/sys/fs/cgroup/blkio" } else { "/sys/fs/cgroup" };
        let name = format!("ssdrig-bench-{}", std::process::id());
        let cgroup = self.cgroup.insert(Path::new(root).join(name));
        fs::create_dir(&cgroup).unwrap();

        if is_cgroup_v1 {
            for (kind, limit) in
                [("read_iops", iops), ("write_iops", iops), ("read_bps", bps), ("write_bps", bps)]
            {
                let file = cgroup.join(format!("blkio.throttle.{kind}_device"));
                fs::write(file, format!("{device} {limit}")).unwrap();
            }
        } else {
            let limits = format!("{device} riops={iops} wiops={iops} rbps={bps} wbps={bps}");
            fs::write(cgroup.join("io.max"), limits).unwrap();
        }
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        if let Some(cgroup) = &self.cgroup {
            let _ = fs::remove_dir(cgroup);
        }
    }
}

fn sum_key(objects: &[&Value], key: &str) -> f64 {
    objects.iter().map(|object| number(&object[key])).sum()
}

/// Returns the median of one `figure` over all the `results`.
fn median<T>(results: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<_> = results.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Runs one write step through ssdrig's engine with no device. The engine runs on this thread.
fn run_engine_without_device(step: &str) -> RunTotals {
    let plan = plan(&format!("step = [{{ {step}, queue_depth = 32 }}]"));
    let tasks = fit(&plan, &drive("none"), 0, 1).unwrap();

    let cpu_seconds_before = thread_cpu_seconds();
    let measurement = ssdrig_agent::run_on_null_device(&tasks[0]).unwrap();
    RunTotals {
        cpu_seconds: thread_cpu_seconds() - cpu_seconds_before,
        ios: measurement.tallies.write.ios as f64,
        bytes: measurement.tallies.write.bytes as f64,
        seconds: measurement.elapsed.as_secs_f64(),
        median_latency_us: 0.0,
    }
}

fn thread_cpu_seconds() -> f64 {
    let schedstat = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    let cpu_ns: f64 = schedstat.split(' ').next().unwrap().parse().unwrap();
    cpu_ns / 1e9
}

/// What one tool's I/Os cost, and how fast it did them.
struct IoCost {
    cpu_us_per_io: f64,
    iops: f64,
}

impl CpuCase {
    /// Measures a tool that `run` starts for a given number of passes over the device. A short
    /// run's CPU time is subtracted from a long run's, so that the tool's start-up does not count.
    fn measure_cost(&self, run: impl Fn(u64) -> RunTotals) -> IoCost {
        let is_pass_quick = self.target == IoTarget::NoDevice || self.block_bytes > 4096;
        let long_passes = if is_pass_quick { 10 } else { 4 };

        let short = run(1);
        let long = run(long_passes);
        IoCost {
            cpu_us_per_io: (long.cpu_seconds - short.cpu_seconds) / (long.ios - short.ios) * 1e6,
            iops: long.iops(),
        }
    }

    fn run_ssdrig(&self, testbed: &Testbed, passes: u64) -> RunTotals {
        let bytes = format!("{}B", passes * DEVICE_BYTES);
        let steps: Vec<String> =
            self.steps.iter().map(|step| step.replace("BYTES", &bytes)).collect();
        if self.target == IoTarget::NoDevice {
            return run_engine_without_device(&steps[0]);
        }

        // A fill and a verify each make one pass, so that case repeats its two steps.
        let repeats = if steps.len() > 1 { passes as usize } else { 1 };
        let steps: Vec<&str> = steps.iter().map(String::as_str).collect();
        testbed.run_ssdrig(&steps.repeat(repeats))
    }

    fn run_fio(&self, testbed: &Testbed, passes: u64) -> RunTotals {
        let flags = self
            .fio_flags
            .replace("BYTES", &(passes * DEVICE_BYTES).to_string())
            .replace("PASSES", &passes.to_string());
        testbed.run_fio(self.target, &format!("{flags} --bs={}", self.block_bytes))
    }
}

/// Prints the CPU time per I/O of both tools, for each case whose name `is_selected`.
fn compare_cpu_cost(testbed: &Testbed, is_selected: impl Fn(&str) -> bool) {
    println!(
        "| workload | fio: CPU per I/O, µs | ssdrig: CPU per I/O, µs | CPU: fio ÷ ssdrig \
         | IOPS: ssdrig ÷ fio |"
    );
    println!("|---|---:|---:|---:|---:|");

    for case in CPU_CASES.iter().filter(|case| is_selected(case.name)) {
        let mut pairs = Vec::new();
        for _ in 0..PAIR_COUNT {
            let fio = case.measure_cost(|passes| case.run_fio(testbed, passes));
            let ssdrig = case.measure_cost(|passes| case.run_ssdrig(testbed, passes));
            pairs.push(Pair { fio, ssdrig });
        }

        let name = case.name;
        let fio_us = median(&pairs, |pair| pair.fio.cpu_us_per_io);
        let ssdrig_us = median(&pairs, |pair| pair.ssdrig.cpu_us_per_io);
        let cpu_ratio = median(&pairs, |pair| pair.fio.cpu_us_per_io / pair.ssdrig.cpu_us_per_io);
        let iops_ratio = median(&pairs, |pair| pair.ssdrig.iops / pair.fio.iops);
        println!("| {name} | {fio_us:.2} | {ssdrig_us:.2} | {cpu_ratio:.2} | {iops_ratio:.2} |");
    }
}

/// The figures from one pair of runs at queue depth 1.
struct Depth1Figures {
    mb_per_s: Pair<f64>,
    /// The share of the time in which the device was idle, as the kernel measures it.
    kernel_idle_percent: Pair<f64>,
    /// The share of ssdrig's run in which the device was idle, as ssdrig measures it.
    reported_idle_percent: f64,
}

/// Prints the rates and idle times at queue depth 1. There, the device is idle during whatever a
/// tool does between two I/Os.
fn compare_at_depth_1(testbed: &Testbed) {
    let bytes = 4 * DEVICE_BYTES;
    testbed.home.write_plan(&[&format!("name = 'w', do = 'sequential-write', bytes = '{bytes}B'")]);
    let fio_flags = format!("--rw=write --bs=128k --io_size={bytes} --iodepth=1");
    let idle_percent = |busy_seconds: f64, seconds: f64| 100.0 * (1.0 - busy_seconds / seconds);

    let mut pairs = Vec::new();
    for _ in 0..PAIR_COUNT {
        let before_fio = testbed.kernel_write_seconds();
        let fio = testbed.run_fio(IoTarget::LoopDevice, &fio_flags);
        let after_fio = testbed.kernel_write_seconds();
        let report = testbed.home.json("run plan.toml --drive disk");
        let after_ssdrig = testbed.kernel_write_seconds();

        let ssdrig = row(&report, "w");
        let ssdrig_seconds = number(&ssdrig["seconds"]);
        pairs.push(Depth1Figures {
            mb_per_s: Pair { fio: fio.mb_per_s(), ssdrig: number(&ssdrig["write"]["mb_per_s"]) },
            kernel_idle_percent: Pair {
                fio: idle_percent(after_fio - before_fio, fio.seconds),
                ssdrig: idle_percent(after_ssdrig - after_fio, ssdrig_seconds),
            },
            reported_idle_percent: idle_percent(number(&ssdrig["busy_seconds"]), ssdrig_seconds),
        });
    }

    println!(
        "\n| at queue depth 1 | fio: MB/s | ssdrig: MB/s | ssdrig ÷ fio | ssdrig: idle, by its clock \
         | ssdrig: idle, by the kernel's | fio: idle, by the kernel's |"
    );
    println!("|---|{}", "---:|".repeat(6));
    println!(
        "| 128 KiB sequential write | {:.0} | {:.0} | {:.2} | {:.1}% | {:.1}% | {:.1}% |",
        median(&pairs, |pair| pair.mb_per_s.fio),
        median(&pairs, |pair| pair.mb_per_s.ssdrig),
        median(&pairs, |pair| pair.mb_per_s.ssdrig / pair.mb_per_s.fio),
        median(&pairs, |pair| pair.reported_idle_percent),
        median(&pairs, |pair| pair.kernel_idle_percent.ssdrig),
        median(&pairs, |pair| pair.kernel_idle_percent.fio),
    );
}

/// Prints how fast one worker could feed a drive, if the kernel's share of the work cost nothing.
fn measure_feed_rate() {
    println!("\n| 128 KiB writes to no device | GB/s from one worker |\n|---|---:|");
    for pattern in ["stamped", "full"] {
        let step = format!("do = 'sequential-write', bytes = '16GiB', pattern = '{pattern}'");
        let runs: Vec<_> = (0..PAIR_COUNT).map(|_| run_engine_without_device(&step)).collect();
        let gb_per_s = median(&runs, |run| run.bytes / run.seconds / 1e9);
        println!("| `pattern = \"{pattern}\"` | {gb_per_s:.1} |");
    }
}

/// Prints what each tool reports for the same throttled device, and the largest difference.
fn compare_on_throttled_device(testbed: &mut Testbed) {
    println!(
        "\n| throttled workload | fio: MB/s | ssdrig: MB/s | fio: IOPS | ssdrig: IOPS \
         | fio: median latency, µs | ssdrig: median latency, µs | largest difference |"
    );
    println!("|---|{}", "---:|".repeat(7));
    testbed.throttle();

    for (name, step, flags) in [
        ("4 KiB random read", "random-read", "--rw=randread --bs=4k"),
        ("128 KiB sequential write", "sequential-write", "--rw=write --bs=128k"),
    ] {
        let fio_flags = format!("{flags} --time_based --runtime=5");
        let mut pairs = Vec::new();
        for _ in 0..THROTTLED_PAIR_COUNT {
            let fio = testbed.run_fio(IoTarget::LoopDevice, &fio_flags);
            let ssdrig = testbed.run_ssdrig(&[&format!("do = '{step}', duration = '5s'")]);
            pairs.push(Pair { fio, ssdrig });
        }

        let mut cells = String::new();
        let mut largest_difference: f64 = 0.0;
        let figures: [fn(&RunTotals) -> f64; 3] =
            [RunTotals::mb_per_s, RunTotals::iops, |run| run.median_latency_us];
        for figure in figures {
            let fio = median(&pairs, |pair| figure(&pair.fio));
            let ssdrig = median(&pairs, |pair| figure(&pair.ssdrig));
            cells += &format!(" {fio:.1} | {ssdrig:.1} |");
            largest_difference = largest_difference.max((ssdrig / fio - 1.0).abs());
        }
        println!("| {name} |{cells} {:.1}% |", largest_difference * 100.0);
    }
}

fn main() {
    let mut testbed = Testbed::new();
    // The backing file starts sparse. After a fill, no measured write has to allocate its pages.
    testbed.run_ssdrig(&["do = 'fill'"]);
    println!("{}\n", run_program(&format!("{} --version", testbed.fio_program)));

    // `cargo bench` adds flags of its own, such as `--bench`.
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_selected = |name: &str| words.iter().all(|word| name.contains(word));

    compare_cpu_cost(&testbed, is_selected);
    if is_selected("depth") {
        compare_at_depth_1(&testbed);
    }
    if is_selected("feed") {
        measure_feed_rate();
    }
    if is_selected("throttled") {
        compare_on_throttled_device(&mut testbed);
    }
}
