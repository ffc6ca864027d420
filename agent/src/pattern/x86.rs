//! The generator with AES-NI, and with VAES, which does two blocks in an instruction.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Keys, Request, SECTOR_BYTES, Sector};

const BLOCKS_PER_SECTOR: i64 = SECTOR_BYTES as i64 / 16;

/// A queue of buffers this large does not stay in the CPU's own cache, so they are written past it.
/// That saves fetching each line only to overwrite it, and a drive reads them from memory anyway.
const STREAMED_BYTES: usize = 32 << 10;

/// A smaller buffer's lines were last read by a drive or by another core, and each takes a while to win
/// back. So they are asked for together.
const PREFETCHED_SECTORS: usize = 16;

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
        let is_large = size_of_val(sectors) >= STREAMED_BYTES && request.live_bytes == SECTOR_BYTES;
        let streams = is_large && sectors.as_ptr().cast::<__m256i>().is_aligned();
        // SAFETY: `self` exists only where `detect` found the features that each of these enables, and
        // only aligned sectors are streamed.
        unsafe {
            match (self.vaes, streams) {
                (true, true) => vaes::<true>(keys, request, sectors),
                (true, false) => vaes::<false>(keys, request, sectors),
                (false, _) => aes_ni(keys, request, sectors),
            }
        }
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

/// # Safety
///
/// If it `STREAMS`, the sectors must be aligned to 32 bytes.
#[target_feature(enable = "vaes,avx2")]
unsafe fn vaes<const STREAMS: bool>(keys: &Keys, request: Request, sectors: &mut [Sector]) {
    let [whitening, rounds @ ..]: [__m256i; 4] = bytemuck::cast(keys.map(|key| [key, key]));
    let (serial, block) = (request.serial as i64, request.first_block as i64);
    let mut first = _mm256_set_epi64x(serial, block + 1, serial, block);
    sectors.iter().take(if STREAMS { 0 } else { PREFETCHED_SECTORS }).for_each(prefetch_to_write);
    for sector in sectors {
        let mut counter = first;
        for pair in sector.as_chunks_mut::<32>().0.iter_mut().take(request.live_bytes.div_ceil(32))
        {
            let mut state = _mm256_xor_si256(counter, whitening);
            for key in rounds {
                state = _mm256_aesenc_epi128(state, key);
            }
            if STREAMS {
                // SAFETY: `pair` is 32 bytes, and the caller has aligned them. The fence below
                // comes before any other use of them.
                unsafe { _mm256_stream_si256(pair.as_mut_ptr().cast(), state) };
            } else {
                *pair = bytemuck::cast(state);
            }
            counter = _mm256_add_epi64(counter, _mm256_set_epi64x(0, 2, 0, 2));
        }
        first =
            _mm256_add_epi64(first, _mm256_set_epi64x(0, BLOCKS_PER_SECTOR, 0, BLOCKS_PER_SECTOR));
    }
    if STREAMS {
        _mm_sfence();
    }
}

#[inline(always)]
fn prefetch_to_write(sector: &Sector) {
    for line in sector.as_chunks::<64>().0 {
        // SAFETY: it is only a hint, which every CPU with VAES has.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line.as_ptr(), options(nostack, readonly, preserves_flags))
        };
    }
}
