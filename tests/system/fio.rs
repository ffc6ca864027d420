//! The real fio and ssdrig on the same loop device, as the kernel counts them.

use std::process::Command;

use ssdrig_tests::host::Loop;
use ssdrig_tests::{Home, codes, home};

const COUNTS: [&str; 4] = ["reads", "bytes read", "writes", "bytes written"];

fn enrolled(home: &Home) -> Loop {
    let device = Loop::new(home.path("backing.img"), 64 << 20, "");
    home.run(&format!("enroll {} --name disk --yes", device.device), 0);
    device
}

fn growth(device: &Loop, work: impl FnOnce()) -> [f64; 4] {
    let before = device.counts();
    work();
    COUNTS.map(|key| device.counts()[key] - before[key])
}

/// Its options are set apart by spaces.
fn fio(home: &Home, device: &Loop, job: &str) -> Command {
    home.write(
        "job.fio",
        format!("[global] filename={} direct=1 {job}", device.device).replace(' ', "\n"),
    );
    let mut command = Command::new("fio");
    command.arg("job.fio").current_dir(home.path(""));
    command
}

/// What the kernel counts for `plan.toml`, less the reads with which every run looks for data.
fn ours(home: &Home, device: &Loop) -> [f64; 4] {
    home.write("nothing.toml", "step = [{ do = 'idle', duration = '1ms' }]");
    let [probe, all] = ["nothing", "plan"].map(|plan| {
        growth(device, || drop(home.run(&format!("run {plan}.toml --drive disk --seed 1"), 0)))
    });
    std::array::from_fn(|index| all[index] - probe[index])
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn a_job_and_its_import_send_the_same_counts_and_sizes() {
    let home = home!();
    let device = enrolled(&home);
    // Where each side draws its own mix, they can only agree closely.
    for (job, tolerance) in [
        ("[a]", 0.0),
        // The kernel may split a larger block of fio's, whose pages are scattered.
        ("[a] rw=write bs=256k size=50% loops=3", 0.0),
        (
            "ioengine=libaio iodepth=8 [a] rw=randwrite bs=8k size=8m numjobs=3 [b] rw=read bs=64k offset=32m",
            0.0,
        ),
        (
            "[a] rw=write bs=128k size=4m numjobs=4 offset_increment=8m [b] stonewall rw=randread size=16m io_size=1m",
            0.0,
        ),
        ("[a] kb_base=1000 rw=randread bs=16KiB number_ios=777", 0.0),
        ("[a] rw=write bs=64k size=10m verify=crc32c", 0.0),
        ("[a] rw=randread rate_iops=500 time_based runtime=2 size=1m", 0.02),
        ("[a] rw=randrw rwmixread=70 bssplit=4k/60:16k/30:64k/10 norandommap io_size=400m", 0.05),
    ] {
        let theirs =
            growth(&device, || drop(home.start(&mut fio(&home, &device, job)).ends_with(0)));
        home.write("plan.toml", home.run("import fio job.fio", 0).stdout);
        let ours = ours(&home, &device);
        let agree = theirs
            .iter()
            .zip(ours)
            .all(|(theirs, ours)| (theirs - ours).abs() <= theirs * tolerance);
        assert!(agree && theirs != [0.0; 4], "{job}: fio {theirs:?}, ours {ours:?}");
    }
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn the_replay_of_fios_own_log_sends_what_fio_did() {
    let home = home!();
    let device = enrolled(&home);
    let job = "[a] rw=randrw bsrange=4k-64k size=32m write_iolog=job.log";
    let theirs = growth(&device, || drop(home.start(&mut fio(&home, &device, job)).ends_with(0)));
    home.plan(&["do = 'replay', trace = 'job.log'"]);
    assert!(ours(&home, &device) == theirs && !theirs.contains(&0.0));
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn a_stranger_that_reads_the_drive_is_a_noisy_neighbour() {
    let home = home!();
    let device = enrolled(&home);
    home.plan(&["name = 'w', do = 'random-write', rate = '100 IOPS', duration = '2s'"]);
    let notes = || codes(&home.json("run plan.toml --drive disk"), "w").join(" ");
    assert!(!notes().contains("noisy-neighbour") && !notes().contains("host-bound"));
    let _stranger =
        home.start(&mut fio(&home, &device, "[a] thread bs=1m rate=50m time_based runtime=120"));
    assert!(notes().contains("noisy-neighbour"));
}
