//! Draws the size of each I/O in a step whose sizes vary, like fio's `bssplit` and `bsrange`.

use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::plan::{BlockSizes, IoKind, VariedSizes};
use ssdrig_model::task::Load;

use super::random::{ALWAYS, draw_32_bits};

/// Several block sizes. Each I/O draws one of them at random.
#[derive(Debug, Clone, Default)]
pub(super) struct SizeMix {
    sizes: Vec<WeightedSize>,
}

/// One block size of a mix.
#[derive(Debug, Clone, Copy)]
struct WeightedSize {
    /// A random 32-bit number below this chooses this size or an earlier one.
    threshold: u64,
    size: DrawnSize,
}

/// The size of one I/O.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct DrawnSize {
    pub bytes: u32,
    /// The kind of the I/O, if each kind has sizes of its own. Otherwise it is drawn separately.
    pub kind: Option<IoKind>,
}

impl SizeMix {
    /// Makes the mix of `load`, or returns `None` if its I/Os all have one size.
    pub fn new(load: &Load) -> Option<Self> {
        let mut mix = Self::default();
        match load.options.varied_sizes.as_ref()? {
            VariedSizes::Shared(sizes) => mix.add(sizes, None, ALWAYS),
            VariedSizes::ByKind(kinds) => {
                for (kind, sizes) in kinds {
                    mix.add(sizes, Some(*kind), load.share_of(*kind).of(ALWAYS));
                }
            }
        }
        // The kinds' shares were rounded down, so the last size takes up the slack.
        mix.sizes.last_mut()?.threshold = ALWAYS;
        Some(mix)
    }

    /// Adds `sizes`, which together have this `chance` out of [`ALWAYS`].
    fn add(&mut self, sizes: &BlockSizes, kind: Option<IoKind>, chance: u64) {
        let threshold_before = self.sizes.last().map_or(0, |last| last.threshold);
        let weighted = sizes.weighted();
        let total_weight: u64 = weighted.iter().map(|(_, weight)| u64::from(*weight)).sum();

        let mut weight_so_far = 0;
        for (bytes, weight) in weighted {
            weight_so_far += u64::from(weight);
            let threshold = threshold_before + weight_so_far * chance / total_weight;
            self.sizes.push(WeightedSize { threshold, size: DrawnSize { bytes, kind } });
        }
    }

    #[inline(always)]
    pub fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> DrawnSize {
        let draw = draw_32_bits(rng);
        self.sizes[self.sizes.partition_point(|size| size.threshold <= draw)].size
    }
}
