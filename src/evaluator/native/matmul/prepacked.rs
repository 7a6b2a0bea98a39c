//! Keeps a packed copy of a second operand that is used again and again, as a model's weights are. With few rows in
//! the first operand, to pack the second takes longer than to multiply by it.
//!
//! The copy is attached to the operand's buffer, so all plans share it, and it goes when the buffer does.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use super::blocks::Block;
use super::micro_kernel::MicroKernel;
use super::pack::{Packer, Scratch};
use super::submatrix::Submatrix;
use crate::array::{self, Buffer, DType};
use crate::evaluator::native::cache_hints::{CACHE_LINE, list_cache_lines};
use crate::evaluator::native::launch::{Address, Matrix};
use crate::plan::{IndexMap, Matmul};
use crate::threads::Threads;

/// A weight in training is new in each step, and is used once or twice.
const USES_BEFORE_PACKING: usize = 3;
/// With more rows, packing takes under a thirtieth of the time.
const MAX_ROWS: usize = 512;
/// A smaller operand is packed as soon as its copy would be found.
const MIN_LEN: usize = 1024;
/// Of all copies together. Past that, operands are packed in each use.
const MAX_BYTES: usize = 1 << 30;
/// A core's second-level cache, or the share of the third that it has.
const CACHE_BYTES: usize = 1 << 20;
/// The views of one buffer that are remembered.
const MAX_VIEWS: usize = 16;
/// The rows that are packed at a time.
const DEPTH: usize = 256;

/// An operand as *panels* of columns, each as wide as the micro-kernel's tile, with a row for each `k`.
#[derive(Clone, Copy)]
pub struct Panels {
    first: Matrix,
    /// The columns in each.
    width: usize,
    /// The bytes from each to the next.
    stride: usize,
    /// The matmul before this one read them too, as in a recurrent layer, and they fit in the cores' caches.
    pub are_cached: bool,
}

impl Panels {
    /// The part of each panel that a slice needs, with its columns. Blocks start where panels do.
    pub fn of_slice(self, slice: &Block) -> impl ExactSizeIterator<Item = (Range<usize>, Matrix)> {
        slice.columns.clone().step_by(self.width).map(move |left| {
            let rows = self.first.from(slice.inner.start, left / self.width * self.stride);
            (left..slice.columns.end.min(left + self.width), rows)
        })
    }

    pub fn list_cache_lines(self, slice: &Block, list: &mut Vec<Address>) {
        for (_, rows) in self.of_slice(slice) {
            list_cache_lines(rows.start, slice.inner.len() * rows.pitch as usize, list);
        }
    }
}

/// What a runtime knows of all its copies.
#[derive(Default)]
pub struct Ledger {
    bytes: Cell<usize>,
    last_used: Cell<Option<*mut u8>>,
}

struct Prepacked {
    panels: Panels,
    memory: array::Block,
    ledger: Rc<Ledger>,
}

impl Drop for Prepacked {
    fn drop(&mut self) {
        self.ledger.bytes.update(|bytes| bytes - self.memory.bytes().len());
    }
}

/// How matmuls have used one buffer, the latest first.
#[derive(Default)]
struct Views(RefCell<Vec<View>>);

struct View {
    origin: *mut u8,
    address: IndexMap,
    uses: usize,
    copy: Option<Prepacked>,
}

/// Finds or makes the copy of one matmul's second operand.
pub struct Prepacker {
    kernel: MicroKernel,
    ledger: Rc<Ledger>,
}

impl Prepacker {
    /// `None` unless the matmul would gain. A 16-bit or quantised operand is so to save memory, and gets no copy.
    pub fn new(matmul: &Matmul, dtype: DType, kernel: MicroKernel, ledger: &Rc<Ledger>) -> Option<Prepacker> {
        let is_plain = matmul.batch == 1 && matmul.operands[1].bounds.is_empty() && dtype == matmul.dtype;
        let gains = matmul.m <= MAX_ROWS && matmul.k * matmul.n >= MIN_LEN;
        (is_plain && gains).then(|| Prepacker { kernel, ledger: ledger.clone() })
    }

    /// Counts a use of the operand, and gives its copy if it has earned one. That lasts until the buffer's next use.
    ///
    /// # Safety
    /// The matmul's second operand starts at `origin`, in this buffer.
    pub unsafe fn copy_of(
        &self,
        matmul: &Matmul,
        buffer: &Buffer,
        origin: Address,
        threads: &Threads,
    ) -> Option<Panels> {
        let address = &matmul.operands[1].address;
        let views = buffer.attachment::<Views>();
        let mut views = views.0.borrow_mut();
        match views.iter().position(|view| view.origin == origin.0 && view.address == *address) {
            Some(position) => views[..=position].rotate_right(1),
            None => views.insert(0, View { origin: origin.0, address: address.clone(), uses: 0, copy: None }),
        }
        views.truncate(MAX_VIEWS);
        let view = &mut views[0];
        view.uses += 1;
        if view.uses == USES_BEFORE_PACKING {
            // SAFETY: the caller's promise.
            view.copy = unsafe { self.pack(matmul, origin, threads) };
        }
        let Prepacked { panels, memory, .. } = view.copy.as_ref()?;
        let is_repeated = self.ledger.last_used.replace(Some(memory.start())) == Some(memory.start());
        let fits = memory.bytes().len() <= CACHE_BYTES * threads.count();
        Some(Panels { are_cached: is_repeated && fits, ..*panels })
    }

    /// `None` if there is no room.
    ///
    /// # Safety
    /// As for [`Self::copy_of`].
    unsafe fn pack(&self, matmul: &Matmul, origin: Address, threads: &Threads) -> Option<Prepacked> {
        let Matmul { n, k, dtype, .. } = *matmul;
        let kernel = self.kernel;
        let width = kernel.tile_bytes.max(CACHE_LINE) / dtype.width();
        let pitch = (width.min(n) * dtype.width()).next_multiple_of(CACHE_LINE);
        let count = n.div_ceil(width);
        let len = count * k * pitch;
        let total = Some(self.ledger.bytes.get() + len).filter(|&total| total <= MAX_BYTES)?;
        let memory = array::Block::new(len).ok()?;
        self.ledger.bytes.set(total);
        let first = Matrix { start: Address(memory.start()), pitch: pitch as isize };
        let panels = Panels { first, width, stride: k * pitch, are_cached: false };

        threads.share(count, k * n, |numbers| {
            let mut source = Submatrix::default();
            source.reset(matmul, 1, origin, dtype);
            let [mut scratch, mut staging] = [Scratch::default(), Scratch::default()];
            for top in (0..k).step_by(DEPTH) {
                let columns = numbers.start * width..n.min(numbers.end * width);
                let slice =
                    Block { product: 0, batch: 0, rows: 0..0, columns, inner: top..k.min(top + DEPTH) };
                for (columns, to) in panels.of_slice(&slice) {
                    let row_bytes = (columns.len() * dtype.width()).next_multiple_of(CACHE_LINE);
                    source.select(matmul, &Block { columns, ..slice.clone() });
                    // SAFETY: the caller's promise. Both matrices have rows of whole cache lines, and each panel
                    // goes to one thread.
                    unsafe {
                        let from = Packer { kernel }.by_steps(&source, &mut scratch, &mut staging);
                        for row in 0..slice.inner.len() {
                            to.from(row, 0)
                                .start
                                .0
                                .copy_from_nonoverlapping(from.from(row, 0).start.0, row_bytes);
                        }
                    }
                }
            }
        });
        Some(Prepacked { panels, memory, ledger: self.ledger.clone() })
    }
}
