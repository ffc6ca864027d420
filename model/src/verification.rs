//! What a step found when it read data back and checked it.

use std::ops::Range;

/// The maximum number of address ranges that are listed for each kind of wrong data. The lowest
/// addresses are kept, and the bytes of the rest are still counted.
pub const MAX_LISTED: usize = 100;

/// The bytes that a step checked, sorted by what they held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Verification {
    /// The bytes that held exactly what they should.
    pub intact_bytes: u64,
    /// The bytes that lack a write which had not been flushed when the power was cut. A drive is
    /// allowed to lose such a write.
    pub unflushed_bytes: u64,
    /// The intact bytes for which any of several writes was accepted, because it is not known which
    /// came last.
    pub unordered_bytes: u64,
    /// The data that no write produced.
    pub corrupt: Flaws,
    /// The data that lacks the last write to its address.
    pub stale: Flaws,
    /// The data that was found at one address, although the host wrote it to another.
    pub misplaced: Flaws,
    /// The same wrong data, sorted by how a power cut with I/O in flight has caused it.
    pub power_loss: Option<Box<PowerLossDamage>>,
}

/// The wrong data that was found after a power cut with I/O in flight.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PowerLossDamage {
    /// The writes of the step that was cut, which the drive had made durable and yet lost.
    pub lost_flushed: Flaws,
    /// The sectors that hold a part of one write and a part of another.
    pub torn: Flaws,
    /// Any other wrong data where the step that was cut had written.
    pub corrupt: Flaws,
    /// The wrong data at addresses that were last written before that step.
    pub old_data: Flaws,
}

impl PowerLossDamage {
    /// Returns each kind of damage with its name.
    pub fn flaws(&self) -> [(&'static str, &Flaws); 4] {
        [
            ("lost_flushed", &self.lost_flushed),
            ("torn", &self.torn),
            ("corrupt", &self.corrupt),
            ("old_data", &self.old_data),
        ]
    }

    pub fn merge(&mut self, other: Self) {
        self.lost_flushed.merge(other.lost_flushed);
        self.torn.merge(other.torn);
        self.corrupt.merge(other.corrupt);
        self.old_data.merge(other.old_data);
    }
}

/// All the wrong data of one kind.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flaws {
    /// The size of all the wrong data, whether it is listed or not.
    pub bytes: u64,
    /// The first [`MAX_LISTED`] ranges of wrong data, in the order of their addresses.
    pub listed: Vec<Flaw>,
}

/// One range of addresses that holds wrong data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub range: Range<u64>,
    /// The address to which the host wrote the data. Only misplaced data has this.
    pub belongs_at: Option<u64>,
}

impl Verification {
    /// Returns each kind of wrong data with its name.
    pub fn flaws(&self) -> [(&'static str, &Flaws); 3] {
        [("corrupt", &self.corrupt), ("stale", &self.stale), ("misplaced", &self.misplaced)]
    }

    pub fn flawed_bytes(&self) -> u64 {
        self.flaws().iter().map(|(_, flaws)| flaws.bytes).sum()
    }

    pub fn checked_bytes(&self) -> u64 {
        self.intact_bytes + self.unflushed_bytes + self.flawed_bytes()
    }

    pub fn merge(&mut self, other: Self) {
        self.intact_bytes += other.intact_bytes;
        self.unflushed_bytes += other.unflushed_bytes;
        self.unordered_bytes += other.unordered_bytes;
        self.corrupt.merge(other.corrupt);
        self.stale.merge(other.stale);
        self.misplaced.merge(other.misplaced);
        if let Some(damage) = other.power_loss {
            self.power_loss.get_or_insert_default().merge(*damage);
        }
    }
}

impl Flaws {
    pub fn add(&mut self, flaw: Flaw) {
        // A drive may have lost terabytes, so a flaw that cannot be listed must cost almost nothing.
        let bytes = flaw.range.end - flaw.range.start;
        if self.listed.len() == MAX_LISTED
            && flaw.range.start > self.listed[MAX_LISTED - 1].range.end
        {
            self.bytes += bytes;
            return;
        }
        self.merge(Self { bytes, listed: vec![flaw] });
    }

    fn merge(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.listed.extend(other.listed);
        self.listed.sort_by_key(|flaw| flaw.range.start);
        self.listed.dedup_by(|next, previous| previous.absorb(next));
        self.listed.truncate(MAX_LISTED);
    }
}

impl Flaw {
    /// If `next` continues this flaw, extends this flaw over it and returns true. `next` must not
    /// start before this flaw.
    fn absorb(&mut self, next: &Self) -> bool {
        let touches = next.range.start <= self.range.end;
        // Misplaced data is one flaw only if it also came from one range of addresses.
        let distance = next.range.start - self.range.start;
        if !touches || self.belongs_at.map(|origin| origin + distance) != next.belongs_at {
            return false;
        }
        self.range.end = self.range.end.max(next.range.end);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_listed_as_one_and_the_list_is_bounded() {
        let mut flaws = Flaws::default();
        for start in [2048, 0, 1024, 1536].into_iter().chain((4..1000).map(|kib| kib * 1024)) {
            flaws.add(Flaw { range: start..start + 512, belongs_at: None });
        }
        assert_eq!((flaws.bytes, flaws.listed.len()), (1000 * 512, MAX_LISTED));
        assert_eq!([&flaws.listed[0].range, &flaws.listed[1].range], [&(0..512), &(1024..2560)]);
    }
}
