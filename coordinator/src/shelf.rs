//! Keeping a very large run's histograms in a temporary file while the run is read.
//!
//! A row's histograms can take ten times the memory of its other figures, and each is looked at only briefly.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ssdrig_model::event::{Entry, Event};
use ssdrig_model::histogram::Shelved;
use ssdrig_model::measurement::ByDirection;

/// Histograms stay in memory until they take this much, so an ordinary run needs no file.
const IN_MEMORY_BYTES: usize = 16 << 20;

/// One that is smaller than this would save nothing.
const LEAST_SHELVED_BYTES: usize = 64;

/// The temporary folder may be on the store's disk, which must not be filled.
const LEAST_FREE_BYTES: u64 = 1 << 30;

/// Its file has no name, and goes with the last histogram that is in it.
#[derive(Debug, Default)]
pub struct Shelf {
    in_memory_bytes: usize,
    file: Option<Arc<File>>,
    file_bytes: u64,
}

struct Place {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Shelved for Place {
    fn fetch(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.file
            .read_exact_at(&mut bytes, self.offset)
            .expect("the temporary file can be read back");
        bytes
    }
}

impl Shelf {
    /// Returns `entry` with its histograms in the file, if they are better there and there is room.
    pub fn lighten(&mut self, mut entry: Entry) -> Entry {
        if let Event::StepEnded(_, result) = &mut entry.event
            && let Some(measurement) = &mut result.measurement
        {
            let ByDirection { read, write, trim, flush } = &mut measurement.histograms;
            for histogram in [read, write, trim, flush] {
                histogram.shelve(|bytes| self.put(bytes));
            }
        }
        entry
    }

    fn put(&mut self, bytes: &[u8]) -> Option<Arc<dyn Shelved>> {
        if self.in_memory_bytes < IN_MEMORY_BYTES || bytes.len() < LEAST_SHELVED_BYTES {
            self.in_memory_bytes += bytes.len();
            return None;
        }
        if self.file.is_none() {
            self.file = Some(Arc::new(tempfile::tempfile().ok()?));
        }
        let (file, offset) = (self.file.clone()?, self.file_bytes);
        let space = rustix::fs::fstatvfs(&file).ok()?;
        if space.f_bavail * space.f_frsize < LEAST_FREE_BYTES {
            return None;
        }
        file.write_all_at(bytes, offset).ok()?;
        self.file_bytes += bytes.len() as u64;
        Some(Arc::new(Place { file, offset, length: bytes.len() }))
    }
}

#[cfg(test)]
mod tests {
    use ssdrig_model::event::{Cell, Status, StepResult};
    use ssdrig_model::measurement::Measurement;

    use super::*;

    #[test]
    fn histograms_that_are_put_away_come_back_as_they_were() {
        let entry = |step: u32| {
            let mut measurement = Measurement::default();
            measurement
                .histograms
                .read
                .extend((1..100).map(|it| (1000 * it, it + u64::from(step))));
            measurement.histograms.write.extend((1..50).map(|it| (7 * it + u64::from(step), 1)));
            let result = StepResult {
                status: Status::Done,
                notes: Vec::new(),
                measurement: Some(measurement),
            };
            Entry {
                part: 0,
                event: Event::StepEnded(Cell { bay: 0, step, attempt: 1 }, result.into()),
            }
        };
        let mut shelf = Shelf { in_memory_bytes: IN_MEMORY_BYTES, ..Shelf::default() };
        let lightened = Vec::from_iter((0..3).map(|step| shelf.lighten(entry(step))));
        assert!(shelf.file_bytes > 1000);
        drop(shelf);
        assert_eq!(lightened, Vec::from_iter((0..3).map(entry)));
    }
}
