//! Prefetches the next tile of each large load, a little before each instruction on this one. The processor's own
//! prefetcher stops when the loads do, which leaves memory idle while a kernel computes.

use smallvec::SmallVec;

use crate::evaluator::native::cache_hints::{prefetch_for_now, prefetch_lines};
use crate::evaluator::native::launch::Address;
use crate::plan::Reg;

/// A longer burst fills the processor's queue of misses, which then stalls the instruction that follows.
const BURST_BYTES: usize = 1024;

#[derive(Default)]
pub struct ReadAhead(SmallVec<[Stream; 4]>);

/// What a load's next tile still lacks.
struct Stream {
    load: Reg,
    next: Address,
    bytes_left: usize,
}

impl ReadAhead {
    /// Notes that a load has come to a tile. It will most likely read the bytes after that next.
    pub fn follow(&mut self, load: Reg, tile: Address, bytes: usize) {
        self.0.retain(|stream| stream.load != load);
        self.0.push(Stream { load, next: tile.byte_offset(bytes as isize), bytes_left: bytes });
    }

    #[inline]
    pub fn advance(&mut self) {
        for stream in &mut self.0 {
            let bytes = stream.bytes_left.min(BURST_BYTES);
            prefetch_lines(prefetch_for_now, stream.next.0.cast_const(), bytes);
            stream.next = stream.next.byte_offset(bytes as isize);
            stream.bytes_left -= bytes;
        }
    }
}
