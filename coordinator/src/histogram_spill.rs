//! Spilling a very large run's histograms to a temporary file while the run is read.
//!
//! A row is one drive's result in one step. Its histograms can take ten times as much memory as its
//! other figures, and a report needs each of them only briefly.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ssdrig_model::event::{Entry, Event};
use ssdrig_model::histogram::OffloadedHistogram;
use ssdrig_model::measurement::ByDirection;

/// Histograms stay in memory until they take this much, so an ordinary run needs no file.
const MAX_IN_MEMORY_BYTES: usize = 16 << 20;

/// Spilling a histogram that is smaller than this would save no memory.
const MIN_SPILLED_BYTES: usize = 64;

/// Nothing is spilled if the temporary folder's disk has less than this free. That disk may also
/// hold the store, and so must not fill up.
const MIN_FREE_BYTES: u64 = 1 << 30;

/// Limits the memory that one run's histograms take, by moving them to a temporary file.
///
/// Pass each of the run's entries through `spill_histograms` before applying it. The file has no
/// name, and lasts until this struct and every histogram in the file have been dropped.
#[derive(Debug, Default)]
pub struct HistogramSpill {
    in_memory_bytes: usize,
    /// The temporary file, which is created when the first histogram is spilled.
    file: Option<Arc<File>>,
    file_bytes: u64,
}

/// The location of one histogram in the temporary file.
struct SpilledHistogram {
    file: Arc<File>,
    offset: u64,
    length_bytes: usize,
}

impl OffloadedHistogram for SpilledHistogram {
    fn fetch(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length_bytes];
        self.file
            .read_exact_at(&mut bytes, self.offset)
            .expect("the temporary file can be read back");
        bytes
    }
}

impl HistogramSpill {
    /// Returns `entry`, with its histograms moved to the file if memory is over the limit and the
    /// disk has room.
    pub fn spill_histograms(&mut self, mut entry: Entry) -> Entry {
        if let Event::StepEnded(_, result) = &mut entry.event
            && let Some(measurement) = &mut result.measurement
        {
            let ByDirection { read, write, trim, flush } = &mut measurement.histograms;
            for histogram in [read, write, trim, flush] {
                histogram.offload(|bytes| self.try_spill(bytes));
            }
        }
        entry
    }

    /// Appends a histogram's `bytes` to the file. Returns `None` if the histogram stays in memory,
    /// either because spilling it is not worthwhile, or because the disk is nearly full or gives an
    /// error.
    fn try_spill(&mut self, bytes: &[u8]) -> Option<Arc<dyn OffloadedHistogram>> {
        if self.in_memory_bytes < MAX_IN_MEMORY_BYTES || bytes.len() < MIN_SPILLED_BYTES {
            self.in_memory_bytes += bytes.len();
            return None;
        }

        if self.file.is_none() {
            self.file = Some(Arc::new(tempfile::tempfile().ok()?));
        }
        let file = self.file.clone()?;
        let space = rustix::fs::fstatvfs(&file).ok()?;
        if space.f_bavail * space.f_frsize < MIN_FREE_BYTES {
            return None;
        }

        let offset = self.file_bytes;
        file.write_all_at(bytes, offset).ok()?;
        self.file_bytes += bytes.len() as u64;
        Some(Arc::new(SpilledHistogram { file, offset, length_bytes: bytes.len() }))
    }
}

#[cfg(test)]
mod tests {
    use ssdrig_model::event::{RowId, StepResult, StepStatus};
    use ssdrig_model::measurement::Measurement;

    use super::*;

    /// Returns the end of a step, with histograms that differ from those of any other step.
    fn step_ended(step: u32) -> Entry {
        let shift = u64::from(step);
        let mut measurement = Measurement::default();
        measurement.histograms.read.extend((1..100).map(|n| (1000 * n, n + shift)));
        measurement.histograms.write.extend((1..50).map(|n| (7 * n + shift, 1)));
        let result = StepResult {
            status: StepStatus::Done,
            notes: Vec::new(),
            measurement: Some(measurement),
        };
        Entry {
            part: 0,
            event: Event::StepEnded(RowId { bay: 0, step, attempt: 1 }, result.into()),
        }
    }

    #[test]
    fn spilled_histograms_come_back_unchanged() {
        let mut spill =
            HistogramSpill { in_memory_bytes: MAX_IN_MEMORY_BYTES, ..HistogramSpill::default() };
        let spilled: Vec<_> = (0..3).map(|step| spill.spill_histograms(step_ended(step))).collect();
        assert!(spill.file_bytes > 1000);

        drop(spill);
        assert_eq!(spilled, Vec::from_iter((0..3).map(step_ended)));
    }
}
