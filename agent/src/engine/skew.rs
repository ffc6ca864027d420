//! Draws blocks so that a few of them get most of the I/Os, in constant memory.
//!
//! A draw first picks a *rank*, which is a block's place in the order of popularity. A fixed
//! shuffle then turns the rank into a block. So the popular blocks are scattered over the span, as
//! they are in fio, and are the same in every step that has the same blocks.

use rand_distr::{Distribution, Normal, StandardUniform, Zipf};
use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::plan::Skew;

use super::permutation::Permutation;

/// A source of skewed numbers below a count.
#[derive(Debug)]
pub(super) struct SkewedBlocks {
    count: u64,
    ranks: Ranks,
    shuffle: Permutation,
}

#[derive(Debug)]
enum Ranks {
    Zipf(Zipf<f64>),
    /// A uniform number from 0 to 1 is raised to this power, and scaled up to the count.
    Pareto(f64),
    Normal(Normal<f64>),
}

impl SkewedBlocks {
    pub fn new(skew: Skew, count: u64) -> Self {
        let blocks = count as f64;
        let ranks = match skew {
            Skew::Zipf(exponent) => Ranks::Zipf(
                Zipf::new(blocks, exponent.to_f64()).expect("the exponent and count are positive"),
            ),
            Skew::Pareto(fraction) => {
                Ranks::Pareto(fraction.to_f64().ln() / (1.0 - fraction.to_f64()).ln())
            }
            Skew::Normal(deviation) => Ranks::Normal(
                Normal::new(blocks / 2.0, blocks * deviation.fraction())
                    .expect("the deviation is finite"),
            ),
        };
        Self { count, ranks, shuffle: Permutation::new(count) }
    }

    pub fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> u64 {
        let blocks = self.count as f64;
        let rank = match &self.ranks {
            // Zipf's ranks count from 1.
            Ranks::Zipf(zipf) => zipf.sample(rng) - 1.0,
            Ranks::Pareto(power) => {
                let uniform: f64 = StandardUniform.sample(rng);
                uniform.powf(*power) * blocks
            }
            // The tails of the bell wrap round the ends of the span.
            Ranks::Normal(normal) => normal.sample(rng).rem_euclid(blocks),
        };
        self.shuffle.number_at((rank as u64).min(self.count - 1))
    }
}
