//! Builds float32 drafts by hand, for the unit tests of single passes.

use super::draft::Draft;
use super::expr::Expr;
use super::{BufferId, BufferSpec, Kernel, Layout, Opcode, OpenClDevice, Target, Task};
use crate::array::{DType, DeviceId};
use crate::graph::{Binary, Reduction};

pub fn host(_: DeviceId) -> Target {
    Target::host()
}

pub fn gpu(_: DeviceId) -> Target {
    Target::opencl(OpenClDevice {
        compute_units: 64,
        shares_launches: true,
        orders_groups: true,
        has_tensor_cores: false,
        has_local_atomics: true,
        has_float64: true,
        local_bytes: 48 << 10,
        max_group_size: 256,
    })
}

pub fn float_buffers(lens: &[usize]) -> Vec<BufferSpec> {
    lens.iter().map(|&len| BufferSpec { dtype: DType::F32, len }).collect()
}

pub fn load(dims: &[usize], buffer: BufferId) -> Expr {
    Expr::load(dims, buffer, DType::F32)
}

/// Stores an expression in row-major order.
pub fn map(expr: &Expr, output: BufferId) -> Draft {
    let kernel = Kernel::new(expr.clone(), &[], output, Layout::contiguous(&expr.dims));
    Draft::exclusive(DeviceId::HOST, Task::Fused(kernel), 0)
}

pub fn plus_one(dims: &[usize], input: BufferId, output: BufferId) -> Draft {
    map(&load(dims, input).with_number(Binary::Add, 1), output)
}

/// Sums an expression along one axis.
pub fn sum(expr: &Expr, axis: usize, output: BufferId) -> Draft {
    let mut dims = expr.dims.clone();
    dims[axis] = 1;
    let reduced: Vec<bool> = (0..dims.len()).map(|other| other == axis).collect();
    let kernel =
        Kernel::new(expr.clone().reduced(Reduction::Sum), &reduced, output, Layout::contiguous(&dims));
    Draft::exclusive(DeviceId::HOST, Task::Fused(kernel), 0)
}

pub fn kernel(draft: &Draft) -> &Kernel {
    draft.task.kernel().expect("the draft has a kernel")
}

pub fn reduction_count(draft: &Draft) -> usize {
    kernel(draft).insts().iter().filter(|inst| matches!(inst.opcode, Opcode::Reduce(_))).count()
}
