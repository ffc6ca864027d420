//! A weighted mix of block sizes, like fio's `bssplit`.

use rand_xoshiro::Xoshiro256PlusPlus;

use super::random::{ALWAYS, draw_32_bits};

/// Several block sizes. Each I/O draws one of them at random.
#[derive(Debug, Clone)]
pub(super) struct SizeMix {
    sizes: Vec<WeightedSize>,
}

/// One block size of a mix.
#[derive(Debug, Clone, Copy)]
struct WeightedSize {
    /// A random 32-bit number below this chooses this size or an earlier one.
    threshold: u64,
    bytes: u32,
}

impl SizeMix {
    /// Makes a mix from pairs of a size in bytes and its weight. Returns `None` if there are none.
    pub fn new(weighted_sizes: &[(u32, u32)]) -> Option<Self> {
        if weighted_sizes.is_empty() {
            return None;
        }

        let total_weight: u64 = weighted_sizes.iter().map(|(_, weight)| u64::from(*weight)).sum();
        let mut weight_so_far = 0;
        let mut sizes = Vec::new();
        for &(bytes, weight) in weighted_sizes {
            weight_so_far += u64::from(weight);
            sizes.push(WeightedSize { threshold: weight_so_far * ALWAYS / total_weight, bytes });
        }
        Some(Self { sizes })
    }

    /// Returns a random block size, in bytes.
    #[inline(always)]
    pub fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> u32 {
        let draw = draw_32_bits(rng);
        self.sizes[self.sizes.partition_point(|size| size.threshold <= draw)].bytes
    }
}
