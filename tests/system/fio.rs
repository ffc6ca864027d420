//! Tests that run the real fio and ssdrig on the same loop device, and compare the I/O that the
//! kernel counts for each.

use std::process::Command;

use ssdrig_tests::host::{KernelCounts, LoopDevice, without_reclaim};
use ssdrig_tests::{Home, home, note_codes};

use crate::loop_device::enroll_disk;

/// Returns the I/O that the kernel counts on `device` while `work` runs.
fn count_io(device: &LoopDevice, work: impl FnOnce()) -> KernelCounts {
    let before = device.counts();
    work();
    device.counts().since(before)
}

/// Returns the counts that the tests compare.
fn compared_counts(counts: KernelCounts) -> [f64; 7] {
    let KernelCounts {
        reads,
        bytes_read,
        writes,
        bytes_written,
        discards,
        bytes_discarded,
        flushes,
    } = counts;
    [reads, bytes_read, writes, bytes_written, discards, bytes_discarded, flushes]
}

/// Writes `job.fio`, and prepares a command that runs it on `device`. `job` has the lines of the
/// job file, separated by spaces, and `~` stands for a space within a line. Its options before
/// the first `[section]` are global.
fn fio_command(home: &Home, device: &LoopDevice, job: &str) -> Command {
    let lines = format!("[global] filename={} direct=1 {job}", device.path);
    home.write("job.fio", lines.replace(' ', "\n").replace('~', " "));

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
    without_reclaim(|| {
        let overhead = count_run("nothing");
        count_run("plan").since(overhead)
    })
}

/// Checks that each of the kernel's counts for a job's import is within the tolerance of fio's.
fn assert_same_counts(jobs_and_tolerances: &[(&str, f64)]) {
    let home = home!();
    let device = enroll_disk(&home, "");
    home.write("common.inc", "bs=32k\nsize=4m\n");

    let mut differences = Vec::new();
    for (job, tolerance) in jobs_and_tolerances {
        let mut fio = count_fio_job(&home, &device, job);
        home.write("plan.toml", home.run("import fio job.fio", 0).stdout);
        let ssdrig = count_plan(&home, &device);
        // A run that verifies ends with one flush, which the kernel also counts as a write.
        if job.contains("verify") {
            fio.flushes += 1.0;
            fio.writes += 1.0;
        }

        assert_ne!(compared_counts(fio), [0.0; 7], "{job}: fio did no I/O");
        let mut pairs = compared_counts(fio).into_iter().zip(compared_counts(ssdrig));
        if pairs.any(|(expected, actual)| (expected - actual).abs() > expected * tolerance) {
            differences.push(format!("{job}:\n  fio {fio:?}\n  ssdrig {ssdrig:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn a_job_and_its_import_send_the_same_counts_and_sizes() {
    assert_same_counts(&[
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
        ("[a] rw=randread bsrange=4k-64k norandommap io_size=200m", 0.03),
        ("[a] rw=randread bssplit=4k/50:64k/20 norandommap io_size=300m", 0.05),
        ("[a] rw=write bsrange=4k-16k rate_iops=2000 time_based runtime=2", 0.08),
        ("[a] rw=randrw bs=4k,16k norandommap io_size=100m", 0.05),
        ("[a] rw=randrw rwmixread=90 rate_iops=300,100 time_based runtime=2 size=1m", 0.03),
    ]);
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn sizes_addresses_and_pauses_mean_what_they_do_in_fio() {
    assert_same_counts(&[
        ("[a] rw=randread filesize=32m size=1m", 0.0),
        ("[a] rw=read filesize=8m offset=2m", 0.0),
        ("[a] rw=write include~common.inc buffer_pattern=0x1234", 0.0),
        ("[a] rw=write bs=4k-64k size=4m", 0.0),
        ("[a] bs=1m offset=10% offset_align=8m", 0.0),
        ("[a] rw=write size=1m io_size=3m loops=2", 0.0),
        ("[a] rw=write size=1m io_size=1536k loops=4", 0.0),
        ("[a] rw=randwrite size=1m io_size=2m loops=3", 0.0),
        ("[a] rw=randwrite size=1m io_size=2m loops=3 norandommap", 0.0),
        ("[a] rw=read:12k size=4m", 0.0),
        ("[a] rw=read:-8k size=1m", 0.0),
        ("[a] rw=randread size=2m random_distribution=zipf:1.2", 0.0),
        ("[a] rw=randread size=2m random_distribution=normal", 0.0),
        ("[a] rw=randwrite io_size=2m norandommap percentage_random=30", 0.0),
        (
            "[a] ioengine=libaio iodepth=16 iodepth_low=4 rw=randwrite size=2m serialize_overlap=1",
            0.0,
        ),
        ("[a] rw=randwrite:8 io_size=2m norandommap", 0.0),
        ("[a] rw=randread rate_iops=2000 rate_process=poisson time_based runtime=2", 0.08),
        ("prioclass=2 prio=1 [a] rw=write size=1m [b] size=2m", 0.0),
        ("[a] rw=write size=1m [b] wait_for=a size=2m", 0.0),
        ("[a] thinktime=100ms thinktime_blocks=4 time_based runtime=2", 0.11),
    ]);
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn trims_flushes_and_verifying_reads_match_fios() {
    assert_same_counts(&[
        ("[a] rw=trim bs=1m", 0.0),
        ("[a] ioengine=libaio iodepth=4 rw=randtrim bs=64k size=8m", 0.0),
        // The blocks are single pages, because fio 3.33 ignores `direct` in a job that trims.
        ("[a] rw=trimwrite bs=4k size=256k", 0.0),
        ("[a] rw=write size=256k sync=1", 0.0),
        ("[a] rw=write size=256k sync=dsync", 0.0),
        ("[a] ioengine=libaio rw=write size=256k sync=1", 0.0),
        // The size ends between two flushes, because fio sends none after its last write.
        ("[a] rw=write size=1000k fdatasync=8", 0.0),
        ("[a] rw=write size=1m end_fsync=1", 0.0),
        ("[a] ioengine=libaio iodepth=8 rw=randwrite size=2m verify=md5 verify_backlog=100", 0.0),
        ("[a] rw=write size=1m io_size=4m verify=md5 verify_backlog=16", 0.0),
        ("[a] rw=write bs=64k size=2m verify_pattern=0xa55a", 0.0),
        ("[a] rw=write bs=64k size=2m numjobs=2 offset_increment=2m verify=crc32c", 0.0),
        ("bs=64k size=2m [a] rw=write numjobs=2 [b] stonewall rw=write verify=md5", 0.0),
    ]);
}

#[test]
#[ignore = "needs root, losetup and fio"]
fn the_replay_of_fios_own_log_sends_what_fio_did() {
    let home = home!();
    let device = enroll_disk(&home, "");
    let job = "[a] rw=randrw bsrange=4k-64k size=32m write_iolog=job.log";
    let fio_counts = compared_counts(count_fio_job(&home, &device, job));
    let import = home.run("import fio -- --name=again --read_iolog=job.log", 0);
    home.write("plan.toml", import.stdout);

    let replay_counts = compared_counts(count_plan(&home, &device));

    assert_eq!(replay_counts, fio_counts);
    assert!(!fio_counts[..4].contains(&0.0), "the job must both read and write");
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
