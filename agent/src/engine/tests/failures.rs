//! Tests of how a step ends when the drive or the host goes wrong, or a stop is requested.

use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};

use super::mock::{
    CAPACITY_BYTES, MS, MockResponse, NORMAL, Observed, SEED, job, run_jobs, run_step,
};
use crate::engine::JobEnd;

/// Returns the code and the text of the note with which the drive failed.
fn drive_failure(observed: &Observed) -> String {
    match &observed.results[0].end {
        JobEnd::DriveFailed(note) => format!("{}: {}", note.code, note.text),
        other => panic!("the drive did not fail: {other:?}"),
    }
}

#[test]
fn an_error_fails_the_step_and_keeps_what_was_measured() {
    let keys = "do = 'sequential-write', block_size = '4k', duration = '1h'";
    let observed = run_step(keys, |number| match number {
        ..2500 => NORMAL,
        _ => MockResponse::Error(libc::ENODATA),
    });

    let failure = drive_failure(&observed);
    assert!(failure.starts_with("io-error: A write of 4096 bytes at byte 10240000 failed"));
    assert_eq!(observed.measurement().tallies.write.ios, 2500);
    assert_eq!(observed.samples.len(), 3);
}

#[test]
fn a_short_transfer_fails_the_step_and_is_not_counted() {
    let keys = "do = 'sequential-write', block_size = '4k', duration = '1h'";
    let observed = run_step(keys, |_| MockResponse::Short);

    assert!(drive_failure(&observed).contains("moved only 2048 bytes"));
    assert_eq!(observed.sent.len(), 1);
    assert_eq!(observed.measurement().tallies.write.bytes, 0);
}

#[test]
fn an_io_that_the_kernel_refuses_for_now_is_sent_again_and_counted_once() {
    let observed = run_step("do = 'sequential-write', bytes = '384KiB'", |number| match number {
        1 | 2 => MockResponse::Error(libc::EAGAIN),
        _ => NORMAL,
    });

    assert_eq!(observed.results[0].end, JobEnd::Done);
    assert_eq!(observed.sent[1..4], [observed.sent[1]; 3]);
    let writes = observed.measurement().tallies.write;
    assert_eq!(writes.ios, 3);
    assert_eq!(writes.latency_max_ns, 3 * MS);
}

#[test]
fn an_error_that_the_host_raised_stops_the_step_and_does_not_fail_the_drive() {
    for (errno, outcome, phrase) in [
        (libc::EAGAIN, Outcome::RigFailed, "refused an I/O on every retry"),
        (libc::EPERM, Outcome::RigFailed, "read-only"),
        (libc::EROFS, Outcome::RigFailed, "read-only"),
        (libc::ENOSPC, Outcome::RigFailed, "is full"),
        (libc::EDQUOT, Outcome::RigFailed, "is full"),
        (libc::ENOMEM, Outcome::RigFailed, "out of memory"),
        (libc::EINVAL, Outcome::RigFailed, "size or alignment"),
        (libc::EOPNOTSUPP, Outcome::Refused, "does not support this command"),
    ] {
        let observed = run_step("do = 'fill', queue_depth = 1", |_| MockResponse::Error(errno));

        let end = &observed.results[0].end;
        let JobEnd::Stopped(halt) = end else { panic!("the step was not stopped: {end:?}") };
        assert_eq!(halt.outcome, outcome, "{errno}");
        assert!(halt.reason.contains(phrase), "{}", halt.reason);
    }
}

#[test]
fn an_error_that_comes_from_the_drive_fails_the_drive() {
    for errno in [libc::EIO, libc::ENODATA, libc::ETIMEDOUT, libc::EILSEQ, libc::EREMOTEIO] {
        let observed = run_step("do = 'fill'", |_| MockResponse::Error(errno));
        assert!(drive_failure(&observed).starts_with("io-error"));
    }
}

#[test]
fn a_pause_of_the_host_is_measured_and_is_neither_a_hang_nor_a_stall() {
    let observed = run_step("do = 'random-read', bytes = '400KiB'", |number| match number {
        50 => MockResponse::AfterPause(600_000 * MS),
        _ => NORMAL,
    });

    assert_eq!(observed.results[0].end, JobEnd::Done);
    assert_eq!(observed.measurement().paused, Some(Duration::from_secs(600)));
    assert_eq!(observed.measurement().longest_completion_wait, Some(Duration::from_millis(1)));
}

#[test]
fn a_drive_that_hangs_after_a_pause_still_times_out() {
    let observed = run_step("do = 'random-read', duration = '1h'", |number| match number {
        0 => MockResponse::AfterPause(600_000 * MS),
        _ => MockResponse::Never,
    });

    assert!(drive_failure(&observed).starts_with("drive-hung"));
}

#[test]
fn one_io_that_never_completes_fails_the_drive_although_the_others_do() {
    let keys = "do = 'sequential-read', queue_depth = 4, duration = '1h'";
    let observed = run_step(keys, |number| if number == 10 { MockResponse::Never } else { NORMAL });

    let failure = drive_failure(&observed);
    assert!(
        failure.starts_with("drive-hung: A read of 131072 bytes at byte 1310720 had no answer")
    );
    // The I/O times out after 120 s, and the job waits 5 s more for its queue to drain.
    assert_eq!(observed.measurement().elapsed.as_secs(), 125);
}

#[test]
fn a_stop_ends_the_step_even_if_the_drive_never_answers() {
    let halt = Halt::new(Outcome::Cancelled, "enough");
    for (keys, response, elapsed_seconds) in
        [("do = 'fill', queue_depth = 1", NORMAL, 0), ("do = 'flush'", MockResponse::Never, 5)]
    {
        let job = job(0, keys, CAPACITY_BYTES, SEED, None);
        let observed = run_jobs(vec![job], Some(halt.clone()), |_, _| response);

        assert_eq!(observed.results[0].end, JobEnd::Stopped(halt.clone()));
        assert_eq!(observed.measurement().elapsed.as_secs(), elapsed_seconds);
    }
}
