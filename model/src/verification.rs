//! What was found when data was read back.

use std::ops::Range;

/// How many flaws of each kind keep their addresses, from the lowest up. All of them are counted.
pub const MAX_LISTED: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Verification {
    /// What held just what it should.
    pub intact_bytes: u64,
    /// What lacks a write that was not flushed when the power was cut. That is no fault.
    pub unflushed_bytes: u64,
    pub corrupt: Flaws,
    pub stale: Flaws,
    pub misplaced: Flaws,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flaws {
    pub bytes: u64,
    pub listed: Vec<Flaw>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub range: Range<u64>,
    /// For misplaced data, the address to which it was written.
    pub belongs_at: Option<u64>,
}

impl Verification {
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
        self.corrupt.merge(other.corrupt);
        self.stale.merge(other.stale);
        self.misplaced.merge(other.misplaced);
    }
}

impl Flaws {
    pub fn add(&mut self, flaw: Flaw) {
        self.merge(Self { bytes: flaw.range.end - flaw.range.start, listed: vec![flaw] });
    }

    fn merge(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.listed.extend(other.listed);
        self.listed.sort_by_key(|flaw| flaw.range.start);
        self.listed.dedup_by(|next, before| {
            let joins = before.runs_into(next);
            before.range.end = before.range.end.max(if joins { next.range.end } else { 0 });
            joins
        });
        self.listed.truncate(MAX_LISTED);
    }
}

impl Flaw {
    fn runs_into(&self, next: &Self) -> bool {
        let distance = next.range.start - self.range.start;
        next.range.start <= self.range.end
            && self.belongs_at.map(|it| it + distance) == next.belongs_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_listed_as_one_and_the_list_is_bounded() {
        let mut flaws = Flaws::default();
        for start in [2048, 0, 1024, 1536].into_iter().chain((4..1000).map(|it| it * 1024)) {
            flaws.add(Flaw { range: start..start + 512, belongs_at: None });
        }
        assert_eq!((flaws.bytes, flaws.listed.len()), (1000 * 512, MAX_LISTED));
        assert_eq!([&flaws.listed[0].range, &flaws.listed[1].range], [&(0..512), &(1024..2560)]);
    }
}
