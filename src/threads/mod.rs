//! The host's worker threads, which native kernels, large copies and file readers spread their work over.
//! None starts until some work is large enough to share.

mod crew;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crew::Crew;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::console::Interrupt;
use crate::error::{Result, bail, invalid};
use crate::{machine, world};

/// Work, in additions, that takes about as long as waking a thread.
pub const WORTH_A_THREAD: usize = 1 << 17;
/// Work that takes a few times as long as handing it to a thread that is awake.
const WORTH_A_HANDOVER: usize = 1 << 14;
const MAX_THREADS: usize = 1024;
/// More tasks than threads, so that the others can make up for a slow one.
const TASKS_PER_THREAD: usize = 8;
/// Work, in additions, beside which the start of a stream from memory costs little.
const LONG_PART: usize = 1 << 22;

pub struct Threads {
    /// Long work polls it between its tasks.
    pub interrupt: Interrupt,
    /// `None` is one for each core.
    count: Option<usize>,
    /// It holds `None` if the system gave no threads.
    pool: OnceLock<Option<ThreadPool>>,
    crew: Arc<Crew>,
}

fn check_count(count: usize) -> Result<usize> {
    if !(1..=MAX_THREADS).contains(&count) {
        bail!("the number of threads must be from 1 to {MAX_THREADS}, not {count}");
    }
    Ok(count)
}

/// This rank's threads, if other ranks run on the same machine. A launcher may have bound it to fewer cores.
fn share_of_cores() -> Option<usize> {
    let ranks = Some(world::local_size()).filter(|ranks| *ranks > 1)?;
    let allowed = std::thread::available_parallelism().ok()?.get();
    let cores = machine::cores().unwrap_or(allowed);
    Some((cores / ranks).clamp(1, allowed.min(MAX_THREADS)))
}

impl Threads {
    /// A runtime's usual pool, which starts when it is first needed.
    pub fn on_demand(count: Option<usize>, interrupt: Interrupt) -> Result<Threads> {
        let count = count.or_else(share_of_cores).map(check_count).transpose()?;
        Ok(Threads { interrupt, count, pool: OnceLock::new(), crew: Arc::default() })
    }

    /// A pool that starts now, for a session that has its own.
    pub fn start(count: usize, interrupt: Interrupt) -> Result<Threads> {
        let pool = ThreadPoolBuilder::new().num_threads(check_count(count)?).build();
        let pool = pool.map_err(|error| invalid!("cannot start {count} threads: {error}"))?;
        Ok(Threads { interrupt, count: Some(count), pool: Some(pool).into(), crew: Arc::default() })
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.count.unwrap_or(0));
            // The caller is one of the threads, so that it works at once and never waits for a sleeper.
            // A thread can belong to only one pool.
            let is_free = rayon::current_thread_index().is_none();
            if is_free { builder.use_current_thread() } else { builder }.build().ok()
        };
        self.pool.get_or_init(start).as_ref()
    }

    fn pool_for(&self, tasks: usize, work: usize) -> Option<&ThreadPool> {
        if tasks < 2 || work < 2 * WORTH_A_THREAD { None } else { self.pool() }
    }

    /// The same for work that goes through the pool's own queues.
    fn free_pool_for(&self, tasks: usize, work: usize) -> Option<&ThreadPool> {
        self.pool_for(tasks, work).inspect(|_| self.crew.dismiss())
    }

    pub fn count(&self) -> usize {
        self.pool().map_or(1, ThreadPool::current_num_threads)
    }

    /// Calls `body` on ranges that together cover `0..tasks`, in parallel if the `work` of all repays that.
    pub fn share(&self, tasks: usize, work: usize, body: impl Fn(Range<usize>) + Sync) {
        self.share_in_parts(tasks, work, TASKS_PER_THREAD, body);
    }

    /// The same for work that streams from memory, and so starts slowly in each part. Unless the work is large,
    /// each thread gets one part.
    pub fn share_in_long_parts(&self, tasks: usize, work: usize, body: impl Fn(Range<usize>) + Sync) {
        let Some(pool) = self.pool_for(tasks, work) else { return body(0..tasks) };
        let long_parts_per_thread = work / LONG_PART / pool.current_num_threads();
        self.share_in_parts(tasks, work, long_parts_per_thread.clamp(1, TASKS_PER_THREAD), body);
    }

    fn share_in_parts(
        &self,
        tasks: usize,
        work: usize,
        max_per_thread: usize,
        body: impl Fn(Range<usize>) + Sync,
    ) {
        let for_awake = self.crew.awake().min(work / WORTH_A_HANDOVER);
        let wanted = tasks.min(for_awake.max(work / WORTH_A_THREAD));
        let Some(pool) = (wanted > 1).then(|| self.pool()).flatten() else { return body(0..tasks) };
        let parts = wanted.min(max_per_thread * pool.current_num_threads());
        let run_part = |part: usize| body(part * tasks / parts..(part + 1) * tasks / parts);
        self.crew.run(pool, parts.try_into().expect("there are few for each thread"), &run_part);
    }

    /// As [`Threads::share`], for items that each go to one thread.
    pub fn share_items<T: Send>(&self, items: Vec<T>, work: usize, body: impl Fn(T) + Sync + Send) {
        match self.free_pool_for(items.len(), work) {
            Some(pool) => pool.install(|| items.into_par_iter().for_each(body)),
            None => items.into_iter().for_each(body),
        }
    }

    /// Calls both, side by side if the `work` of the shorter repays that.
    #[cfg(target_arch = "x86_64")]
    pub fn join(&self, work: usize, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
        match self.free_pool_for(2, 2 * work) {
            Some(pool) => pool.join(first, second),
            None => (first(), second()),
        };
    }

    /// Runs a library's routine where its parallel parts find this pool, and tells it how many threads to use.
    pub fn lend<R: Send>(&self, work: usize, body: impl FnOnce(usize) -> R + Send) -> R {
        match self.free_pool_for(2, work) {
            Some(pool) => pool.install(|| body(pool.current_num_threads())),
            None => body(1),
        }
    }

    /// One core cannot fill the memory bus.
    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        const CHUNK: usize = 1 << 20;
        if from.len() < 4 * CHUNK {
            return to.copy_from_slice(from);
        }
        let chunks = to.chunks_mut(CHUNK).zip(from.chunks(CHUNK)).collect();
        self.share_items(chunks, from.len(), |(to, from)| to.copy_from_slice(from));
    }
}
