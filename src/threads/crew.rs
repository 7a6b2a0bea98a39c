//! Hands the parts of a job to threads that are still awake from the last one.
//!
//! A pool's worker sleeps within microseconds of running out of work, and takes tens of them to wake. The steps of a
//! small model are shorter than that, so after each job the helpers spin for a while, in wait for the next.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::ThreadPool;
use smallvec::SmallVec;

/// How long a thread stays awake with nothing to do.
const MAX_SPIN: Duration = Duration::from_micros(300);
/// The caller then sleeps in steps of this length, until the helpers are done.
const NAP: Duration = Duration::from_micros(50);
/// After this many spins, a waiting thread offers its core to others.
const SPINS_PER_YIELD: usize = 128;

#[derive(Default)]
pub struct Crew {
    /// The job in progress, which lies on its caller's stack.
    job: AtomicPtr<Job<'static>>,
    /// Counts the jobs, so that a helper visits each once.
    job_number: AtomicUsize,
    is_busy: AtomicBool,
    /// The helpers that may be looking at the job.
    visitors: AtomicUsize,
    /// The pool's workers that are helpers now, or have been asked to be.
    helpers: AtomicUsize,
    is_dismissed: AtomicBool,
}

struct Job<'a> {
    /// One for each thread.
    shares: SmallVec<[Share; 4]>,
    body: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The parts that are left of one thread's range, as its two ends. The owner takes them from the front, so that it
/// goes through memory in order, and others from the back.
#[repr(align(64))]
struct Share(AtomicU32);

impl Share {
    fn new(parts: Range<usize>) -> Share {
        Share(AtomicU32::new(Share::pack(parts)))
    }

    fn pack(parts: Range<usize>) -> u32 {
        (parts.start | parts.end << u16::BITS) as u32
    }

    fn take(&self, is_owner: bool) -> Option<usize> {
        let mut part = None;
        let remove_one = |ends: u32| {
            let mut parts = usize::from(ends as u16)..(ends >> u16::BITS) as usize;
            part = if is_owner { parts.next() } else { parts.next_back() };
            part.map(|_| Share::pack(parts))
        };
        self.0.fetch_update(Relaxed, Relaxed, remove_one).ok().and(part)
    }
}

impl Job<'_> {
    /// Runs parts until none is left to start, first those of the thread's own share.
    fn work(&self, thread: usize) {
        let count = self.shares.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for distance in 0..count {
                while let Some(part) = self.shares[(thread + distance) % count].take(distance == 0) {
                    (self.body)(part);
                }
            }
        }));
        if let Err(payload) = outcome {
            *self.panic.lock().expect("nothing panics while it is locked") = Some(payload);
        }
    }
}

impl Crew {
    /// Calls `body` on each of `0..parts`, on this thread and on the pool's.
    pub fn run(self: &Arc<Crew>, pool: &ThreadPool, parts: u16, body: &(dyn Fn(usize) + Sync)) {
        let parts = usize::from(parts);
        // Within a part of another job, the other threads have work already.
        if self.is_busy.swap(true, SeqCst) {
            return (0..parts).for_each(body);
        }
        let threads = pool.current_num_threads().min(parts);
        let shares = (0..threads).map(|at| Share::new(at * parts / threads..(at + 1) * parts / threads));
        let job = Job { shares: shares.collect(), body, panic: Mutex::new(None) };
        self.is_dismissed.store(false, SeqCst);
        self.job.store((&raw const job).cast_mut().cast(), SeqCst);
        let earlier_jobs = self.job_number.fetch_add(1, SeqCst);
        while self.helpers.load(SeqCst) + 1 < threads {
            self.helpers.fetch_add(1, SeqCst);
            let crew = self.clone();
            pool.spawn(move || crew.help(earlier_jobs));
        }

        job.work(0);
        self.job.store(null_mut(), SeqCst);
        let is_over = || self.visitors.load(SeqCst) == 0;
        if !spin_until(is_over) {
            while !is_over() {
                std::thread::sleep(NAP);
            }
        }
        self.is_busy.store(false, SeqCst);
        if let Some(payload) = job.panic.into_inner().expect("nothing panics while it is locked") {
            resume_unwind(payload);
        }
    }

    /// The threads that would start on a job at once, the caller among them.
    pub fn awake(&self) -> usize {
        1 + self.helpers.load(Relaxed)
    }

    /// Lets the helpers go back to the pool, which has other work for them.
    pub fn dismiss(&self) {
        self.is_dismissed.store(true, SeqCst);
    }

    fn help(&self, mut seen_jobs: usize) {
        let thread = rayon::current_thread_index().unwrap_or(0);
        loop {
            let has_new_job = || self.job_number.load(SeqCst) != seen_jobs;
            spin_until(|| has_new_job() || self.is_dismissed.load(SeqCst));
            if !has_new_job() {
                self.helpers.fetch_sub(1, SeqCst);
                // A job that came just now has counted on this helper.
                if !has_new_job() {
                    return;
                }
                self.helpers.fetch_add(1, SeqCst);
            }
            seen_jobs = self.job_number.load(SeqCst);
            self.visitors.fetch_add(1, SeqCst);
            // SAFETY: `run` clears the pointer, and then waits for all visitors, before the job goes.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                job.work(thread);
            }
            self.visitors.fetch_sub(1, SeqCst);
        }
    }
}

/// False if it gave up.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > MAX_SPIN {
            return false;
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use rayon::ThreadPoolBuilder;

    use super::*;

    #[test]
    fn each_part_runs_once_also_after_a_panic_and_within_another_job() {
        let pool = ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        let crew = Arc::new(Crew::default());
        let failed = catch_unwind(AssertUnwindSafe(|| crew.run(&pool, 9, &|part| assert!(part != 8))));
        assert!(failed.is_err());
        for parts in (1..40).cycle().take(2000) {
            let runs: Vec<AtomicUsize> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
            crew.run(&pool, parts, &|part| {
                crew.run(&pool, 2, &|inner| _ = runs[part].fetch_add(1 + inner, Relaxed))
            });
            assert!(runs.iter().all(|runs| runs.load(Relaxed) == 3));
            if parts == 7 {
                crew.dismiss();
            }
        }
    }
}
