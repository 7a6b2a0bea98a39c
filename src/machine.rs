//! Asks the operating system for the machine's memory and cores, and for huge pages. The allocator, the file
//! readers and the thread pool use it, and must do without where a system gives no answer. It also counts
//! allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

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

/// The bytes that this process may still take, within [`memory`] and its container's limit.
pub fn free_memory() -> Option<usize> {
    #[cfg(target_os = "linux")]
    {
        let numbers_in = |path: &str| -> Vec<u64> {
            let text = std::fs::read_to_string(path).unwrap_or_default();
            text.split_whitespace().map_while(|word| word.parse().ok()).collect()
        };
        let [mapped, resident, from_files, ..] = numbers_in("/proc/self/statm")[..] else { return None };
        let page = sysconf(libc::_SC_PAGESIZE)?;
        let physical = sysconf(libc::_SC_PHYS_PAGES)? * page;
        let limit = numbers_in("/sys/fs/cgroup/memory.max").into_iter().fold(physical, u64::min);
        let mut free = limit.saturating_sub(resident.saturating_sub(from_files) * page);
        if let Some(cap) = memory().filter(|&memory| memory < physical) {
            free = free.min(cap.saturating_sub(mapped * page));
        }
        free.try_into().ok()
    }
    #[cfg(not(target_os = "linux"))]
    memory()?.try_into().ok()
}

/// Graphs and plans are many small blocks, which mimalloc serves faster and from huge pages.
#[cfg(feature = "mimalloc")]
const SMALL_BLOCKS: mimalloc::MiMalloc = mimalloc::MiMalloc;
#[cfg(not(feature = "mimalloc"))]
const SMALL_BLOCKS: System = System;
/// The system's allocator takes larger ones, since it refuses what does not fit and returns what is freed.
const MAX_SMALL_BYTES: usize = 64 << 10;

/// It counts all bytes but the zeroed ones that tensors take.
struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;
/// It is of the process, as memory is. Threads may lose each other's counts, since a locked addition would
/// cost as much as the allocation.
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn count_allocated(bytes: usize) {
    ALLOCATED.store(ALLOCATED.load(Relaxed).wrapping_add(bytes), Relaxed);
}

/// The bytes that were allocated since the last call, whether or not they were freed.
#[inline]
pub fn take_allocated() -> usize {
    let bytes = ALLOCATED.load(Relaxed);
    ALLOCATED.store(0, Relaxed);
    bytes
}

fn allocator_for(size: usize) -> &'static dyn GlobalAlloc {
    if size <= MAX_SMALL_BYTES { &SMALL_BLOCKS } else { &System }
}

// SAFETY: each method hands its arguments on to the allocator for the block's size, which is the one that made it.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_allocated(layout.size());
        unsafe { allocator_for(layout.size()).alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { allocator_for(layout.size()).alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count_allocated(new_size.saturating_sub(layout.size()));
        if (layout.size() <= MAX_SMALL_BYTES) == (new_size <= MAX_SMALL_BYTES) {
            return unsafe { allocator_for(new_size).realloc(block, layout, new_size) };
        }
        unsafe {
            let moved =
                allocator_for(new_size).alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { allocator_for(layout.size()).dealloc(block, layout) }
    }
}

/// Gives the system back the pages of small blocks that were freed, which would otherwise wait for reuse.
pub fn release_free_memory() {
    #[cfg(feature = "mimalloc")]
    mimalloc::collect(true);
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

/// Ends the process without the libraries' exit handlers, in which a driver that is still at work may crash
/// or wait. Output must have been flushed.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it takes any status, and does not return.
    #[cfg(unix)]
    unsafe {
        libc::_exit(status)
    }
    #[cfg(not(unix))]
    std::process::exit(status)
}
