//! The general matmul that is told its tiling at run time, so that one kernel serves all small products.

use super::portable::{SQUARE_TILINGS, Tiling, widen};
use super::{Builder, Gemm, MainLoop};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::GROUP_SIZE;
use crate::evaluator::opencl::codegen::extents::{Extent, Form};
use crate::evaluator::opencl::codegen::function::DeviceFunction;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::plan::{Matmul, Step};

/// The elements of a local tile that hold every fourth line. The largest tiling needs 320, and the rest is
/// against bank conflicts.
const PLANE: usize = 336;

template! {
    struct AnyTiling in "matmul_any_tiling.cl" with Gemm {
        PLANE: usize,
        widen: &'static str,
        halvings: Extent,
        pitch: Extent,
    }
}

impl MainLoop for AnyTiling {
    fn code(&self, gemm: &Gemm) -> Code {
        self.fill(gemm)
    }
}

/// Two stages of two tiles of four planes.
fn local_bytes(dtype: DType) -> usize {
    2 * 2 * 4 * PLANE * dtype.width()
}

pub fn fits(dtype: DType, limits: &Limits) -> bool {
    GROUP_SIZE <= limits.max_work_group_size && local_bytes(dtype) <= limits.local_mem_size
}

/// `tiling` is one of [`SQUARE_TILINGS`].
pub fn generate<'a>(step: &'a Step, matmul: &Matmul, tiling: &Tiling) -> DeviceFunction<'a> {
    let [widest, ..] = SQUARE_TILINGS;
    let mut builder = Builder::new(step, matmul, tiling.tile(), Form::General);
    // This main loop reads none of these, which would tell the tilings apart.
    let gemm = &mut builder.parts.gemm;
    (gemm.TILE_M, gemm.TILE_N, gemm.TILE_K) = (widest.m, widest.n, widest.k);
    let main_loop = AnyTiling {
        PLANE,
        widen: widen(step, matmul),
        halvings: builder.extents.integer("halvings", (widest.m / tiling.m).ilog2() as isize, false),
        pitch: builder.extents.integer("pitch", (tiling.m + tiling.padding()) as isize, false),
    };
    builder.finish(main_loop, tiling.geometry(matmul), local_bytes(matmul.dtype))
}
