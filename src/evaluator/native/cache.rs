//! Hints to the processor's caches.

pub const LINE: usize = 64;

#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Copies past the cache, which spares reading the lines that are overwritten. [`finish_streaming`] must follow
/// before another thread reads them.
#[inline]
pub fn stream(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
        let head = (to.as_ptr().addr().wrapping_neg() % LINE).min(to.len());
        let end = head + (to.len() - head) / LINE * LINE;
        for (from, to) in
            from[head..end].as_chunks::<LINE>().0.iter().zip(to[head..end].as_chunks_mut::<LINE>().0)
        {
            let (from, to) = (from.as_ptr().cast::<__m128i>(), to.as_mut_ptr().cast::<__m128i>());
            // SAFETY: each is four vectors long, and `to` is aligned.
            (0..4).for_each(|at| unsafe { _mm_stream_si128(to.add(at), _mm_loadu_si128(from.add(at))) });
        }
        for edge in [0..head, end..to.len()].into_iter().filter(|edge| !edge.is_empty()) {
            to[edge.clone()].copy_from_slice(&from[edge]);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

pub fn finish_streaming() {
    // SAFETY: every x86-64 has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
