//! A safe wrapper for the CPU's prefetch instruction, which hides the cache misses of the maps.

/// Asks the CPU to load the memory at `address` into its cache. The address need not be valid,
/// because a prefetch never faults. This does nothing except on x86-64.
#[inline(always)]
pub(super) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch changes nothing that a program sees.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
