//! The generator with AES-NI, and with VAES, which does two blocks in an instruction.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Keys, Request, SECTOR_BYTES, Sector};

const BLOCKS_PER_SECTOR: i64 = SECTOR_BYTES as i64 / 16;

const LINE_BYTES: usize = 64;

/// Proof that this CPU has the instructions: only [`Support::detect`] makes one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Support {
    vaes: bool,
}

impl Support {
    /// What this CPU can run, slowest first.
    pub fn detect() -> impl Iterator<Item = Self> {
        let aes = is_x86_feature_detected!("aes");
        let vaes = aes && is_x86_feature_detected!("vaes") && is_x86_feature_detected!("avx2");
        [aes.then_some(Self { vaes: false }), vaes.then_some(Self { vaes })].into_iter().flatten()
    }

    #[inline]
    pub fn generate(self, keys: &Keys, request: Request, sectors: &mut [Sector]) {
        // SAFETY: `self` exists only where `detect` found the features that each of these enables.
        unsafe {
            match self.vaes {
                true => vaes(keys, request, sectors),
                false => aes_ni(keys, request, sectors),
            }
        }
    }

    #[inline]
    pub fn stamp(self, keys: &Keys, request: Request, sectors: &mut [Sector]) {
        // SAFETY: `self` exists only where `detect` found AES-NI.
        unsafe { stamp(keys, request, sectors) }
    }
}

#[target_feature(enable = "aes")]
fn stamp(keys: &Keys, request: Request, sectors: &mut [Sector]) {
    let [whitening, rounds @ ..]: [__m128i; 4] = bytemuck::cast(*keys);
    let mut counter = _mm_set_epi64x(request.serial as i64, request.first_block as i64);
    for sector in sectors {
        let mut state = _mm_xor_si128(counter, whitening);
        for key in rounds {
            state = _mm_aesenc_si128(state, key);
        }
        sector.as_chunks_mut::<16>().0[0] = bytemuck::cast(state);
        counter = _mm_add_epi64(counter, _mm_set_epi64x(0, BLOCKS_PER_SECTOR));
    }
}

#[target_feature(enable = "aes")]
fn aes_ni(keys: &Keys, request: Request, sectors: &mut [Sector]) {
    let [whitening, rounds @ ..]: [__m128i; 4] = bytemuck::cast(*keys);
    let mut first = _mm_set_epi64x(request.serial as i64, request.first_block as i64);
    for sector in sectors {
        let mut counter = first;
        for block in sector.as_chunks_mut::<16>().0.iter_mut().take(request.live_bytes.div_ceil(16))
        {
            let mut state = _mm_xor_si128(counter, whitening);
            for key in rounds {
                state = _mm_aesenc_si128(state, key);
            }
            *block = bytemuck::cast(state);
            counter = _mm_add_epi64(counter, _mm_set_epi64x(0, 1));
        }
        first = _mm_add_epi64(first, _mm_set_epi64x(0, BLOCKS_PER_SECTOR));
    }
}

#[target_feature(enable = "vaes,avx2")]
fn vaes(keys: &Keys, request: Request, sectors: &mut [Sector]) {
    let [whitening, rounds @ ..]: [__m256i; 4] = bytemuck::cast(keys.map(|key| [key, key]));
    let (serial, block) = (request.serial as i64, request.first_block as i64);
    let mut counter = _mm256_set_epi64x(serial, block + 1, serial, block);
    let mut next_pair = || {
        let mut state = _mm256_xor_si256(counter, whitening);
        for key in rounds {
            state = _mm256_aesenc_epi128(state, key);
        }
        counter = _mm256_add_epi64(counter, _mm256_set_epi64x(0, 2, 0, 2));
        state
    };
    for line in sectors.as_flattened_mut().as_chunks_mut::<LINE_BYTES>().0 {
        *line = bytemuck::cast([next_pair(), next_pair()]);
    }
}
