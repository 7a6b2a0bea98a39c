//! Spreads work over cores. No thread starts until some work is large enough to share.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, bail, invalid};

/// Work, in additions, that takes about as long as waking a thread.
const WORTH_A_THREAD: usize = 1 << 18;
const MOST_THREADS: usize = 1024;

/// A pool of a chosen size.
#[derive(Clone)]
pub struct Threads(Rc<ThreadPool>);

thread_local! {
    /// `None` means rayon's own pool, with a thread for each core.
    static CURRENT: RefCell<Option<Threads>> = const { RefCell::new(None) };
}

pub fn set_default_threads(threads: Threads) {
    CURRENT.set(Some(threads));
}

impl Threads {
    pub fn new(count: usize) -> Result<Threads> {
        if !(1..=MOST_THREADS).contains(&count) {
            bail!("the number of threads must be from 1 to {MOST_THREADS}, not {count}");
        }
        let pool = ThreadPoolBuilder::new().num_threads(count).build();
        pool.map(|pool| Threads(Rc::new(pool)))
            .map_err(|error| invalid!("cannot start {count} threads: {error}"))
    }

    /// Runs `body` with native work going to this pool.
    pub fn during<R>(&self, body: impl FnOnce() -> R) -> R {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = body();
        CURRENT.set(outer);
        result
    }
}

/// Runs `body`, which may use rayon, in the current pool.
pub fn in_pool(body: impl FnOnce() + Send) {
    match CURRENT.with_borrow(Clone::clone) {
        Some(Threads(pool)) => pool.install(body),
        None => body(),
    }
}

/// Calls `body` on ranges that together cover `0..tasks`, in parallel if the `work` of all repays that.
pub fn share(tasks: usize, work: usize, body: impl Fn(Range<usize>) + Sync) {
    if tasks < 2 || work < 2 * WORTH_A_THREAD {
        return body(0..tasks);
    }
    in_pool(|| {
        let parts = tasks.min(work / WORTH_A_THREAD).min(8 * rayon::current_num_threads());
        (0..parts).into_par_iter().for_each(|part| body(part * tasks / parts..(part + 1) * tasks / parts));
    });
}

/// One core cannot fill the memory bus.
pub fn copy_in_parallel(from: &[u8], to: &mut [u8]) {
    const SHARE: usize = 1 << 20;
    if from.len() < 4 * SHARE {
        return to.copy_from_slice(from);
    }
    in_pool(|| {
        to.par_chunks_mut(SHARE).zip(from.par_chunks(SHARE)).for_each(|(to, from)| to.copy_from_slice(from))
    });
}
