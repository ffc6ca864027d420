//! Compares the kernel's I/O counters with what a step sent. That shows other programs' traffic on
//! the step's drive or on its link (a connection that drives share, such as a PCIe root port). It
//! also shows I/Os that the kernel merged or split on their way to the drive. Each becomes a
//! *note*, which is a warning on the step's result.

use std::ops::RangeInclusive;

use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::units::MIB;

use crate::hardware::sysfs::{BlockDevice, IoCounters};

/// The mean size of the drive's commands may differ from that of the plan's I/Os by this factor.
const SIZE_TOLERANCE: f64 = 1.1;

/// The kernel's counters are taken to describe a step only if the bytes that they counted, divided
/// by the bytes that the step sent, are in this range.
const MATCHING_BYTES_RATIO: RangeInclusive<f64> = 0.99..=1.01;

/// Other programs' traffic gets no note below this size. That leaves out udev's probes and the
/// logs on a system disk.
const MIN_FOREIGN_BYTES: u64 = 4 * MIB;

/// Other programs' traffic gets no note below this share of what the step moved.
const MIN_FOREIGN_PERCENT: u64 = 1;

/// Watches the kernel's counters during one step. Start it before the step's first I/O, and ask
/// for its notes after the last.
pub(super) struct TrafficWatch {
    /// The drive under test, or the members of the striped volume under test.
    own: Vec<WatchedDevice>,
    /// The drives that share a link with one of `own`, except those that the same runner is
    /// testing.
    neighbours: Vec<WatchedDevice>,
}

/// A block device, with its counters from when the step began.
struct WatchedDevice {
    block: BlockDevice,
    before: IoCounters,
}

impl TrafficWatch {
    /// Reads the counters of the step's `own` drives, and of their neighbours among the devices
    /// that `list_devices` returns. `devices_under_test` has all the drives that this runner is
    /// testing. Their traffic is expected, so they do not count as neighbours.
    pub fn start(
        own: Vec<BlockDevice>,
        devices_under_test: &[BlockDevice],
        list_devices: impl FnOnce() -> Vec<BlockDevice>,
    ) -> Self {
        let links: Vec<_> = own.iter().filter_map(BlockDevice::pci_root).collect();
        let mut neighbours = if links.is_empty() { Vec::new() } else { list_devices() };
        neighbours.retain(|block| {
            block.is_drive()
                && !devices_under_test.contains(block)
                && block.pci_root().is_some_and(|link| links.contains(&link))
        });

        Self {
            own: own.into_iter().filter_map(WatchedDevice::start).collect(),
            neighbours: neighbours.into_iter().filter_map(WatchedDevice::start).collect(),
        }
    }

    /// Returns a note for each drive that other programs kept busy during the step. The step
    /// itself moved `own_bytes`.
    pub fn foreign_traffic_notes(&self, own_bytes: u64) -> Vec<Note> {
        let threshold_bytes = MIN_FOREIGN_BYTES.max(own_bytes / 100 * MIN_FOREIGN_PERCENT);
        let mut notes = Vec::new();

        let counted_bytes: u64 = self.own.iter().map(|drive| drive.traffic().bytes).sum();
        let foreign_bytes = counted_bytes.saturating_sub(own_bytes);
        if foreign_bytes >= threshold_bytes {
            notes.push(Note::noisy_neighbour("this drive", foreign_bytes));
        }

        for neighbour in &self.neighbours {
            let foreign_bytes = neighbour.traffic().bytes;
            if foreign_bytes >= threshold_bytes {
                let place = format!("{}, which shares this drive's link,", neighbour.block.name());
                notes.push(Note::noisy_neighbour(&place, foreign_bytes));
            }
        }
        notes
    }

    /// Returns a note if the I/Os of `streams` (the workloads that the step ran at once) reached
    /// the drive in other sizes than were sent.
    pub fn resized_io_note(&self, streams: &[&Measurement]) -> Option<Note> {
        let mut sent_ios = 0.0;
        let mut sent_flushes = 0.0;
        let mut sent_bytes = 0.0;
        for stream in streams {
            let measured = stream.tallies.transfers();
            if measured.bytes == 0 {
                return None;
            }
            // The kernel counts the warm-up too, but the engine has only the warm-up's bytes. Its
            // I/Os were like the measured ones, so the counts are scaled up by bytes.
            let warmup_factor = stream.bytes_with_warmup() as f64 / measured.bytes as f64;
            sent_ios += measured.ios as f64 * warmup_factor;
            sent_flushes += stream.tallies.flush.ios as f64 * warmup_factor;
            sent_bytes += stream.bytes_with_warmup() as f64;
        }

        let mut counted = IoCounters::default();
        for traffic in self.own.iter().map(WatchedDevice::traffic) {
            counted.commands += traffic.commands;
            counted.merges += traffic.merges;
            counted.bytes += traffic.bytes;
        }
        // The counters say nothing about the step if they are off, or count other programs too.
        if !MATCHING_BYTES_RATIO.contains(&(counted.bytes as f64 / sent_bytes)) {
            return None;
        }

        // Each flush goes to every member of a volume.
        let commands = counted.commands as f64 - sent_flushes * self.own.len() as f64;
        // A volume splits its I/Os by design, so only the kernel knows how many its members got.
        if self.own.len() > 1 {
            sent_ios = commands + counted.merges as f64;
        }
        if commands < 1.0 || sent_ios.max(commands) / sent_ios.min(commands) <= SIZE_TOLERANCE {
            return None;
        }
        Some(Note::io_resized((sent_bytes / sent_ios) as u64, (sent_bytes / commands) as u64))
    }
}

impl WatchedDevice {
    /// Reads the counters of `block`. Returns `None` if the kernel has none for it.
    fn start(block: BlockDevice) -> Option<Self> {
        let before = block.io_counters()?;
        Some(Self { block, before })
    }

    /// Returns the traffic on the device since the step began.
    fn traffic(&self) -> IoCounters {
        let now = self.block.io_counters().unwrap_or_default();
        IoCounters {
            commands: now.commands.saturating_sub(self.before.commands),
            merges: now.merges.saturating_sub(self.before.merges),
            bytes: now.bytes.saturating_sub(self.before.bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::hardware::sysfs::tests::fake_block_device;

    /// Returns the note for a step that sent 1,000 writes of 4 KiB and this many `flushes`, if the
    /// kernel counted this many `commands`.
    fn resized_io_text(commands: u64, flushes: u64) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let write_counters = |stat: &str| fake_block_device(root.path(), "own", &[("stat", stat)]);
        let watch = TrafficWatch::start(vec![write_counters("0 0 0 0 0 0 0 0")], &[], Vec::new);
        write_counters(&format!("0 0 0 0 {commands} 0 8000 0"));

        let mut measurement = Measurement::default();
        measurement.tallies.write.ios = 1000;
        measurement.tallies.write.bytes = 4_096_000;
        measurement.tallies.flush.ios = flushes;
        watch.resized_io_note(&[&measurement]).map(|note| note.text)
    }

    #[test]
    fn merged_and_split_ios_are_noted_with_the_size_that_the_drive_got() {
        let merged = resized_io_text(125, 0).unwrap();
        assert!(
            merged.contains("merged the I/Os: the plan asked for 4KiB, and the drive got 32KiB")
        );
        let split = resized_io_text(2000, 0).unwrap();
        assert!(split.contains("split the I/Os: the plan asked for 4KiB, and the drive got 2KiB"));
    }

    #[test]
    fn flushes_and_a_few_merges_are_not_noted() {
        assert_eq!(resized_io_text(2000, 1000), None);
        assert_eq!(resized_io_text(980, 0), None);
    }

    /// Writes a sysfs tree of four drives that have each read and written this many `sectors`. The
    /// first three share a link.
    fn write_four_drives(root: &Path, sectors: u64) -> Vec<BlockDevice> {
        let stat = format!("1 0 {sectors} 0 1 0 {sectors} 0");
        let mut drives = Vec::new();
        for (function, name) in
            [("17.0", "own"), ("17.0", "same-part"), ("17.0", "neighbour"), ("03.0", "other-link")]
        {
            let path = format!("pci0000:00/0000:00:{function}/block/{name}");
            drives.push(fake_block_device(root, &path, &[("size", "8"), ("stat", &stat)]));
        }
        drives
    }

    #[test]
    fn only_a_busy_drive_on_the_same_link_and_outside_the_part_is_noted() {
        let root = tempfile::tempdir().unwrap();
        let drives = write_four_drives(root.path(), 100);
        let watch = TrafficWatch::start(drives[..1].to_vec(), &drives[..2], || drives.clone());
        write_four_drives(root.path(), 100 + 8192);

        let notes = watch.foreign_traffic_notes(8 * MIB);
        assert_eq!(notes.len(), 1, "{notes:?}");
        assert!(notes[0].text.contains("on neighbour"), "{notes:?}");
        assert_eq!(watch.foreign_traffic_notes(4 * MIB).len(), 2);
        assert_eq!(watch.foreign_traffic_notes(1000 * MIB).len(), 0);
    }
}
