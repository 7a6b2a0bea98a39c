//! Multiplies a quantised or 16-bit matrix by a few vectors, where each result is a dot product with one of its rows.
//! It widens the vectors, shares the rows among the threads, and leaves the arithmetic to `packed`.

use half::{bf16, f16};

use super::pack::Scratch;
use crate::array::DType;
use crate::evaluator::native::launch::{Address, Matrix};
use crate::evaluator::native::math::float16::{from_bf16, from_f16};
use crate::evaluator::native::packed::{Dots, Level, Narrow};
use crate::plan::Matmul;
use crate::threads::Threads;

/// With more vectors, a GEMM repays packing its panels.
const MAX_VECTORS: usize = 12;
/// The same for 16-bit floats, which it packs with less work.
const MAX_VECTORS_OF_FLOATS: usize = 4;
/// A matrix with fewer rows is the GEMM's too, unless there is just one vector.
const MIN_ROWS: usize = 64;
/// A vector is padded to a multiple of this, which is a block of 16-bit floats.
const VECTOR_UNIT: usize = 32;
/// Rows that one thread takes together, so that no two write to one cache line.
const ROWS_PER_TASK: usize = 16;
/// What a multiply-add counts as, in additions, since its weight comes from memory.
const WORK_PER_TERM: usize = 2;
/// Ctrl-C is seen after this many multiply-adds at most, or after one task.
const MAX_UNINTERRUPTED_WORK: usize = 1 << 28;

pub struct NarrowProduct {
    /// Which operand is the matrix.
    matrix: usize,
    narrow: Narrow,
    vector_dtype: DType,
    level: Level,
}

impl NarrowProduct {
    pub fn recognise(matmul: &Matmul, dtypes: [DType; 2]) -> Option<NarrowProduct> {
        let matrix = usize::from(matmul.n >= matmul.m);
        let [row_count, vector_count] = [matmul.m.max(matmul.n), matmul.m.min(matmul.n)];
        let [rows, vectors] = [matrix, 1 - matrix].map(|position| &matmul.operands[position]);
        let (narrow, max_vectors) = match (rows.block_type, dtypes[matrix]) {
            (Some(block_type), _) if matmul.k.is_multiple_of(block_type.len()) => {
                (Narrow::Blocks(block_type), MAX_VECTORS)
            }
            (None, DType::F16) => (Narrow::F16, MAX_VECTORS_OF_FLOATS),
            (None, DType::BF16) => (Narrow::BF16, MAX_VECTORS_OF_FLOATS),
            _ => return None,
        };
        let suits = (vector_count == 1 || (vector_count <= max_vectors && row_count >= MIN_ROWS))
            && matches!(rows.as_matrix(), Some([_, 1]))
            && vectors.as_matrix().is_some()
            && vectors.block_type.is_none();
        suits.then(|| NarrowProduct {
            matrix,
            narrow,
            vector_dtype: dtypes[1 - matrix],
            level: Level::best(),
        })
    }

    /// The distance in bytes for one in the matrix's elements.
    fn bytes_for(&self, elements: isize) -> isize {
        match self.narrow {
            Narrow::Blocks(block_type) => elements / block_type.len() as isize * block_type.bytes() as isize,
            Narrow::F16 | Narrow::BF16 => elements * size_of::<f16>() as isize,
        }
    }

    /// # Safety
    /// The origins are the operands', and `out` has room for all products, which nothing else uses.
    pub unsafe fn run(
        &self,
        matmul: &Matmul,
        origins: [Address; 2],
        out: Address,
        threads: &Threads,
        scratch: &mut Scratch,
    ) {
        let Matmul { batch, m, n, k, split_k, .. } = *matmul;
        let [row_count, vector_count] = [m.max(n), m.min(n)];
        // SAFETY: the caller's promise.
        let vectors = unsafe { self.widened_vectors(matmul, origins[1 - self.matrix], scratch) };
        let address = &matmul.operands[self.matrix].address;
        let pitch = self.bytes_for(address.outer.last_stride());
        let out_strides = if self.matrix == 1 { [1, n] } else { [n, 1] };

        let tasks_per_product = row_count.div_ceil(ROWS_PER_TASK);
        let max_tasks = (MAX_UNINTERRUPTED_WORK / (ROWS_PER_TASK * vector_count * split_k)).max(1);
        let work = WORK_PER_TERM * matmul.multiply_adds();
        threads.share_in_long_parts(matmul.products() * tasks_per_product, work, |mut tasks| {
            while !tasks.is_empty() && !threads.interrupt.is_raised() {
                let product = tasks.start / tasks_per_product;
                let first_row = tasks.start % tasks_per_product * ROWS_PER_TASK;
                let rows = (row_count - first_row).min(tasks.len().min(max_tasks) * ROWS_PER_TASK);
                tasks.start += rows.div_ceil(ROWS_PER_TASK);

                let k_start = product / batch * split_k;
                let start = self.bytes_for(address.batch.offset_of(product % batch) + k_start as isize);
                let dots = Dots {
                    rows: Matrix { start: origins[self.matrix].byte_offset(start), pitch }.from(first_row, 0),
                    row_count: rows,
                    vectors: vectors.from(product % batch * vector_count, k_start * size_of::<f32>()),
                    vector_count,
                    len: split_k.min(k - k_start),
                    out: out.at((product * m * n + first_row * out_strides[0]) as isize),
                    out_strides,
                };
                // SAFETY: the caller's promise, and each task goes to one thread. Only the last slice of the inner
                // dimension can end within a block, and zeros follow it.
                unsafe { dots.run(self.narrow, self.level) };
            }
        });
    }

    /// The vectors of all batches in float32, each followed by zeros.
    ///
    /// # Safety
    /// The origin is their operand's.
    unsafe fn widened_vectors(&self, matmul: &Matmul, origin: Address, scratch: &mut Scratch) -> Matrix {
        let address = &matmul.operands[1 - self.matrix].address;
        let count = address.outer.len();
        let padded_len = matmul.k.next_multiple_of(VECTOR_UNIT);
        let stride = address.inner.last_stride();
        let widened = scratch.matrix(matmul.batch * count, padded_len * size_of::<f32>());
        for number in 0..matmul.batch * count {
            let first = address.batch.offset_of(number / count) + address.outer.offset_of(number % count);
            // SAFETY: the caller's promise, and the scratch has room.
            unsafe {
                let (out, padding) =
                    widened.from(number, 0).start.slice_mut(0, padded_len).split_at_mut(matmul.k);
                padding.fill(0.0);
                match self.vector_dtype {
                    DType::F16 => widen(origin.at::<f16>(first), stride, out, from_f16),
                    DType::BF16 => widen(origin.at::<bf16>(first), stride, out, from_bf16),
                    _ => widen(origin.at::<f32>(first), stride, out, |x| x),
                }
            }
        }
        widened
    }
}

/// # Safety
/// There is an element to read for each of `out`.
unsafe fn widen<T: Copy>(first: *const T, stride: isize, out: &mut [f32], convert: impl Fn(T) -> f32) {
    for (at, out) in out.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *out = convert(unsafe { first.offset(at as isize * stride).read() });
    }
}
