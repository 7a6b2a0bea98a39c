//! Spreads work over cores. No thread starts until some work is large enough to share.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Once;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, bail, invalid};
use crate::{machine, world};

/// Work, in additions, that takes about as long as waking a thread.
pub const WORTH_A_THREAD: usize = 1 << 17;
const MOST_THREADS: usize = 1024;

/// A pool of a chosen size.
#[derive(Clone)]
pub struct Threads(Rc<ThreadPool>);

thread_local! {
    /// `None` means rayon's own pool.
    static CURRENT: RefCell<Option<Threads>> = const { RefCell::new(None) };
    /// The size of that. 0 is a thread for each core.
    static USUAL_COUNT: Cell<usize> = const { Cell::new(0) };
}

fn checked(count: usize) -> Result<usize> {
    if !(1..=MOST_THREADS).contains(&count) {
        bail!("the number of threads must be from 1 to {MOST_THREADS}, not {count}");
    }
    Ok(count)
}

/// It must come before any work.
pub fn set_default_threads(count: usize) -> Result<()> {
    checked(count).map(|count| USUAL_COUNT.set(count))
}

/// This rank's threads, if other ranks run on the same machine. A launcher may have bound it to fewer cores.
pub fn share_of_cores() -> Option<usize> {
    let ranks = Some(world::local_size()).filter(|ranks| *ranks > 1)?;
    let allowed = std::thread::available_parallelism().ok()?.get();
    Some((machine::cores().unwrap_or(allowed) / ranks).clamp(1, allowed.min(MOST_THREADS)))
}

impl Threads {
    pub fn new(count: usize) -> Result<Threads> {
        let pool = ThreadPoolBuilder::new().num_threads(checked(count)?).build();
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
fn in_pool<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    static START: Once = Once::new();
    if let Some(Threads(pool)) = CURRENT.with_borrow(Clone::clone) {
        return pool.install(body);
    }
    // The caller is one of the threads, so that it works at once and never waits for a sleeper.
    START.call_once(|| {
        drop(ThreadPoolBuilder::new().num_threads(USUAL_COUNT.get()).use_current_thread().build_global())
    });
    body()
}

pub fn count() -> usize {
    in_pool(rayon::current_num_threads)
}

/// Calls `body` on ranges that together cover `0..tasks`, in parallel if the `work` of all repays that.
pub fn share(tasks: usize, work: usize, body: impl Fn(Range<usize>) + Sync) {
    if tasks < 2 || work < 2 * WORTH_A_THREAD {
        return body(0..tasks);
    }
    in_pool(|| {
        let parts = tasks.min(work / WORTH_A_THREAD).min(8 * rayon::current_num_threads());
        (0..parts)
            .into_par_iter()
            .with_max_len(1)
            .for_each(|part| body(part * tasks / parts..(part + 1) * tasks / parts));
    });
}

/// As [`share`], for items that each go to one thread.
pub fn share_items<T: Send>(items: Vec<T>, work: usize, body: impl Fn(T) + Sync + Send) {
    if items.len() < 2 || work < 2 * WORTH_A_THREAD {
        return items.into_iter().for_each(body);
    }
    in_pool(|| items.into_par_iter().for_each(body));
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
