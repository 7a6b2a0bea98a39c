//! Host memory. Large blocks are pooled, since fresh ones cost a page fault for every 4 KB.

use std::cell::RefCell;
use std::collections::VecDeque;

use ndarray::Array1;

use crate::error::{Error, Result, invalid};
use crate::machine;

const LINE: usize = 64;
const SMALLEST_POOLED_WORDS: usize = 8 << 10;
const MOST_POOLED_WORDS: usize = (1 << 30) / 8;
const MOST_POOLED_BLOCKS: usize = 512;

thread_local! {
    /// Free blocks, oldest first.
    static POOL: RefCell<VecDeque<Array1<u64>>> = const { RefCell::new(VecDeque::new()) };
}

/// Bytes that start at a cache line, so that no vector straddles two.
pub struct Block {
    words: Array1<u64>,
    /// Taken once from `words`, so that a kernel may fill the block while it is shared.
    start: *mut u8,
    len: usize,
}

impl Block {
    /// A block whose contents are arbitrary.
    pub fn new(len: usize) -> Result<Block> {
        let count = len.div_ceil(8) + if len > LINE { LINE / 8 - 1 } else { 0 };
        let mut words = take_pooled(count).or_else(|| allocate(count)).ok_or_else(|| out_of_memory(len))?;
        let start = words.as_mut_ptr().cast::<u8>();
        Ok(Block {
            start: start.wrapping_add(if len > LINE { start.addr().wrapping_neg() % LINE } else { 0 }),
            words,
            len,
        })
    }

    /// Only the kernel that produces the block may write through this, before anything reads it.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `words` owns at least `len` initialised bytes, and no kernel runs during the borrow.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

fn allocate(count: usize) -> Option<Array1<u64>> {
    if count <= LINE / 8 {
        // Zeroed memory would come from `calloc`, which has no fast path in glibc.
        return Some(std::hint::black_box([0; LINE / 8])[..count].to_vec().into());
    }
    // A system may promise more than it has, and kill the process once that is touched.
    if count > MOST_POOLED_WORDS && machine::memory().is_some_and(|memory| count as u64 > memory / 8) {
        return None;
    }
    let attempt = || bytemuck::allocation::try_zeroed_vec::<u64>(count).ok();
    let mut words = attempt().or_else(|| {
        POOL.take();
        attempt()
    })?;
    machine::ask_for_huge_pages(&mut words);
    Some(words.into())
}

fn out_of_memory(len: usize) -> Error {
    let limit = machine::memory()
        .map_or(String::new(), |memory| format!(", since this process may use {memory} in all"));
    invalid!("out of memory: the host cannot hold a tensor of {len} bytes{limit}")
}

fn take_pooled(count: usize) -> Option<Array1<u64>> {
    if count < SMALLEST_POOLED_WORDS {
        return None;
    }
    POOL.with_borrow_mut(|pool| pool.remove(pool.iter().rposition(|words| words.len() == count)?))
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.words.len() < SMALLEST_POOLED_WORDS {
            return;
        }
        // The pool is gone if the thread is ending.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            pool.push_back(std::mem::take(&mut self.words));
            while pool.len() > MOST_POOLED_BLOCKS
                || pool.iter().map(Array1::len).sum::<usize>() > MOST_POOLED_WORDS
            {
                pool.pop_front();
            }
        });
    }
}
