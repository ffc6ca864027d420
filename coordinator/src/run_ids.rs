//! Allocating run numbers.
//!
//! Each home (ssdrig's state folder) has one counter, in the locked file `last-run`. The
//! coordinator shares it with local runs, which `ssdrig run` starts without the queue. So a local
//! run has its number from the start, without opening the store.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ssdrig_model::ids::RunId;

/// A home's counter of run numbers. Any number of threads and processes may use it at once.
#[derive(Debug, Clone)]
pub struct RunIdCounter {
    path: PathBuf,
}

/// The counter's file, which stays locked until this is dropped.
struct LockedCounter {
    file: File,
    /// The number in the file, or 0 if the file is new or cannot be parsed.
    last: u64,
}

impl RunIdCounter {
    pub fn in_home(home: &Path) -> Self {
        Self { path: home.join("last-run") }
    }

    /// Returns the last number that was allocated.
    pub fn last(&self) -> io::Result<RunId> {
        Ok(RunId(self.lock()?.last))
    }

    /// Allocates a number that is above `floor`, and above every number allocated before.
    ///
    /// If the counter's file is lost, a local run may get a number that the store already has. The
    /// run then gets another number when it is imported into the store.
    pub fn next(&self, floor: RunId) -> io::Result<RunId> {
        let counter = self.lock()?;
        let next = counter.last.max(floor.0) + 1;
        counter.advance_to(next)?;
        Ok(RunId(next))
    }

    /// Marks every number up to `floor` as allocated.
    pub(crate) fn raise_to(&self, floor: RunId) -> io::Result<()> {
        let counter = self.lock()?;
        if counter.last < floor.0 {
            counter.advance_to(floor.0)?;
        }
        Ok(())
    }

    fn lock(&self) -> io::Result<LockedCounter> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.path)?;
        file.lock()?;
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)?;
        let last = String::from_utf8_lossy(&contents).trim().parse().unwrap_or(0);
        Ok(LockedCounter { file, last })
    }
}

impl LockedCounter {
    /// Durably stores `number`, so that it is not allocated again after a power cut.
    fn advance_to(self, number: u64) -> io::Result<()> {
        // The number is padded to the 20 digits of `u64::MAX`, so it overwrites all of the old one.
        self.file.write_all_at(format!("{number:20}\n").as_bytes(), 0)?;
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_threads_never_get_the_same_number() {
        let home = tempfile::tempdir().unwrap();
        let counter = RunIdCounter::in_home(home.path());
        let take_ten = || (0..10).map(|_| counter.next(RunId(5)).unwrap().0).collect::<Vec<_>>();

        let mut numbers = Vec::new();
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..4).map(|_| scope.spawn(take_ten)).collect();
            for thread in threads {
                numbers.extend(thread.join().unwrap());
            }
        });
        numbers.sort_unstable();
        assert_eq!(numbers, (6..46).collect::<Vec<_>>());
    }
}
