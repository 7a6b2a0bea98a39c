//! Host memory: aligned blocks of bytes, and the pool that recycles them from run to run.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::machine;

const CACHE_LINE: usize = 64;
const WORD: usize = size_of::<u64>();
const MIN_POOLED_WORDS: usize = (1 << 10) / WORD;
const MIN_LARGE_WORDS: usize = (64 << 10) / WORD;
const MAX_POOLED_WORDS: usize = (1 << 30) / WORD;
/// From this size on, asking how much memory is free costs little beside touching a fresh block.
const MIN_CHECKED_WORDS: usize = (4 << 20) / WORD;
const MAX_POOLED_BLOCKS: usize = 512;

/// Bytes that start at a cache line, so that no vector straddles two. A large block owns whole pages, so that
/// a device that shares the host's memory can use it in place. Neither holds for a part of a mapped file.
pub struct Block {
    words: Vec<u64>,
    /// Taken once from `words`, so that a kernel may fill the block while it is shared.
    start: *mut u8,
    len: usize,
    /// Where the memory goes when the block is dropped.
    pool: Option<HostPool>,
    /// The file that holds the bytes in place of `words`. They cannot be written.
    file: Option<Bytes>,
}

impl Block {
    pub const PAGE: usize = 4096;
    pub const MIN_PAGED_BYTES: usize = 1 << 20;

    /// A block outside any pool.
    pub fn new(len: usize) -> Result<Block> {
        let words = allocate(words_for(len)).ok_or_else(|| out_of_memory(len))?;
        Ok(Block::from_words(words, len, None))
    }

    /// For a library's working memory, whose allocation would abort the process if it failed.
    pub fn check_room_for(len: usize) -> Result<()> {
        if has_room_for(words_for(len)) { Ok(()) } else { Err(out_of_memory(len)) }
    }

    fn from_words(mut words: Vec<u64>, len: usize, pool: Option<HostPool>) -> Block {
        let start = words.as_mut_ptr().cast::<u8>();
        let padding = start.addr().wrapping_neg() & (alignment_for(len) - 1);
        Block { start: start.wrapping_add(padding), words, len, pool, file: None }
    }

    /// Part of a mapped file, from a multiple of 8 bytes.
    pub fn mapped(part: Bytes) -> Block {
        let start = part.as_ptr().cast_mut();
        assert!(start.addr().is_multiple_of(WORD));
        Block { words: Vec::new(), start, len: part.len(), pool: None, file: Some(part) }
    }

    pub fn is_mapped(&self) -> bool {
        self.file.is_some()
    }

    /// For a block that is reused for data of another length, within the memory that it owns.
    pub fn set_len(&mut self, len: usize) {
        let padding = self.start.addr() - self.words.as_ptr().addr();
        assert!(len <= self.words.len() * WORD - padding);
        self.len = len;
    }

    /// Only the kernel that produces the block may write through this, before anything reads it.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `words` or `file` owns at least `len` initialised bytes, and no kernel runs during the borrow.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(!self.is_mapped());
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.list_for(self.words.len()).add(std::mem::take(&mut self.words));
        }
    }
}

/// Free blocks, oldest first. A fresh one would cost a page fault for every 4 KB, or the time to clear it.
/// Small ones have a list of their own, so that they push out no large one.
#[derive(Clone, Default)]
pub struct HostPool(Rc<[RefCell<FreeBlocks>; 2]>);

#[derive(Default)]
struct FreeBlocks {
    blocks: VecDeque<Vec<u64>>,
    words: usize,
}

impl HostPool {
    fn list_for(&self, words: usize) -> RefMut<'_, FreeBlocks> {
        self.0[usize::from(words >= MIN_LARGE_WORDS)].borrow_mut()
    }

    /// A block whose contents are arbitrary.
    pub fn take(&self, len: usize) -> Result<Block> {
        if words_for(len) < MIN_POOLED_WORDS {
            return Block::new(len);
        }
        let count = words_for(size_class(len));
        let mut free = self.list_for(count);
        let mut words = free.remove(count).or_else(|| allocate(count));
        if words.is_none() {
            *free = FreeBlocks::default();
            words = allocate(words_for(len));
        }
        let words = words.ok_or_else(|| out_of_memory(len))?;
        Ok(Block::from_words(words, len, Some(self.clone())))
    }
}

impl FreeBlocks {
    /// The newest block of this many words.
    fn remove(&mut self, count: usize) -> Option<Vec<u64>> {
        let position = self.blocks.iter().rposition(|words| words.len() == count)?;
        self.words -= count;
        self.blocks.remove(position)
    }

    fn add(&mut self, words: Vec<u64>) {
        self.words += words.len();
        self.blocks.push_back(words);
        while self.blocks.len() > MAX_POOLED_BLOCKS || self.words > MAX_POOLED_WORDS {
            self.words -= self.blocks.pop_front().map_or(0, |oldest| oldest.len());
        }
    }
}

/// Rounds up by less than a quarter, so that a new shape finds the blocks of nearby ones. The pages that are
/// added take no memory until they are used.
fn size_class(len: usize) -> usize {
    if len > MAX_POOLED_WORDS * WORD {
        return len;
    }
    len.next_multiple_of(len.next_power_of_two() / 8)
}

fn alignment_for(len: usize) -> usize {
    match len {
        ..=CACHE_LINE => WORD,
        Block::MIN_PAGED_BYTES.. => Block::PAGE,
        _ => CACHE_LINE,
    }
}

/// With room to align both ends of the block.
fn words_for(len: usize) -> usize {
    let alignment = alignment_for(len);
    let unit = alignment / WORD;
    len.div_ceil(alignment) * unit + unit - 1
}

/// A system may promise more than it has, and kill the process once that is touched.
fn has_room_for(words: usize) -> bool {
    words < MIN_CHECKED_WORDS || machine::free_memory().is_none_or(|free| words <= free / WORD)
}

fn allocate(count: usize) -> Option<Vec<u64>> {
    if count <= CACHE_LINE / WORD {
        // Zeroed memory would come from `calloc`, which has no fast path in glibc.
        return Some(std::hint::black_box([0; CACHE_LINE / WORD])[..count].to_vec());
    }
    if !has_room_for(count) {
        return None;
    }
    let mut words = bytemuck::allocation::try_zeroed_vec::<u64>(count).ok()?;
    machine::ask_for_huge_pages(&mut words);
    Some(words)
}

fn out_of_memory(len: usize) -> Error {
    let limit = machine::free_memory()
        .map_or(String::new(), |free| format!(", since this process may take only {free} more"));
    Error::OutOfMemory(format!("the host cannot hold a tensor of {len} bytes{limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_sizes_share_a_few_blocks() {
        let pool = HostPool::default();
        let largest = 4 << 20;
        for len in (1..=10_000).map(|step| step * largest / 10_000) {
            assert_eq!(pool.take(len).unwrap().bytes().len(), len);
        }
        let free = pool.list_for(MIN_LARGE_WORDS);
        assert_eq!(free.words, free.blocks.iter().map(Vec::len).sum::<usize>());
        assert!(free.words * WORD < 7 * largest);
    }

    #[test]
    fn the_oldest_blocks_go_when_the_pool_is_full() {
        let pool = HostPool::default();
        let len = MIN_LARGE_WORDS * WORD;
        let blocks: Vec<Block> = (0..=MAX_POOLED_BLOCKS).map(|_| pool.take(len).unwrap()).collect();
        let newest = blocks[MAX_POOLED_BLOCKS].start();
        drop(blocks);
        assert_eq!(pool.list_for(MIN_LARGE_WORDS).blocks.len(), MAX_POOLED_BLOCKS);
        assert_eq!(pool.take(len).unwrap().start(), newest);
    }
}
