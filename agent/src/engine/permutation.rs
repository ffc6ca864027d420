//! A random order of the numbers below a count, in constant memory. A step with `permutation =
//! true` uses it to visit each block exactly once in each pass. fio keeps a bitmap of the visited
//! blocks for that, whereas a [`Permutation`] needs only a counter and four keys.
//!
//! # How it works
//!
//! The *n*th number of a pass is *n* itself, encrypted by a small cipher. A cipher never gives two
//! inputs the same output, so no number comes twice.
//!
//! The cipher is a **Feistel network**. It splits a number's bits into a high half and a low half.
//! Each of four rounds XORs the high half with a keyed hash of the low half, and then swaps the
//! halves. The low half passes through a round unchanged, so the same XOR could undo the round. The
//! network is therefore one-to-one, whatever the hash is.
//!
//! Two halves of equal width cover a power of four, which is usually more than the count. A result
//! that is too large is encrypted again until it is in range, which is called **cycle walking**.
//! That keeps the mapping one-to-one. It also always ends, because repeated encryption comes back
//! round to the number that it started from. At least a quarter of the results are in range, so it
//! takes at most four tries on average.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::Rng;

/// 2^64 divided by the golden ratio, which is the multiplier of Fibonacci hashing.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// An endless series of passes, each of which has every number below a count once.
///
/// Each pass has a new order. If the order were repeated, blocks would be overwritten in the order
/// in which they lie in the flash, and to the drive the pass would be sequential.
#[derive(Debug)]
pub(super) struct Permutation {
    count: u64,
    /// The width of each half of a number in the Feistel network.
    half_bits: u32,
    /// A key for each round of the network. They are drawn anew for each pass.
    round_keys: [u64; 4],
    /// How many numbers the current pass has given.
    position: u64,
}

impl Permutation {
    pub fn new(count: u64) -> Self {
        let bits = count.next_power_of_two().trailing_zeros();
        let round_keys = [1, 2, 3, 4].map(|round| GOLDEN_RATIO.wrapping_mul(round));
        Self { count, half_bits: bits.div_ceil(2).max(1), round_keys, position: 0 }
    }

    /// Makes a permutation whose order is drawn from `rng` at once, for use with
    /// [`number_at`](Self::number_at).
    pub fn shuffled(count: u64, rng: &mut Xoshiro256PlusPlus) -> Self {
        Self { round_keys: std::array::from_fn(|_| rng.next_u64()), ..Self::new(count) }
    }

    /// Drops the rest of the current pass, so that the next number begins a new one.
    pub fn restart(&mut self) {
        self.position = 0;
    }

    /// Returns the next number. Only the first number of a pass draws from `rng`.
    pub fn next(&mut self, rng: &mut Xoshiro256PlusPlus) -> u64 {
        if self.position == 0 {
            for key in &mut self.round_keys {
                *key = rng.next_u64();
            }
        }

        let number = self.number_at(self.position);
        self.position = if self.position + 1 == self.count { 0 } else { self.position + 1 };
        number
    }

    /// Returns the number at a `position` of the current pass. Before the first pass, the order is
    /// a fixed one.
    #[inline]
    pub fn number_at(&self, position: u64) -> u64 {
        let mut number = self.encrypt(position);
        while number >= self.count {
            number = self.encrypt(number);
        }
        number
    }

    /// Passes `number` through the Feistel network.
    fn encrypt(&self, number: u64) -> u64 {
        let mut high = number >> self.half_bits;
        let mut low = number % (1 << self.half_bits);
        for key in self.round_keys {
            high ^= self.hash(low, key);
            std::mem::swap(&mut high, &mut low);
        }
        (high << self.half_bits) | low
    }

    /// Returns `half_bits` bits that depend on every bit of `half` and of `key`.
    #[inline(always)]
    fn hash(&self, half: u64, key: u64) -> u64 {
        // A multiplication carries each bit's influence only upwards. So the top of the first
        // product is folded down before the second, and the result is the top of that.
        let product = (half ^ key).wrapping_mul(GOLDEN_RATIO);
        (product ^ (product >> 32)).wrapping_mul(GOLDEN_RATIO) >> (64 - self.half_bits)
    }
}
