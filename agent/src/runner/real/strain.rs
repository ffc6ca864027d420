//! What the kernel's counts show of a step: strangers on its drive or its link, and I/Os that reached
//! the drive in other sizes than the plan asked for.

use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::units::MIB;

use crate::hardware::sysfs::{Block, Traffic};

/// The drive's commands may differ from the plan's I/Os by this factor in their mean size.
const SIZE_TOLERANCE: f64 = 1.1;

/// Strangers matter once they move both this much, and this share of what the step did. That leaves
/// out udev's probes and the logs on a system disk.
const LEAST_FOREIGN_BYTES: u64 = 4 * MIB;
const LEAST_FOREIGN_PERCENT: u64 = 1;

/// The kernel's counts for a bay's drives, and for others on their links, when a step began.
pub(super) struct Neighbourhood {
    own: Vec<(Block, Traffic)>,
    others: Vec<(Block, Traffic)>,
}

impl Neighbourhood {
    /// The drives of its `company` are meant to be working too.
    pub fn watch(own: Vec<Block>, company: &[Block], all: impl FnOnce() -> Vec<Block>) -> Self {
        let links: Vec<_> = own.iter().filter_map(Block::pci_root).collect();
        let mut others = if links.is_empty() { Vec::new() } else { all() };
        others.retain(|it| {
            it.is_drive()
                && !company.contains(it)
                && it.pci_root().is_some_and(|link| links.contains(&link))
        });
        let count = |blocks: Vec<Block>| {
            blocks
                .into_iter()
                .filter_map(|block| block.traffic().map(|traffic| (block, traffic)))
                .collect()
        };
        Self { own: count(own), others: count(others) }
    }

    /// The doubts about a step that has itself moved `own_bytes`.
    pub fn notes(&self, own_bytes: u64) -> Vec<Note> {
        let growth = |watched| growth(watched).bytes;
        let on_own = (
            "this drive".to_owned(),
            self.own.iter().map(growth).sum::<u64>().saturating_sub(own_bytes),
        );
        let on_others = self.others.iter().map(|other| {
            (format!("{}, which shares this drive's link,", other.0.name()), growth(other))
        });
        let matters = |(_, bytes): &(String, u64)| {
            *bytes >= LEAST_FOREIGN_BYTES.max(own_bytes / 100 * LEAST_FOREIGN_PERCENT)
        };
        [on_own]
            .into_iter()
            .chain(on_others)
            .filter(matters)
            .map(|(what, bytes)| Note::noisy_neighbour(&what, bytes))
            .collect()
    }

    /// The note for a step whose `streams` reached the drive in other sizes than they were sent in.
    pub fn resizing(&self, streams: &[&Measurement]) -> Option<Note> {
        let (mut ios, mut flushes, mut bytes) = (0.0, 0.0, 0.0);
        for stream in streams {
            // The kernel counts the warm-up too, whose I/Os were like the rest.
            let measured = Some(stream.tallies.transfers()).filter(|it| it.bytes > 0)?;
            let with_warmup = stream.moved_bytes() as f64 / measured.bytes as f64;
            ios += measured.ios as f64 * with_warmup;
            flushes += stream.tallies.flush.ios as f64 * with_warmup;
            bytes += stream.moved_bytes() as f64;
        }
        let seen: Vec<_> = self.own.iter().map(growth).collect();
        let total = |count: fn(&Traffic) -> u64| seen.iter().map(count).sum::<u64>() as f64;
        // The counts say nothing of ours if they are switched off, or if a stranger is in them.
        if !(0.99..=1.01).contains(&(total(|it| it.bytes) / bytes)) {
            return None;
        }
        let commands = total(|it| it.commands) - flushes * seen.len() as f64;
        // A volume splits its I/Os by design, so what its members were asked for is known only to the kernel.
        if seen.len() > 1 {
            ios = commands + total(|it| it.merges);
        }
        if commands < 1.0 || ios.max(commands) / ios.min(commands) <= SIZE_TOLERANCE {
            return None;
        }
        Some(Note::io_resized((bytes / ios) as u64, (bytes / commands) as u64))
    }
}

fn growth((block, before): &(Block, Traffic)) -> Traffic {
    let now = block.traffic().unwrap_or_default();
    Traffic {
        commands: now.commands.saturating_sub(before.commands),
        merges: now.merges.saturating_sub(before.merges),
        bytes: now.bytes.saturating_sub(before.bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sysfs::tests::block;

    /// The note for a step of 1,000 writes of 4 KiB and these `flushes`, if the kernel counts these `commands`.
    fn resized(commands: u64, flushes: u64) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let lay_out = |stat: &str| block(root.path(), "own", &[("stat", stat)]);
        let watch = Neighbourhood::watch(vec![lay_out("0 0 0 0 0 0 0 0")], &[], Vec::new);
        lay_out(&format!("0 0 0 0 {commands} 0 8000 0"));
        let mut measurement = Measurement::default();
        measurement.tallies.write.ios = 1000;
        measurement.tallies.write.bytes = 4_096_000;
        measurement.tallies.flush.ios = flushes;
        watch.resizing(&[&measurement]).map(|note| note.text)
    }

    #[test]
    fn merged_and_split_ios_are_noted_with_the_size_that_the_drive_got() {
        assert!(
            resized(125, 0)
                .unwrap()
                .contains("merged the I/Os: the plan asked for 4KiB, and the drive got 32KiB")
        );
        assert!(
            resized(2000, 0)
                .unwrap()
                .contains("split the I/Os: the plan asked for 4KiB, and the drive got 2KiB")
        );
    }

    #[test]
    fn flushes_and_a_few_merges_are_not_noted() {
        assert_eq!([resized(2000, 1000), resized(980, 0)], [None, None]);
    }

    #[test]
    fn only_a_busy_stranger_on_the_same_link_is_a_neighbour() {
        let root = tempfile::tempdir().unwrap();
        let lay_out = |sectors: u64| {
            [("17.0", "own"), ("17.0", "friend"), ("17.0", "stranger"), ("03.0", "far")].map(
                |(function, name)| {
                    let stat = format!("1 0 {sectors} 0 1 0 {sectors} 0");
                    block(
                        root.path(),
                        &format!("pci0000:00/0000:00:{function}/block/{name}"),
                        &[("size", "8"), ("stat", &stat)],
                    )
                },
            )
        };
        let all = lay_out(100);
        let watch = Neighbourhood::watch(all[..1].to_vec(), &all[..2], || all.to_vec());
        lay_out(100 + 8192);
        let notes = watch.notes(8 * MIB);
        assert!(matches!(&notes[..], [note] if note.text.contains("on stranger")), "{notes:?}");
        assert_eq!((watch.notes(4 * MIB).len(), watch.notes(1000 * MIB).len()), (2, 0));
    }
}
