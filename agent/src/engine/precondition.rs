//! The order of a `precondition` step's writes, which leaves a drive's flash as hours of uniform
//! random writes would, after about one pass over the drive.
//!
//! # How it works
//!
//! In the steady state, the newest flash holds only valid data, and the share that is still valid
//! falls geometrically with age. The step writes as much as the flash holds, which is every block
//! once and the spare area's worth again, and places the second writes so as to leave that shape.
//!
//! The writes are cut into equal *stretches*. Each stretch begins with blocks that have not been
//! written yet, which it takes from one permutation of all the blocks. It ends by *rewriting* a
//! random choice of the writes of the stretch before, which makes those invalid. The earlier a
//! stretch is, the more of it is rewritten. The rewrites come last so that the drive's cache no
//! longer holds what they replace. Any writes after the last stretch are spread evenly.
//!
//! No list of rewrites is kept. The *n*th rewrite of a stretch repeats the write whose place in the
//! stretch before is the *n*th number of another permutation. That write may be a rewrite too, so
//! the trail is followed back until it reaches a first write. Any write's block can therefore be
//! computed from its index alone, in about 7 KB for a drive of any size.

use rand_xoshiro::Xoshiro256PlusPlus;

use super::permutation::Permutation;

const STRETCHES: usize = 100;

/// The blocks that one worker writes, in order.
#[derive(Debug)]
pub(super) struct PreconditionOrder {
    block_count: u64,
    /// The order in which the blocks get their first writes.
    first_writes: Permutation,
    writes_per_stretch: u64,
    stretches: Vec<Stretch>,
    /// The number of writes in all the stretches.
    write_count: u64,
    /// The order of the writes that follow the stretches.
    later_writes: Permutation,
    /// The index of the next write.
    position: u64,
}

#[derive(Debug)]
struct Stretch {
    /// How many first writes the earlier stretches have.
    earlier_first_writes: u64,
    /// How many first writes this stretch has. The rest of its writes are rewrites.
    first_writes: u64,
    /// Chooses the writes of the stretch before that this stretch repeats.
    rewritten_places: Permutation,
}

impl PreconditionOrder {
    /// Makes an order in which the first `write_count` writes cover all of `block_count` blocks.
    pub fn new(block_count: u64, write_count: u64, mut rng: Xoshiro256PlusPlus) -> Self {
        assert!(write_count >= block_count, "a precondition writes every block");
        let writes_per_stretch = write_count.div_ceil(STRETCHES as u64);

        let mut stretches = Vec::with_capacity(STRETCHES);
        let mut earlier_first_writes = 0;
        for rewrites in spread_rewrites(write_count - block_count, writes_per_stretch) {
            let first_writes = writes_per_stretch - rewrites;
            let rewritten_places = Permutation::shuffled(writes_per_stretch, &mut rng);
            stretches.push(Stretch { earlier_first_writes, first_writes, rewritten_places });
            earlier_first_writes += first_writes;
        }

        let first_writes = Permutation::shuffled(block_count, &mut rng);
        let later_writes = Permutation::shuffled(block_count, &mut rng);
        Self {
            block_count,
            first_writes,
            writes_per_stretch,
            stretches,
            write_count,
            later_writes,
            position: 0,
        }
    }

    /// Passes over the next `write_count` writes, in constant time.
    pub fn skip(&mut self, write_count: u64) {
        self.position += write_count;
    }

    /// Returns the number of the next block to write.
    pub fn next(&mut self) -> u64 {
        let position = self.position;
        self.position += 1;
        if position >= self.write_count {
            return self.later_writes.number_at(position % self.block_count);
        }

        let mut index = (position / self.writes_per_stretch) as usize;
        let mut place = position % self.writes_per_stretch;
        // The first stretch has no rewrites, so the trail ends there at the latest.
        let mut stretch = &self.stretches[index];
        while place >= stretch.first_writes {
            place = stretch.rewritten_places.number_at(place - stretch.first_writes);
            index -= 1;
            stretch = &self.stretches[index];
        }

        // Rounding leaves room for a few more first writes than there are blocks.
        self.first_writes.number_at((stretch.earlier_first_writes + place) % self.block_count)
    }
}

/// Returns the number of rewrites in each stretch. They add up to as nearly `total` as they can
/// without exceeding it.
fn spread_rewrites(total: u64, writes_per_stretch: u64) -> [u64; STRETCHES] {
    // Each stretch ends with `decay` times the valid share of the one after it, and the last stays
    // wholly valid. This needs no `powf`, whose last bit may differ between two machines.
    let rewrites_with = |decay: f64| {
        let mut rewrites = [0; STRETCHES];
        let mut valid_share = 1.0;
        for index in (1..STRETCHES).rev() {
            valid_share *= decay;
            rewrites[index] = ((1.0 - valid_share) * writes_per_stretch as f64) as u64;
        }
        rewrites
    };

    let mut too_steep = 0.0;
    let mut fitting = 1.0;
    for _ in 0..f64::MANTISSA_DIGITS {
        let decay = f64::midpoint(too_steep, fitting);
        if rewrites_with(decay).iter().sum::<u64>() <= total {
            fitting = decay;
        } else {
            too_steep = decay;
        }
    }
    rewrites_with(fitting)
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::*;

    fn order(block_count: u64, write_count: u64) -> PreconditionOrder {
        PreconditionOrder::new(block_count, write_count, Xoshiro256PlusPlus::seed_from_u64(1))
    }

    /// Returns the index of the last write to each block.
    fn last_writes(block_count: u64, write_count: u64) -> Vec<Option<u64>> {
        let mut order = order(block_count, write_count);
        let mut last_writes = vec![None; block_count as usize];
        for index in 0..write_count {
            last_writes[order.next() as usize] = Some(index);
        }
        last_writes
    }

    #[test]
    fn every_block_is_written_whatever_the_size_and_the_spare_area() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
        for block_count in (1..300).chain([999, 1000, 4097, 10_001]) {
            for rewrites in [0, rng.next_u64() % block_count, block_count] {
                let last_writes = last_writes(block_count, block_count + rewrites);
                assert!(!last_writes.contains(&None), "{block_count} + {rewrites}");
            }
        }
    }

    #[test]
    fn the_oldest_writes_are_the_least_valid_as_in_the_steady_state() {
        let mut valid_writes = [0; STRETCHES];
        for index in last_writes(200_000, 230_000) {
            valid_writes[index.unwrap() as usize / 2300] += 1;
        }

        // With 15% spare, the oldest data's valid share g solves g = exp(-1.15 (1 - g)).
        for (stretch, expected) in [(0, 0.751), (50, 0.868), (99, 1.0)] {
            let valid_share = f64::from(valid_writes[stretch]) / 2300.0;
            assert!((valid_share - expected).abs() < 0.005, "{stretch}: {valid_share}");
        }
    }

    #[test]
    fn skipping_gives_the_same_blocks_as_writing() {
        let mut written = order(5000, 6400);
        for index in 0..6500 {
            let block = written.next();
            if index % 97 == 0 {
                let mut skipped = order(5000, 6400);
                skipped.skip(index);
                assert_eq!(skipped.next(), block, "{index}");
            }
        }
    }

    #[test]
    fn a_drive_of_122_tb_takes_under_8_kb() {
        let block_count = 122_880_000_000_000 / 4096;
        let write_count = block_count + block_count / 4;
        let mut order = order(block_count, write_count);
        order.skip(write_count - 1);

        assert!(order.next() < block_count);
        assert!(size_of_val(&order) + order.stretches.capacity() * size_of::<Stretch>() < 8000);
    }
}
