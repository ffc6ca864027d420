//! The generators for x86-64. AES-NI does one round of one 16-byte block in an instruction, and
//! VAES does one round of two blocks.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{AES_BLOCK_BYTES, AES_BLOCKS_PER_SECTOR, AesKeys, Sector, WriteParameters};

const CACHE_LINE_BYTES: usize = 64;

/// Proof that this CPU has AES instructions. Only [`AesInstructions::detect`] makes one, which is
/// why its methods are safe to call.
#[derive(Debug, Clone, Copy)]
pub(super) struct AesInstructions {
    /// Whether to use VAES and AVX2, and not just AES-NI.
    uses_vaes: bool,
}

impl AesInstructions {
    /// Returns the sets of instructions that this CPU has, slowest first.
    pub fn detect() -> Vec<Self> {
        let mut available = Vec::new();
        if is_x86_feature_detected!("aes") {
            available.push(Self { uses_vaes: false });
            if is_x86_feature_detected!("vaes") && is_x86_feature_detected!("avx2") {
                available.push(Self { uses_vaes: true });
            }
        }
        available
    }

    /// Generates at least the incompressible bytes at the start of each sector.
    #[inline]
    pub fn generate(self, keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
        if self.uses_vaes {
            // SAFETY: `uses_vaes` is set only if `detect` found VAES and AVX2.
            unsafe { generate_with_vaes(keys, write, sectors) }
        } else {
            // SAFETY: `self` exists only if `detect` found AES-NI.
            unsafe { generate_with_aes_ni(keys, write, sectors) }
        }
    }

    /// Generates the first 16 bytes of each sector.
    #[inline]
    pub fn stamp(self, keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
        // SAFETY: `self` exists only if `detect` found AES-NI.
        unsafe { stamp_with_aes_ni(keys, write, sectors) }
    }
}

#[target_feature(enable = "aes")]
fn stamp_with_aes_ni(keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
    let [whitening_key, round_keys @ ..]: [__m128i; 4] = bytemuck::cast(*keys);
    let one_sector = _mm_set_epi64x(0, AES_BLOCKS_PER_SECTOR as i64);

    let mut counter = _mm_set_epi64x(write.counter_high as i64, write.counter_low as i64);
    for sector in sectors {
        let mut state = _mm_xor_si128(counter, whitening_key);
        for key in round_keys {
            state = _mm_aesenc_si128(state, key);
        }
        let (blocks, _) = sector.as_chunks_mut::<AES_BLOCK_BYTES>();
        blocks[0] = bytemuck::cast(state);
        counter = _mm_add_epi64(counter, one_sector);
    }
}

/// Generates the incompressible bytes of each sector, rounded up to whole AES blocks.
#[target_feature(enable = "aes")]
fn generate_with_aes_ni(keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
    let [whitening_key, round_keys @ ..]: [__m128i; 4] = bytemuck::cast(*keys);
    let one_block = _mm_set_epi64x(0, 1);
    let one_sector = _mm_set_epi64x(0, AES_BLOCKS_PER_SECTOR as i64);
    let live_blocks = write.incompressible_bytes.div_ceil(AES_BLOCK_BYTES);

    let mut sector_counter = _mm_set_epi64x(write.counter_high as i64, write.counter_low as i64);
    for sector in sectors {
        let (blocks, _) = sector.as_chunks_mut::<AES_BLOCK_BYTES>();
        let mut counter = sector_counter;
        for block in blocks.iter_mut().take(live_blocks) {
            let mut state = _mm_xor_si128(counter, whitening_key);
            for key in round_keys {
                state = _mm_aesenc_si128(state, key);
            }
            *block = bytemuck::cast(state);
            counter = _mm_add_epi64(counter, one_block);
        }
        sector_counter = _mm_add_epi64(sector_counter, one_sector);
    }
}

/// Generates every byte of each sector, whatever `incompressible_bytes` is, one cache line at a
/// time.
#[target_feature(enable = "vaes,avx2")]
fn generate_with_vaes(keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
    // A 256-bit register holds two neighbouring blocks, so each key is there twice.
    let [whitening_key, round_keys @ ..]: [__m256i; 4] = bytemuck::cast(keys.map(|key| [key, key]));
    let two_blocks = _mm256_set_epi64x(0, 2, 0, 2);

    let high = write.counter_high as i64;
    let low = write.counter_low as i64;
    let mut counters = _mm256_set_epi64x(high, low + 1, high, low);
    let mut next_two_blocks = || {
        let mut state = _mm256_xor_si256(counters, whitening_key);
        for key in round_keys {
            state = _mm256_aesenc_epi128(state, key);
        }
        counters = _mm256_add_epi64(counters, two_blocks);
        state
    };

    let (lines, _) = sectors.as_flattened_mut().as_chunks_mut::<CACHE_LINE_BYTES>();
    for line in lines {
        *line = bytemuck::cast([next_two_blocks(), next_two_blocks()]);
    }
}
