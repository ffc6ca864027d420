//! A drive's self-test log, in the same terms for NVMe and ATA, and the rule that finds one test's
//! result in it.

use std::time::Duration;

use ssdrig_model::self_test::{SelfTestLength, SelfTestResult};

/// What a drive says about its self-tests at one moment.
#[derive(Debug, Clone, Default)]
pub(crate) struct SelfTestLog {
    /// How much of the running test is done, from 0 to 1, or `None` if no test is running.
    pub share_done: Option<f64>,
    pub short_estimate: Duration,
    pub extended_estimate: Option<Duration>,
    /// The tests that have ended, with the newest first.
    pub entries: Vec<LoggedSelfTest>,
    /// Whether a new entry would push the oldest out.
    pub is_full: bool,
}

/// One entry of a [`SelfTestLog`].
#[derive(Debug, Clone)]
pub(crate) struct LoggedSelfTest {
    /// The entry's bytes, by which it is recognised in a later reading of the log.
    pub bytes: Vec<u8>,
    /// What the entry means for each length of test that it may be about. That is one length, or
    /// none for another kind of test, or both if the drive does not say.
    pub results: Vec<SelfTestResult>,
}

impl SelfTestLog {
    /// Returns the result of the test of this `length` that was started when the log was as in
    /// `before`, if it has been logged. No test may be running.
    pub fn result_since(
        &self,
        before: &Self,
        length: SelfTestLength,
        was_seen_running: bool,
    ) -> Option<SelfTestResult> {
        let entries = &self.entries;
        // The new entries are those in front of what is left of the old log.
        let is_start_of_old_log = |rest: &[LoggedSelfTest]| {
            rest.len() <= before.entries.len()
                && rest.iter().zip(&before.entries).all(|(now, old)| now.bytes == old.bytes)
        };
        let mut new_count = 0;
        while !is_start_of_old_log(&entries[new_count..]) {
            new_count += 1;
        }

        // Entries are dated only to the hour, so a full log of equal entries looks the same after
        // one more. Only having seen the test run then shows that the newest entry is its own.
        let hides_a_new_entry =
            self.is_full && entries.iter().all(|entry| entry.bytes == entries[0].bytes);
        if new_count == 0 && hides_a_new_entry && was_seen_running {
            new_count = 1;
        }

        // Someone else may have run a test after this one, so the oldest new entry is the one.
        let entry = entries.get(new_count.checked_sub(1)?)?;
        entry.results.iter().find(|result| result.length == length).cloned()
    }
}
