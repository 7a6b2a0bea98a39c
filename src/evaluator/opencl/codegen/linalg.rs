//! Writes the kernel for a batch of small solves, determinants or Cholesky factors.

use std::f64::consts::LN_2;

use super::entry::Signature;
use super::extents::{Extent, Extents, Form};
use super::function::{Blueprint, DeviceFunction};
use super::template::{Code, arguments, template};
use super::{buffer_dtype, c, usual_group_size};
use crate::array::ComputeType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Linalg;
use crate::plan::{LinalgTask, Step};

/// Smaller matrices share this side's kernel.
const MIN_SIDE: usize = 4;

arguments! {
    struct Shared {
        T: &'static str,
        Number: String,
        Stored: String,
        IS_COMPLEX: usize,
        IS_REVERSED: bool,
        LANES: usize,
        output: String,
        count: Extent,
        columns: Extent,
    }
}

template! {
    struct Frame in "small_linalg.cl" with Shared {
        parameters: Signature,
        DIV: &'static str,
        MOD: &'static str,
        JOBS: usize,
        MAX_SIDE: usize,
        PITCH: usize,
        CHUNK: usize,
        side: Extent,
        chunks: Extent,
        routine: Code,
    }
}

template! { struct Lu in "small_lu.cl" with Shared {} }
template! { struct Cholesky in "small_cholesky.cl" with Shared {} }
template! { struct Solve in "small_solve.cl" with Shared { IS_TRIANGULAR: bool, } }
template! { struct Determinant in "small_determinant.cl" with Shared { LN_2: String, } }

#[derive(Hash)]
struct SmallLinalg {
    routine: Linalg,
    working_type: ComputeType,
    shared: Shared,
    /// It lacks its routine.
    frame: Frame,
}

impl Blueprint for SmallLinalg {
    fn code(&self) -> Code {
        let shared = &self.shared;
        let parts = match self.routine {
            Linalg::Solve => vec![Lu {}.fill(shared), Solve { IS_TRIANGULAR: false }.fill(shared)],
            Linalg::SolveTriangular { .. } => vec![Solve { IS_TRIANGULAR: true }.fill(shared)],
            Linalg::Cholesky => vec![Cholesky {}.fill(shared)],
            Linalg::Determinant => {
                let determinant = Determinant { LN_2: c::float_literal(self.working_type, LN_2) };
                vec![Lu {}.fill(shared), determinant.fill(shared)]
            }
            routine => unreachable!("only the host has {}", routine.name()),
        };
        let mut frame = self.frame.clone();
        parts.iter().for_each(|part| frame.routine.push_code(part));
        frame.fill(shared)
    }
}

pub fn generate(step: &Step, task: &LinalgTask, limits: &Limits, form: Form) -> DeviceFunction<'static> {
    let side = task.sides[0][0];
    let columns = task.sides.get(1).map_or(0, |sides| sides[1]);
    let max_side = side.next_power_of_two().max(MIN_SIDE);
    let number_bytes = task.working_type.dtype().width() * if task.is_complex { 2 } else { 1 };
    // The pitch is odd, against bank conflicts.
    let pitch = |chunk: usize| (max_side + chunk) | 1;
    let job_bytes = |chunk: usize| (max_side + 2) * pitch(chunk) * number_bytes;
    let chunk = match columns {
        0 | 1 => columns,
        _ if job_bytes(max_side) <= limits.local_mem_size => max_side,
        _ => max_side / 2,
    };
    let chunks = if columns == 0 { 1 } else { columns.div_ceil(chunk) };
    let lanes = max_side.min(usual_group_size(limits));
    let jobs = (usual_group_size(limits) / lanes).min(limits.local_mem_size / job_bytes(chunk));

    let mut extents = Extents::new(form, true);
    let [divide, remainder] = extents.division();
    let element =
        |compute_type| format!("{}{}", c::value_type(compute_type), if task.is_complex { "2" } else { "" });
    let shared = Shared {
        T: c::value_type(task.working_type),
        Number: element(task.working_type),
        Stored: element(buffer_dtype(step, 0).compute_type()),
        IS_COMPLEX: task.is_complex.into(),
        IS_REVERSED: task.routine == Linalg::SolveTriangular { is_upper: false },
        LANES: lanes,
        output: format!("b{}", step.reads),
        count: extents.count("count", task.count),
        columns: extents.count("columns", columns),
    };
    let frame = Frame {
        parameters: Signature::of(step, form),
        DIV: divide,
        MOD: remainder,
        JOBS: jobs,
        MAX_SIDE: max_side,
        PITCH: pitch(chunk),
        CHUNK: chunk,
        side: extents.integer("side", side as isize, false),
        chunks: extents.divisor("chunks", chunks),
        routine: Code::default(),
    };
    let blueprint = SmallLinalg { routine: task.routine, working_type: task.working_type, shared, frame };
    let geometry = Geometry::groups((task.count * chunks).div_ceil(jobs), jobs * lanes);
    DeviceFunction::new(blueprint, extents, geometry, jobs * job_bytes(chunk))
}
