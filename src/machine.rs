//! What the operating system tells of this machine, and does for its memory, where it can be asked.

#[cfg(unix)]
fn setting(name: libc::c_int) -> Option<u64> {
    // SAFETY: `sysconf` only reads settings.
    unsafe { libc::sysconf(name) }.try_into().ok()
}

/// The bytes that this process may use: the machine's, or fewer under a cap on its address space.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn memory() -> Option<u64> {
    let mut cap = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it only fills `cap`, and leaves it as it is if it fails.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut cap) };
    let physical = setting(libc::_SC_PHYS_PAGES)?.checked_mul(setting(libc::_SC_PAGESIZE)?)?;
    Some(physical.min(cap.rlim_cur as _))
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn memory() -> Option<u64> {
    None
}

/// All that are online, whether or not this process may use them.
pub fn cores() -> Option<usize> {
    #[cfg(unix)]
    return setting(libc::_SC_NPROCESSORS_ONLN)?.try_into().ok();
    #[cfg(not(unix))]
    None
}

/// They spare a sweep most of its page faults and table walks. A refusal costs only that.
pub fn ask_for_huge_pages<T>(memory: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        let (start, len) = (memory.as_mut_ptr().cast::<u8>(), size_of_val(memory));
        let skipped = start.addr().wrapping_neg() % HUGE;
        if len >= 2 * HUGE {
            // SAFETY: the range lies within `memory`, and the advice changes no data.
            unsafe {
                libc::madvise(start.add(skipped).cast(), (len - skipped) / HUGE * HUGE, libc::MADV_HUGEPAGE)
            };
        }
    }
    let _ = memory;
}
