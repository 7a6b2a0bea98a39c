//! The GEMM against plain sums, with each micro-kernel. Scripts reach only the one that this processor chooses.

use half::{bf16, f16};
use pulp::Arch;

use super::blocks::Blocking;
use super::gemm::{Gemm, Workspace};
use super::micro_kernel::{Group, MicroKernel, Multiplier, multiply};
use super::sinks::ProductSink;
use crate::array::DType;
use crate::console::Interrupt;
use crate::evaluator::native::launch::Address;
use crate::plan::{IndexMap, Layout, Matmul, Operand, StridedAxes};
use crate::threads::Threads;

/// Extents with their strides, outermost first.
type Axes<'a> = &'a [(usize, isize)];

/// Stands in for AVX512-BF16.
#[derive(Clone, Copy)]
struct EmulatedPairs;

impl Multiplier<f32> for EmulatedPairs {
    type Vector = [f32; 16];
    const MAX_VECTORS: usize = 4;

    fn splat(self, word: f32) -> [f32; 16] {
        [word; 16]
    }

    fn mul_add(self, a: [f32; 16], b: [f32; 16], sums: [f32; 16]) -> [f32; 16] {
        let pair = |word: f32| bytemuck::cast::<f32, [bf16; 2]>(word).map(bf16::to_f32);
        std::array::from_fn(|lane| {
            let ([a_low, a_high], [b_low, b_high]) = (pair(a[lane]), pair(b[lane]));
            sums[lane] + a_high * b_high + a_low * b_low
        })
    }

    fn add(self, sums: [f32; 16], others: [f32; 16]) -> [f32; 16] {
        std::array::from_fn(|lane| sums[lane] + others[lane])
    }
}

/// # Safety
/// As for [`MicroKernel::run`].
pub unsafe fn emulate_pairs(group: &Group) {
    // SAFETY: the caller's promise.
    unsafe { multiply(EmulatedPairs, group) }
}

fn operand([outer, inner]: [Axes; 2]) -> Operand {
    let [batch, outer, inner] = [&[], outer, inner].map(|axes| StridedAxes::new(axes.iter().copied()));
    let address = IndexMap { batch, outer, inner };
    Operand { buffer: 0, start: Layout::contiguous(&[]), address, bounds: Vec::new(), block_type: None }
}

/// Both operands are views of one buffer. It holds small integers, whose sums are exact in any order.
fn check(kernel: MicroKernel, dtype: DType, views: [[Axes; 2]; 2]) {
    let values: Vec<f32> =
        (0..20_000u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 28) as f32 - 8.0).collect();
    let mut memory = vec![0f64; values.len()];
    for (at, &value) in values.iter().enumerate() {
        match dtype {
            DType::BF16 => bytemuck::cast_slice_mut(&mut memory)[at] = bf16::from_f32(value),
            DType::F16 => bytemuck::cast_slice_mut(&mut memory)[at] = f16::from_f32(value),
            DType::F32 => bytemuck::cast_slice_mut(&mut memory)[at] = value,
            _ => memory[at] = value.into(),
        }
    }
    let operands = views.map(operand);
    let [a, b] = operands.clone().map(|operand| operand.address);
    let [m, n, k] = [&a.outer, &b.outer, &a.inner].map(StridedAxes::len);
    let matmul = Matmul { batch: 1, m, n, k, split_k: k, dtype: dtype.compute_type().dtype(), operands };
    let element = |map: &IndexMap, outer, inner| {
        values[(map.outer.offset_of(outer) + map.inner.offset_of(inner)) as usize]
    };
    let sum = |at: usize| (0..k).map(|inner| element(&a, at / n, inner) * element(&b, at % n, inner)).sum();
    let expected: Vec<f32> = (0..m * n).map(sum).collect();

    let threads = Threads::on_demand(Some(1), Interrupt::default()).unwrap();
    let blocking = Blocking::new(&matmul, kernel.element.width(), &threads);
    let mut workspace = Workspace::default();
    let source = (Address(memory.as_mut_ptr().cast()), dtype);
    let mut gemm = Gemm::new(&matmul, kernel, blocking, [source; 2], None, &mut workspace);
    let mut out = vec![0f64; m * n];
    let mut sink = ProductSink { matmul: &matmul, out: Address(out.as_mut_ptr().cast()) };
    for block in blocking.blocks(&matmul, 0) {
        // SAFETY: `element` has found each offset within the buffer, and `out` has room for the product.
        unsafe { gemm.multiply(&block, None, &mut sink) };
    }
    let got: Vec<f32> = match dtype {
        DType::F64 => out.iter().map(|&sum| sum as f32).collect(),
        _ => bytemuck::cast_slice(&out)[..m * n].to_vec(),
    };
    assert!(
        got == expected,
        "{dtype} as {}, in vectors of {}: {views:?}",
        kernel.element,
        kernel.vector_bytes
    );
}

fn check_all_layouts(kernel: MicroKernel, dtype: DType) {
    for [m, k, n] in [[53, 7, 83], [7, 531, 18], [13, 20, 32]] {
        let layouts = |outer: usize| [[(outer, k as isize), (k, 1)], [(outer, 1), (k, outer as isize)]];
        for [a_outer, a_inner] in layouts(m) {
            for [b_outer, b_inner] in layouts(n) {
                check(kernel, dtype, [[&[a_outer], &[a_inner]], [&[b_outer], &[b_inner]]]);
            }
        }
    }
    // A convolution of three channels, its filter's gradient, and operands with no dense axis.
    let pixels: Axes = &[(4, 60), (4, 6)];
    let taps: Axes = &[(3, 30), (9, 1)];
    check(kernel, dtype, [[pixels, taps], [&[(20, 1)], &[(27, 20)]]]);
    check(kernel, dtype, [[taps, pixels], [&[(20, 1)], &[(16, 20)]]]);
    check(kernel, dtype, [[&[(9, 100)], &[(11, 3)]], [&[(21, 2)], &[(11, 50)]]]);
}

#[test]
fn products_are_exact_in_each_dtype_and_layout() {
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::F16] {
        for arch in [Arch::new(), Arch::Scalar] {
            check_all_layouts(MicroKernel::new(arch, [dtype; 2]), dtype);
        }
    }
}

#[test]
fn pairs_of_bfloat16_are_packed_right() {
    check_all_layouts(
        MicroKernel { arch: Arch::new(), element: DType::BF16, vector_bytes: 64, tile_bytes: 256 },
        DType::BF16,
    );
}
