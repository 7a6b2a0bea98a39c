//! Fused attention on the host. This file shares the work among threads; `forward` and `backward` do it.
//!
//! A tile of scores has the queries along its vectors. A softmax's maxima and sums are then elementwise, and keys
//! and values are multiplied as they lie in memory. For a few queries, `few` has the keys along the vectors instead.

mod backward;
mod few;
mod forward;
mod matrix;
mod rows;
mod scores;

use std::ops::Range;

use backward::{Backward, Share};
use forward::Forward;
use matrix::{LANES, Line};
use rows::Item;
use scores::Formula;

use super::launch::{Address, HostTask};
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::plan::{Attention, AttentionPass, Step};
use crate::threads::{Threads, WORTH_A_THREAD};

const QUERY_TILE: usize = 64;
const KEY_TILE: usize = 64;
/// The keys whose gradients one thread takes at a time, when the batch is too small to share out.
const KEY_BLOCK: usize = 4 * KEY_TILE;
/// Multiply-adds that take the time of one addition in an elementwise kernel.
const MULTIPLY_ADDS_PER_ADDITION: usize = 4;
/// The additions that take the time of reading an element of a key or a value.
const ADDITIONS_PER_READ: usize = 2;

/// A number for each query of a tile.
type ByQuery = [Line; QUERY_TILE / LANES];

pub struct AttentionTask {
    attention: Attention,
    formula: Formula,
    dtypes: Vec<DType>,
    buffer_lens: Vec<usize>,
}

impl AttentionTask {
    pub fn new(step: &Step, attention: &Attention) -> AttentionTask {
        let (dtypes, buffer_lens) = step.buffers.iter().map(|(_, spec)| (spec.dtype, spec.len)).unzip();
        AttentionTask {
            attention: attention.clone(),
            formula: Formula::new(&attention.scores),
            dtypes,
            buffer_lens,
        }
    }

    /// In additions. With few queries, reading the keys and values is the work.
    fn work(&self) -> usize {
        let attention = &self.attention;
        let reads = attention.batch_size() * attention.keys * (attention.depth + attention.value_depth);
        (ADDITIONS_PER_READ * reads).max(attention.multiply_adds() / MULTIPLY_ADDS_PER_ADDITION)
    }

    fn forward(&self, first_item: &Item, threads: &Threads) {
        let attention = &self.attention;
        let blocks: Vec<Range<usize>> = blocks(0..attention.queries, QUERY_TILE).collect();
        let slices = attention.slices();
        threads.share(attention.batch_size() * slices * blocks.len(), self.work(), |tasks| {
            let mut item = first_item.clone();
            let mut forward = Forward::new(&self.formula, &item);
            for task in tasks.take_while(|_| !threads.interrupt.is_raised()) {
                let queries = blocks[task % blocks.len()].clone();
                let slice = task / blocks.len() % slices;
                item.move_to(task / blocks.len() / slices);
                let slice_offset = |buffer: usize| slice * (self.buffer_lens[buffer] / slices);
                // SAFETY: `share` gives each task to one thread.
                unsafe { forward.run(&item, queries, attention.slice(slice), slice_offset) };
            }
        });
    }

    fn backward(&self, first_item: &Item, threads: &Threads) {
        let shares = self.shares(threads);
        threads.share(self.attention.batch_size() * shares.len(), self.work(), |tasks| {
            let mut item = first_item.clone();
            let mut backward = Backward::new(&self.formula, &item);
            for task in tasks.take_while(|_| !threads.interrupt.is_raised()) {
                item.move_to(task / shares.len());
                // SAFETY: `share` gives each task to one thread, and an item's shares do not overlap.
                unsafe { backward.run(&item, &shares[task % shares.len()], &threads.interrupt) };
            }
        });
    }

    /// How each item's backward pass is shared out. In pieces it fills any number of threads, but it computes each
    /// tile's weights twice.
    fn shares(&self, threads: &Threads) -> Vec<Share> {
        /// The matmuls of a tile.
        const WHOLE_COST: usize = 5;
        const SHARED_COST: usize = 7;

        let attention = &self.attention;
        let items = attention.batch_size();
        let is_small = self.work() / items < 16 * WORTH_A_THREAD;
        if is_small || items.next_multiple_of(threads.count()) * WHOLE_COST <= items * SHARED_COST {
            return vec![Share::All];
        }
        let by_keys = blocks(0..attention.keys, KEY_BLOCK).map(Share::Keys);
        by_keys.chain(blocks(0..attention.queries, KEY_BLOCK).map(Share::Queries)).collect()
    }
}

impl HostTask for AttentionTask {
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        // SAFETY: the caller's promise.
        let first_item = unsafe { Item::new(&self.attention, &self.dtypes, buffers, params) };
        match self.attention.pass {
            AttentionPass::Forward { .. } => self.forward(&first_item, host.threads),
            AttentionPass::Backward { .. } => self.backward(&first_item, host.threads),
        }
        host.threads.interrupt.check()
    }
}

fn blocks(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// The elements of the largest tile, with its padding.
fn max_tile_len(attention: &Attention) -> usize {
    attention.keys.min(KEY_TILE) * attention.queries.min(QUERY_TILE).next_multiple_of(LANES)
}
