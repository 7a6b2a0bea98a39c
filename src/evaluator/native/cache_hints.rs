//! Prefetches and non-temporal stores, for the loops that memory bounds. Where a processor lacks them, they
//! are nothing and a plain copy.

use super::launch::Address;

pub const CACHE_LINE: usize = 64;

/// Lists the cache lines that hold some bytes.
#[inline]
pub fn list_cache_lines(start: Address, len: usize, list: &mut Vec<Address>) {
    let count = (start.0.addr() % CACHE_LINE + len).div_ceil(CACHE_LINE);
    list.extend((0..count).map(|line| start.byte_offset((line * CACHE_LINE) as isize)));
}

/// Defines a prefetch by its names on x86-64 and on AArch64.
macro_rules! prefetch {
    ($(#[$doc:meta])* $name:ident, $hint:ident, $instruction:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(address: *const u8) {
            // SAFETY: a prefetch never faults, whatever the address.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::$hint }>(address.cast());
            }
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!($instruction, in(reg) address, options(nostack, readonly, preserves_flags));
            }
            let _ = address;
        }
    };
}

prefetch! {
    /// Into the second-level cache.
    prefetch, _MM_HINT_T1, "prfm pldl2keep, [{}]"
}
prefetch! {
    /// Into the first-level cache.
    prefetch_for_now, _MM_HINT_T0, "prfm pldl1keep, [{}]"
}

/// Calls one of those prefetches for each cache line's length of `len` elements.
#[inline(always)]
pub fn prefetch_lines<T>(prefetch: impl Fn(*const u8), start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(line * CACHE_LINE));
    }
}

/// Copies past the cache, which spares reading the cache lines that are overwritten.
///
/// # Safety
/// This thread must call [`store_fence`] before anything accesses `to` again.
#[inline]
pub unsafe fn copy_non_temporal(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
        let start = (to.as_ptr().addr().wrapping_neg() % CACHE_LINE).min(to.len());
        let end = start + (to.len() - start) / CACHE_LINE * CACHE_LINE;
        let (source_lines, _) = from[start..end].as_chunks::<CACHE_LINE>();
        let (target_lines, _) = to[start..end].as_chunks_mut::<CACHE_LINE>();
        for (source, target) in source_lines.iter().zip(target_lines) {
            let source = source.as_ptr().cast::<__m128i>();
            let target = target.as_mut_ptr().cast::<__m128i>();
            for at in 0..CACHE_LINE / size_of::<__m128i>() {
                // SAFETY: both are a cache line long, `target` is aligned, and the caller fences.
                unsafe { _mm_stream_si128(target.add(at), _mm_loadu_si128(source.add(at))) };
            }
        }
        for edge in [0..start, end..to.len()] {
            if !edge.is_empty() {
                to[edge.clone()].copy_from_slice(&from[edge]);
            }
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

/// Orders this thread's non-temporal stores before all that follows.
pub fn store_fence() {
    // SAFETY: every x86-64 has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
