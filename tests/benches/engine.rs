//! The engine beside fio, on loop devices over tmpfs: CPU per I/O, the rate at depth 1, and whether the
//! two agree on a throttled device. It needs root. `FIO` names the fio to use.
//!
//! The two take turns, and each figure is the median of the pairs. A short run's CPU is taken from
//! a long one's, so that neither side's start-up counts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use ssdrig_model::fixtures::drive;
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::plan;
use ssdrig_tests::host::{Loop, Mount, system};
use ssdrig_tests::{Home, home, list, number, row};

const PAIRS: usize = 7;
const DEVICE_BYTES: u64 = 1 << 30;

/// Its queue is refilled after every completion, as ours is.
const FIO_FLAGS: &str = "--name=job --thread --output-format=json --ioengine=io_uring --direct=1 --iodepth=32 \
    --fixedbufs=1 --registerfiles=1 --nonvectored=1 --norandommap=1 --iodepth_batch_submit=32 \
    --iodepth_batch_complete_min=1 --iodepth_batch_complete_max=32 --disable_slat=1 --disable_lat=1";

/// One workload for both tools. `BYTES` and `PASSES` stand for how much each moves.
struct Case {
    name: &'static str,
    block_bytes: u64,
    steps: &'static [&'static str],
    fio_flags: &'static str,
}

/// fio's default buffers are set beside our default pattern, and `refill_buffers` beside our full one.
const CASES: [Case; 7] = [
    Case {
        name: "4 KiB random read",
        block_bytes: 4096,
        steps: &["do = 'random-read', bytes = 'BYTES'"],
        fio_flags: "--rw=randread --io_size=BYTES",
    },
    Case {
        name: "4 KiB random write, default buffers",
        block_bytes: 4096,
        steps: &["do = 'random-write', bytes = 'BYTES'"],
        fio_flags: "--rw=randwrite --io_size=BYTES",
    },
    Case {
        name: "128 KiB sequential write, default buffers",
        block_bytes: 128 << 10,
        steps: &["do = 'sequential-write', bytes = 'BYTES'"],
        fio_flags: "--rw=write --io_size=BYTES",
    },
    Case {
        name: "4 KiB random write, new data",
        block_bytes: 4096,
        steps: &["do = 'random-write', bytes = 'BYTES', pattern = 'full'"],
        fio_flags: "--rw=randwrite --io_size=BYTES --refill_buffers=1",
    },
    Case {
        name: "128 KiB sequential write, new data",
        block_bytes: 128 << 10,
        steps: &["do = 'sequential-write', bytes = 'BYTES', pattern = 'full'"],
        fio_flags: "--rw=write --io_size=BYTES --refill_buffers=1",
    },
    Case {
        name: "128 KiB write, then verify",
        block_bytes: 128 << 10,
        steps: &["do = 'fill'", "do = 'verify'"],
        fio_flags: "--rw=write --verify=crc32c --verify_state_save=0 --loops=PASSES --refill_buffers=1",
    },
    Case {
        name: "4 KiB write of new data to no device",
        block_bytes: 4096,
        steps: &["do = 'random-write', bytes = 'BYTES', pattern = 'full'"],
        fio_flags: "--rw=randwrite --size=1g --io_size=BYTES --ioengine=null --refill_buffers=1",
    },
];

#[derive(Clone, Copy)]
struct Run {
    cpu_seconds: f64,
    ios: f64,
    bytes: f64,
    seconds: f64,
    median_us: f64,
}

struct Rig {
    fio: String,
    device: Loop,
    _memory: Mount,
    home: Home,
    /// The control group that each side joins, if any.
    group: Option<PathBuf>,
}

impl Rig {
    /// Runs `command` in the control group. Returns its CPU time and its JSON.
    fn measure(&self, command: &Command) -> (f64, Value) {
        let mut wrapped = Command::new("sh");
        let group =
            self.group.as_ref().map_or("/dev/null".into(), |group| group.join("cgroup.procs"));
        wrapped
            .args(["-c", r#"echo $$ > "$0" && exec "$@""#])
            .arg(group)
            .arg(command.get_program())
            .args(command.get_args());
        let used = self.home.usage(
            wrapped.env("SSDRIG_HOME", self.home.path("state")).current_dir(self.home.path("")),
        );
        (
            used.cpu_seconds,
            serde_json::from_str(&used.stdout[used.stdout.find('{').unwrap()..]).unwrap(),
        )
    }

    fn ours(&self, steps: &[&str]) -> Run {
        self.home.plan(steps);
        let (cpu_seconds, report) = self.measure(
            &self.home.command("run plan.toml --drive disk --set defaults.queue_depth=32 --json"),
        );
        let rows = list(&report["results"]);
        assert!(rows.iter().all(|row| row["engine"] == "io_uring" && row["validity"] == "caveat"));
        let moved: Vec<_> = rows
            .iter()
            .flat_map(|row| [&row["read"], &row["write"]])
            .filter(|it| !it.is_null())
            .collect();
        let sum = |key: &str| moved.iter().map(|it| number(&it[key])).sum();
        let seconds = rows.iter().map(|row| number(&row["seconds"])).sum();
        Run {
            cpu_seconds,
            ios: sum("ios"),
            bytes: sum("bytes"),
            seconds,
            median_us: number(&moved[0]["latency_us"]["p50"]),
        }
    }

    fn fio(&self, flags: &str) -> Run {
        let is_null = flags.contains("null");
        let for_io_uring = |flag: &&str| {
            ["--fixedbufs", "--registerfiles", "--nonvectored", "--ioengine"]
                .iter()
                .any(|it| flag.starts_with(it))
        };
        let mut command = Command::new(&self.fio);
        command
            .args(FIO_FLAGS.split_whitespace().filter(|flag| !(is_null && for_io_uring(flag))))
            .args(flags.split_whitespace());
        let (cpu_seconds, report) =
            self.measure(command.arg(format!("--filename={}", self.device.device)));
        let moved: Vec<_> = ["read", "write"]
            .map(|it| &report["jobs"][0][it])
            .into_iter()
            .filter(|it| it["total_ios"] != 0)
            .collect();
        let sum = |key: &str| moved.iter().map(|it| number(&it[key])).sum::<f64>();
        let median_us = number(&moved[0]["clat_ns"]["percentile"]["50.000000"]) / 1e3;
        Run {
            cpu_seconds,
            ios: sum("total_ios"),
            bytes: sum("io_bytes"),
            seconds: sum("runtime") / 1e3,
            median_us,
        }
    }

    /// Limits the device to `iops` and to 100 MB/s, for whatever is measured from now on.
    fn throttle(&mut self, iops: u32) {
        let device = fs::read_to_string(self.device.attribute("dev")).unwrap().trim().to_owned();
        let root = ["/sys/fs/cgroup/blkio", "/sys/fs/cgroup"]
            .into_iter()
            .find(|it| fs::exists(it).unwrap())
            .unwrap();
        let group = self
            .group
            .insert(PathBuf::from(root).join(format!("ssdrig-bench-{}", std::process::id())));
        fs::create_dir(&group).unwrap();
        if root.ends_with("blkio") {
            for (file, limit) in [
                ("read_iops", iops),
                ("write_iops", iops),
                ("read_bps", 100_000_000),
                ("write_bps", 100_000_000),
            ] {
                fs::write(
                    group.join(format!("blkio.throttle.{file}_device")),
                    format!("{device} {limit}"),
                )
                .unwrap();
            }
        } else {
            fs::write(
                group.join("io.max"),
                format!("{device} riops={iops} wiops={iops} rbps=100000000 wbps=100000000"),
            )
            .unwrap();
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.group.iter().for_each(|group| drop(fs::remove_dir(group)));
    }
}

/// Our engine doing one step with no device, in this process, which uses one thread for it.
fn nowhere(step: &str) -> Run {
    let plan = plan(&format!("step = [{{ {step}, queue_depth = 32 }}]"));
    let tasks = fit(&plan, &drive("none"), 0, 1).unwrap();
    let cpu = || {
        fs::read_to_string("/proc/thread-self/schedstat")
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1e9
    };
    let before = cpu();
    let measurement = ssdrig_agent::write_to_nowhere(&tasks[0]).unwrap();
    let ios = measurement.tallies.write.ios as f64;
    let seconds = measurement.elapsed.as_secs_f64();
    let bytes = measurement.tallies.write.bytes as f64;
    Run { cpu_seconds: cpu() - before, ios, bytes, seconds, median_us: 0.0 }
}

fn median<T>(pairs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut all: Vec<_> = pairs.iter().map(figure).collect();
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

fn compare_cpu(rig: &Rig, wanted: impl Fn(&str) -> bool) {
    println!(
        "| workload | fio, µs of CPU per I/O | ssdrig | fio's over ours | our IOPS over fio's |\n|---|---:|---:|---:|---:|"
    );
    for Case { name, block_bytes, steps, fio_flags } in
        CASES.into_iter().filter(|case| wanted(case.name))
    {
        let has_no_device = fio_flags.contains("null");
        let long = if has_no_device || block_bytes > 4096 { 9 } else { 3 };
        let ours = |passes: u64| {
            let bytes = passes * DEVICE_BYTES;
            let repeats = if steps.len() > 1 { passes as usize } else { 1 };
            let steps: Vec<_> =
                steps.iter().map(|step| step.replace("BYTES", &format!("{bytes}B"))).collect();
            if has_no_device {
                nowhere(&steps[0])
            } else {
                rig.ours(&Vec::from_iter(steps.iter().map(String::as_str)).repeat(repeats))
            }
        };
        let fio = |passes: u64| {
            let flags = fio_flags
                .replace("BYTES", &(passes * DEVICE_BYTES).to_string())
                .replace("PASSES", &passes.to_string());
            rig.fio(&format!("{flags} --bs={block_bytes}"))
        };
        let cost = |run: &dyn Fn(u64) -> Run| {
            let (short, long) = (run(1), run(1 + long));
            (
                (long.cpu_seconds - short.cpu_seconds) / (long.ios - short.ios) * 1e6,
                long.ios / long.seconds,
            )
        };
        let pairs: Vec<_> = (0..PAIRS).map(|_| (cost(&fio), cost(&ours))).collect();
        let theirs = median(&pairs, |(fio, _)| fio.0);
        let ours = median(&pairs, |(_, ours)| ours.0);
        let cpu = median(&pairs, |(fio, ours)| fio.0 / ours.0);
        let iops = median(&pairs, |(fio, ours)| ours.1 / fio.1);
        println!("| {name} | {theirs:.2} | {ours:.2} | {cpu:.2} | {iops:.2} |");
    }
}

/// At depth 1, whatever either tool does between two I/Os is time in which the device is idle.
fn compare_at_depth_1(rig: &Rig) {
    let bytes = 4 * DEVICE_BYTES;
    rig.home.plan(&[&format!("name = 'w', do = 'sequential-write', bytes = '{bytes}B'")]);
    let fio_flags = format!("--rw=write --bs=128k --io_size={bytes} --iodepth=1");
    // The kernel adds up the milliseconds from each write's start to its end.
    let writing_seconds = || {
        let stat = fs::read_to_string(rig.device.attribute("stat")).unwrap();
        stat.split_whitespace().nth(7).unwrap().parse::<f64>().unwrap() / 1e3
    };
    let mut pairs = Vec::new();
    for _ in 0..PAIRS {
        let at_start = writing_seconds();
        let fio = rig.fio(&fio_flags);
        let between = writing_seconds();
        let report = rig.home.json("run plan.toml --drive disk");
        let ours = row(&report, "w");
        let idle_percent = |busy_seconds: f64, seconds: f64| 100.0 * (1.0 - busy_seconds / seconds);
        let (fio_mb_per_s, our_mb_per_s) =
            (fio.bytes / fio.seconds / 1e6, number(&ours["write"]["mb_per_s"]));
        pairs.push([
            fio_mb_per_s,
            our_mb_per_s,
            our_mb_per_s / fio_mb_per_s,
            idle_percent(number(&ours["busy_seconds"]), number(&ours["seconds"])),
            idle_percent(writing_seconds() - between, number(&ours["seconds"])),
            idle_percent(between - at_start, fio.seconds),
        ]);
    }
    let [fio, ours, ratio, by_us, by_kernel, under_fio] =
        std::array::from_fn(|column| median(&pairs, |pair| pair[column]));
    println!(
        "\n| at depth 1 | MB/s: fio | ours | ours over fio's | idle, by our clock | by the kernel's | by the kernel's, under fio |\n|---|{}",
        "---:|".repeat(6)
    );
    println!(
        "| 128 KiB sequential write | {fio:.0} | {ours:.0} | {ratio:.2} | {by_us:.1}% | {by_kernel:.1}% | {under_fio:.1}% |"
    );
}

/// How fast a drive one worker could keep busy, if the kernel's share cost nothing.
fn measure_feed() {
    println!("\n| 128 KiB writes to no device | GB/s from one worker |\n|---|---:|");
    for pattern in ["stamped", "full"] {
        let step = format!("do = 'sequential-write', bytes = '16GiB', pattern = '{pattern}'");
        let runs = Vec::from_iter((0..PAIRS).map(|_| nowhere(&step)));
        println!(
            "| `pattern = \"{pattern}\"` | {:.1} |",
            median(&runs, |run| run.bytes / run.seconds / 1e9)
        );
    }
}

fn compare_figures(rig: &mut Rig) {
    println!(
        "\n| throttled workload | MB/s: fio | ours | IOPS: fio | ours | median µs: fio | ours | largest difference |\n|---|{}",
        "---:|".repeat(7)
    );
    rig.throttle(THROTTLED_IOPS);
    for (name, step, flags) in [
        ("4 KiB random read", "random-read", "--rw=randread --bs=4k"),
        ("128 KiB sequential write", "sequential-write", "--rw=write --bs=128k"),
    ] {
        let pair = |_| {
            (
                rig.fio(&format!("{flags} --time_based --runtime=5")),
                rig.ours(&[&format!("do = '{step}', duration = '5s'")]),
            )
        };
        let pairs: Vec<_> = (0..5).map(pair).collect();
        let figures: [fn(&Run) -> f64; 3] =
            [|it| it.bytes / it.seconds / 1e6, |it| it.ios / it.seconds, |it| it.median_us];
        let both = figures
            .map(|figure| (median(&pairs, |it| figure(&it.0)), median(&pairs, |it| figure(&it.1))));
        let largest = both.iter().map(|(fio, ours)| (ours / fio - 1.0).abs()).fold(0.0, f64::max);
        let cells: String =
            both.iter().map(|(fio, ours)| format!(" {fio:.1} | {ours:.1} |")).collect();
        println!("| {name} |{cells} {:.1}% |", largest * 100.0);
    }
}

/// Linux lets a throttled group's I/O through in bursts, ten a second. At this rate most I/Os wait for one.
const THROTTLED_IOPS: u32 = 400;

fn main() {
    let home = home!();
    let memory = Mount::new("-t tmpfs -o size=2g tmpfs", home.path("memory"));
    let device = Loop::new(home.path("memory/disk.img"), DEVICE_BYTES, "");
    home.run(&format!("enroll {} --name disk --yes", device.device), 0);
    let mut rig = Rig {
        fio: std::env::var("FIO").unwrap_or("fio".into()),
        device,
        _memory: memory,
        home,
        group: None,
    };
    rig.ours(&["do = 'fill'"]);
    println!("{}\n", system(&format!("{} --version", rig.fio)));
    let words: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let wanted = |name: &str| words.iter().all(|word| name.contains(word));
    compare_cpu(&rig, wanted);
    if wanted("depth") {
        compare_at_depth_1(&rig);
    }
    if wanted("feed") {
        measure_feed();
    }
    if wanted("throttled") {
        compare_figures(&mut rig);
    }
}
