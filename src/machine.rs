//! Asks the operating system for the machine's memory and cores, and for huge pages. The allocator, the file
//! readers and the thread pool use it, and must do without where a system gives no answer.

#[cfg(unix)]
fn sysconf(name: libc::c_int) -> Option<u64> {
    // SAFETY: `sysconf` only reads settings.
    unsafe { libc::sysconf(name) }.try_into().ok()
}

/// The bytes that this process may use: the machine's, or fewer under a cap on its address space.
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub fn memory() -> Option<u64> {
    let mut cap = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it only fills `cap`, and leaves it as it is if it fails.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut cap) };
    let physical = sysconf(libc::_SC_PHYS_PAGES)?.checked_mul(sysconf(libc::_SC_PAGESIZE)?)?;
    Some(physical.min(cap.rlim_cur as _))
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn memory() -> Option<u64> {
    None
}

/// All that are online, whether or not this process may use them.
pub fn cores() -> Option<usize> {
    #[cfg(unix)]
    return sysconf(libc::_SC_NPROCESSORS_ONLN)?.try_into().ok();
    #[cfg(not(unix))]
    None
}

/// They spare a pass over the memory most of its page faults and TLB misses. A refusal costs only that.
pub fn ask_for_huge_pages<T>(memory: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = memory.as_mut_ptr().cast::<u8>();
        let len = size_of_val(memory);
        if len >= 2 * HUGE_PAGE {
            let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
            let aligned_len = (len - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the range lies within `memory`, and the advice changes no data.
            unsafe { libc::madvise(start.add(skipped).cast(), aligned_len, libc::MADV_HUGEPAGE) };
        }
    }
    let _ = memory;
}

/// Ends the process without the libraries' exit handlers, in which a driver that is still at work may crash or
/// wait. Output must have been flushed.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it takes any status, and does not return.
    #[cfg(unix)]
    unsafe {
        libc::_exit(status)
    }
    #[cfg(not(unix))]
    std::process::exit(status)
}
