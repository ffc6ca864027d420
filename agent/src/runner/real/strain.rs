//! What else may have held a step back: the host's CPU, and strangers on its drive or its link.

use std::fs;
use std::time::{Duration, Instant};

use ssdrig_model::note::Note;
use ssdrig_model::units::MIB;

use crate::hardware::sysfs::Block;

/// A worker that wants a CPU for this share of a step has had no time to wait for its drive.
const SATURATED: f64 = 0.95;

/// The scheduler's counts are too coarse for a shorter step.
const SHORTEST: Duration = Duration::from_millis(500);

/// Strangers matter once they move both this much, and this share of what the step did. That leaves
/// out udev's probes and the logs on a system disk.
const LEAST_FOREIGN_BYTES: u64 = 4 * MIB;
const LEAST_FOREIGN_PERCENT: u64 = 1;

/// Does `work` on this thread, and notes it if the CPU was the limit.
pub(super) fn watch_cpu(work: impl FnOnce()) -> Option<Note> {
    let (began, before) = (Instant::now(), running_or_runnable());
    work();
    let wanted = running_or_runnable()?.checked_sub(before?)?;
    let elapsed = began.elapsed();
    Some(wanted.div_duration_f64(elapsed))
        .filter(|share| elapsed >= SHORTEST && *share >= SATURATED)
        .map(Note::host_bound)
}

fn running_or_runnable() -> Option<Duration> {
    let text = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    text.split_whitespace().take(2).map(|ns| ns.parse().ok().map(Duration::from_nanos)).sum()
}

/// The kernel's counts for a bay's drives, and for others on their links, when a step began.
pub(super) struct Neighbourhood {
    own: Vec<(Block, u64)>,
    others: Vec<(Block, u64)>,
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
                .filter_map(|block| block.moved_bytes().map(|bytes| (block, bytes)))
                .collect()
        };
        Self { own: count(own), others: count(others) }
    }

    /// The doubts about a step that has itself moved `own_bytes`.
    pub fn notes(&self, own_bytes: u64) -> Vec<Note> {
        let growth = |(block, before): &(Block, u64)| {
            block.moved_bytes().unwrap_or(0).saturating_sub(*before)
        };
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sysfs::tests::block;

    #[test]
    fn a_thread_that_never_waits_is_host_bound_and_one_that_sleeps_is_not() {
        let spin = || {
            let began = Instant::now();
            while began.elapsed() < 2 * SHORTEST {}
        };
        assert_eq!(watch_cpu(spin).unwrap().code, "host-bound");
        assert_eq!(watch_cpu(|| std::thread::sleep(2 * SHORTEST)), None);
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
