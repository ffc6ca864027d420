//! Tests that run the real fio and ssdrig on the same loop device, and compare the I/O that the
//! kernel counts for each.

use std::process::Command;

use ssdrig_tests::host::{KernelCounts, LoopDevice};
use ssdrig_tests::{Home, home, note_codes};

use crate::loop_device::enroll_disk;

/// Returns the I/O that the kernel counts on `device` while `work` runs.
fn count_io(device: &LoopDevice, work: impl FnOnce()) -> KernelCounts {
    let before = device.counts();
    work();
    device.counts().since(before)
}

/// Returns the counts that the tests compare.
fn read_and_write_counts(counts: KernelCounts) -> [f64; 4] {
    [counts.reads, counts.bytes_read, counts.writes, counts.bytes_written]
}

/// Writes `job.fio`, and prepares a command that runs it on `device`. `job` has the lines of the
/// job file, separated by spaces. Its options before the first `[section]` are global.
fn fio_command(home: &Home, device: &LoopDevice, job: &str) -> Command {
    let lines = format!("[global] filename={} direct=1 {job}", device.path);
    home.write("job.fio", lines.replace(' ', "\n"));

    let mut command = Command::new("fio");
    command.arg("job.fio").current_dir(home.path(""));
    command
}

/// Runs `job` with fio, and returns what the kernel counts for it.
fn count_fio_job(home: &Home, device: &LoopDevice, job: &str) -> KernelCounts {
    count_io(device, || {
        home.start(&mut fio_command(home, device, job)).assert_exit(0);
    })
}

/// Runs `plan.toml` with ssdrig, and returns what the kernel counts for its steps.
fn count_plan(home: &Home, device: &LoopDevice) -> KernelCounts {
    let count_run = |plan: &str| {
        count_io(device, || {
            home.run(&format!("run {plan}.toml --drive disk --seed 1"), 0);
        })
    };

    // Every run first reads the drive to see what it holds. A plan with no I/O shows how much.
    home.write("nothing.toml", "step = [{ do = 'idle', duration = '1ms' }]");
    let overhead = count_run("nothing");
    count_run("plan").since(overhead)
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn a_job_and_its_import_send_the_same_counts_and_sizes() {
    let home = home!();
    let device = enroll_disk(&home, "");
    let jobs_and_tolerances = [
        ("[a]", 0.0),
        // The kernel may split a block of fio's that is larger than this, because its pages are
        // scattered.
        ("[a] rw=write bs=256k size=50% loops=3", 0.0),
        (
            "ioengine=libaio iodepth=8 [a] rw=randwrite bs=8k size=8m numjobs=3 \
             [b] rw=read bs=64k offset=32m",
            0.0,
        ),
        (
            "[a] rw=write bs=128k size=4m numjobs=4 offset_increment=8m \
             [b] stonewall rw=randread size=16m io_size=1m",
            0.0,
        ),
        ("[a] kb_base=1000 rw=randread bs=16KiB number_ios=777", 0.0),
        ("[a] rw=write bs=64k size=10m verify=crc32c", 0.0),
        // A job that is timed, or whose mix each tool draws at random, can only agree closely.
        ("[a] rw=randread rate_iops=500 time_based runtime=2 size=1m", 0.02),
        ("[a] rw=randrw rwmixread=70 bssplit=4k/60:16k/30:64k/10 norandommap io_size=400m", 0.05),
    ];

    for (job, tolerance) in jobs_and_tolerances {
        let fio = count_fio_job(&home, &device, job);
        home.write("plan.toml", home.run("import fio job.fio", 0).stdout);
        let ssdrig = count_plan(&home, &device);

        let fio_counts = read_and_write_counts(fio);
        assert_ne!(fio_counts, [0.0; 4], "{job}: fio did no I/O");
        for (expected, actual) in fio_counts.into_iter().zip(read_and_write_counts(ssdrig)) {
            let difference = (expected - actual).abs();
            assert!(difference <= expected * tolerance, "{job}: fio {fio:?}, ssdrig {ssdrig:?}");
        }
    }
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn the_replay_of_fios_own_log_sends_what_fio_did() {
    let home = home!();
    let device = enroll_disk(&home, "");
    let job = "[a] rw=randrw bsrange=4k-64k size=32m write_iolog=job.log";
    let fio_counts = read_and_write_counts(count_fio_job(&home, &device, job));
    home.write_plan(&["do = 'replay', trace = 'job.log'"]);

    let replay_counts = read_and_write_counts(count_plan(&home, &device));

    assert_eq!(replay_counts, fio_counts);
    assert!(!fio_counts.contains(&0.0), "the job must both read and write");
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn another_process_that_reads_the_drive_is_a_noisy_neighbour() {
    let home = home!();
    let device = enroll_disk(&home, "");
    home.write_plan(&["name = 'w', do = 'random-write', rate = '100 IOPS', duration = '2s'"]);
    let new_run_has_note = |code: &str| {
        let report = home.json("run plan.toml --drive disk");
        note_codes(&report, "w").contains(&code)
    };
    assert!(!new_run_has_note("noisy-neighbour"));
    assert!(!new_run_has_note("host-bound"));

    let reader_job = "[a] thread bs=1m rate=50m time_based runtime=120";
    let _reader = home.start(&mut fio_command(&home, &device, reader_job));

    assert!(new_run_has_note("noisy-neighbour"));
}
