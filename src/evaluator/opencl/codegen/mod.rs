//! Writes a plan's steps as OpenCL C.
//!
//! [`variants`] lists the ways to write a step's kernel, for the tuner to choose among. [`generate`] writes one
//! of them for the step's own shape, by filling templates under `kernels/` with the statements that `emit` makes
//! of the step's instructions. [`general`] finds the kernel that gives the same bits at many shapes, and
//! [`general_source`] writes that. [`program_text`] puts kernels together for the driver. None of it needs a device.

mod addressing;
pub mod attention;
mod bundle;
mod c;
mod custom;
mod elementwise;
mod emit;
mod entry;
mod extents;
mod fft;
mod function;
mod linalg;
mod matmul;
mod offsets;
mod program;
mod reduce;
mod restore;
mod scan;
mod scatter;
#[cfg(test)]
mod snapshots;
pub mod sort;
mod template;
mod transpose;
mod tuning_key;
mod variant;

pub use bundle::{member_config, position_in};
pub use custom::UserProgram;
use extents::Form;
use function::DeviceFunction;
pub use matmul::{matmul_to_check, simplest_matmul};
pub use program::{COUNT_PITCH, program_text};
pub use restore::restore_kernel;
pub use tuning_key::tuning_key;
pub use variant::Variant;
use xxhash_rust::xxh3::xxh3_64;

use super::geometry::Geometry;
use crate::array::{ComputeType, DType};
use crate::evaluator::Limits;
use crate::plan::{Inst, Opcode, Step, Task};
use crate::tuner::Lws;

/// The size of a work-group whose kernel fixes it, unless that has a reason for another.
pub const GROUP_SIZE: usize = 256;

/// From this many elements on, a step is worth a general kernel that serves fewer shapes and is faster.
const MIN_SIZE_FOR_OWN_KERNEL: usize = 1 << 22;

/// [`GROUP_SIZE`], or as much of it as the limits allow.
fn usual_group_size(limits: &Limits) -> usize {
    GROUP_SIZE.min(limits.max_work_group_size)
}

/// One kernel's text, with all that is needed to build and launch it.
pub struct Source {
    /// It ends in a hash of the text, so that equal kernels are built once.
    pub name: String,
    pub text: String,
    pub dialect: Dialect,
    pub arguments: Vec<Argument>,
    pub geometry: Geometry,
    uses_float64: bool,
    unpacks: bool,
}

/// Only kernels of one dialect can share a program.
pub enum Dialect {
    Portable,
    /// It has `kernels/mma.cl`.
    Mma,
    /// It has `kernels/wgmma.cl` too.
    Wgmma,
    /// It has those and `kernels/hopper.cl`.
    Hopper,
    User(UserProgram),
}

/// What a launch passes for one of the kernel's parameters. Positions are among the step's own.
#[derive(Clone, Copy, Hash)]
pub enum Argument {
    Buffer(usize),
    Param {
        position: usize,
        bytes: usize,
    },
    FaultRecord,
    /// One of the `__local` arguments of a user's kernel.
    Local(usize),
    /// [`General::extents`].
    Extents {
        bytes: usize,
    },
}

/// What the choice of variants depends on.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub limits: &'a Limits,
    /// Whether the tensor cores pass their check for a use.
    pub has_tensor_cores: &'a dyn Fn(CoreUse) -> bool,
}

/// A use of the tensor cores that has a check of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CoreUse {
    Matmul(DType),
    PersistentMatmul { dtype: DType, uses_tma: bool },
    Attention { dtype: DType, method: attention::Method, is_backward: bool },
}

/// A step, with the variant and the local size whose results a general kernel must give.
#[derive(Clone, Copy)]
pub struct Request<'a, 'b> {
    pub step: &'a Step,
    pub variant: &'b Variant,
    pub lws: Lws,
    pub limits: &'b Limits,
}

/// A launch of a general kernel.
pub struct General {
    /// It is the same wherever the kernel is.
    pub key: u128,
    /// The value of the kernel's last argument.
    pub extents: Vec<u8>,
    /// It fixes its local size.
    pub geometry: Geometry,
}

/// The ways to write a step's kernel, with the one that is likely to be fastest first.
pub fn variants(step: &Step, machine: Machine) -> Vec<Variant> {
    match &*step.task {
        Task::Fused(kernel) if kernel.reduces() => reduce::variants(step, kernel, machine.limits),
        Task::Fused(kernel) => elementwise::variants(step, kernel, machine.limits),
        Task::Matmul(matmul, _) => matmul::variants(step, matmul, machine),
        Task::Attention(task) => attention::variants(step, task, machine),
        Task::Custom(task) => custom::variants(task),
        _ => vec![Variant::Only],
    }
}

/// The specialised kernel, which has the step's extents as constants.
pub fn generate(step: &Step, variant: &Variant, limits: &Limits) -> Source {
    if let (Task::Custom(task), Variant::Custom(setting)) = (&*step.task, variant) {
        return custom::generate(step, task, setting);
    }
    source(step, variant, &specialised_function(step, variant, limits))
}

/// The geometry of the specialised kernel. Each new shape asks for it, so the usual kernels tell it without a blueprint.
pub fn geometry(step: &Step, variant: &Variant, limits: &Limits) -> Geometry {
    match (&*step.task, variant) {
        (Task::Custom(task), Variant::Custom(setting)) => custom::geometry(task, setting),
        (Task::Fused(kernel), &Variant::Elementwise { width, unroll }) => {
            Geometry::Items(elementwise::items(kernel, width, unroll))
        }
        (Task::Fused(kernel), &Variant::Reduce { width, schedule }) => {
            reduce::geometry(kernel, width, schedule, limits)
        }
        (Task::Fused(kernel), &Variant::AdjacentRows { width, .. }) => {
            reduce::adjacent::geometry(kernel, width)
        }
        (Task::Fused(kernel), Variant::MatVec(tiling)) => tiling.geometry(kernel),
        (Task::Matmul(matmul, _), Variant::Matmul(tiling)) => tiling.geometry(matmul),
        (Task::Matmul(matmul, _), Variant::MmaMatmul(tiling)) => tiling.geometry(matmul),
        (Task::Matmul(matmul, _), Variant::HopperMatmul(tiling)) => tiling.geometry(step, matmul),
        (Task::Attention(task), Variant::Attention(tiling)) => attention::geometry(step, task, tiling),
        _ => specialised_function(step, variant, limits).geometry,
    }
}

/// One of the general kernels that give the bits of the specialised one. Choice 0 is the fastest, and the others
/// can stand in for it. A user's kernel has none.
pub fn general(request: Request, choice: usize) -> Option<General> {
    let function = general_function(request, choice)?;
    Some(General { key: function.key(), geometry: function.geometry, extents: function.extents.into_bytes() })
}

/// The kernel that [`general`] found.
pub fn general_source(request: Request, choice: usize) -> Source {
    let function = general_function(request, choice).expect("`general` gave this choice");
    source(request.step, request.variant, &function)
}

fn source(step: &Step, variant: &Variant, function: &DeviceFunction) -> Source {
    let signature = match *step.task {
        Task::Sort(_) => sort::signature(step, variant, function.extents.form),
        _ => entry::Signature::of(step, function.extents.form),
    };
    let code = entry::entry_point(&signature, function);
    let name = kernel_name(step, &code.with_name(step.task.kind()));
    let extents =
        function.extents.is_general().then(|| Argument::Extents { bytes: function.extents.byte_len() });
    Source {
        text: code.with_name(&name),
        name,
        dialect: variant.dialect(),
        arguments: signature.arguments().chain(extents).collect(),
        geometry: function.geometry,
        uses_float64: uses_float64(step),
        unpacks: unpacks(step),
    }
}

fn specialised_function<'a>(step: &'a Step, variant: &Variant, limits: &Limits) -> DeviceFunction<'a> {
    const FORM: Form = Form::Specialised;
    match (&*step.task, variant) {
        (Task::Fused(kernel), &Variant::Elementwise { width, unroll }) => {
            elementwise::specialised(step, kernel, width, unroll)
        }
        (Task::Fused(kernel), &Variant::Transpose { tile }) => {
            transpose::generate(step, kernel, tile, limits, FORM)
        }
        (Task::Fused(kernel), &Variant::Reduce { width, schedule }) => {
            reduce::specialised(step, kernel, width, schedule, limits)
        }
        (Task::Fused(kernel), &Variant::AdjacentRows { width, unroll }) => {
            reduce::adjacent::specialised(step, kernel, width, unroll)
        }
        (Task::Matmul(matmul, _), _) => matmul::generate(step, matmul, variant, limits, FORM),
        (Task::Attention(task), Variant::Attention(tiling)) => attention::generate(step, task, tiling, FORM),
        (Task::Sort(task), Variant::SortTiles) => sort::merge::specialised_tiles(step, task, limits),
        _ => function_in_form(step, variant, limits, FORM),
    }
}

fn general_function<'a>(request: Request<'a, '_>, choice: usize) -> Option<DeviceFunction<'a>> {
    let Request { step, variant, lws, limits } = request;
    match (&*step.task, variant) {
        (Task::Custom(_), _) => None,
        (Task::Fused(kernel), &Variant::Reduce { width, schedule }) => reduce::general(
            step,
            kernel,
            reduce::Order::of(kernel, width, schedule, lws, limits),
            limits,
            choice,
        ),
        (Task::Fused(kernel), Variant::AdjacentRows { .. }) => {
            reduce::general(step, kernel, reduce::Order::OF_ADJACENT_ROWS, limits, choice)
        }
        (Task::Fused(kernel), _) if !kernel.reduces() => {
            elementwise::general(step, kernel, variant, limits, choice)
        }
        (Task::Matmul(matmul, _), _) => matmul::general(step, matmul, variant, limits, choice),
        (Task::Attention(task), Variant::Attention(tiling)) => {
            attention::general(step, task, tiling, limits, choice)
        }
        (Task::Sort(task), Variant::SortTiles) => sort::merge::general_tiles(step, task, limits, choice),
        _ => (choice == 0).then(|| function_in_form(step, variant, limits, Form::General)),
    }
}

/// For the variants that have one general kernel, written as the specialised one is.
fn function_in_form<'a>(
    step: &'a Step,
    variant: &Variant,
    limits: &Limits,
    form: Form,
) -> DeviceFunction<'a> {
    match (&*step.task, variant) {
        (Task::Fused(kernel), &Variant::MatVec(tiling)) => {
            reduce::matvec::generate(step, kernel, tiling, form)
        }
        (Task::Bundle(_) | Task::Sequence(_), _) => bundle::generate(step, limits, form),
        (Task::Scan { op, lines, segment }, _) => scan::generate(step, *op, lines, *segment, limits, form),
        (Task::Sort(task), _) => sort::generate(step, task, variant, limits, form),
        (Task::TopK(top_k), _) => sort::top_k::generate(step, top_k, limits, form),
        (Task::Scatter(scatter), _) => scatter::generate(step, scatter, limits, form),
        (Task::FftPass(pass), _) => fft::generate(step, pass, limits, form),
        (Task::Linalg(task), _) => linalg::generate(step, task, limits, form),
        _ => unreachable!("no kernel is generated for a {} as `{variant}`", step.task.kind()),
    }
}

/// Independent items, in groups of the tuner's choice for a specialised kernel, and else of the usual size.
fn items_geometry(items: usize, limits: &Limits, form: Form) -> Geometry {
    let group_size = usual_group_size(limits);
    match form {
        Form::Specialised => Geometry::Items(items),
        Form::General => Geometry::groups(items.div_ceil(group_size), group_size),
    }
}

fn kernel_name(step: &Step, text: &str) -> String {
    format!("{}_{:016x}", step.task.kind(), xxh3_64(text.as_bytes()))
}

fn buffer_dtype(step: &Step, position: usize) -> DType {
    step.buffers[position].1.dtype
}

/// Those of its fused kernel, its epilogue, or its scores.
fn insts_of(task: &Task) -> &[Inst] {
    match task {
        Task::Attention(attention) => &attention.scores.code.0,
        _ => task.kernel().map_or(&[], |kernel| kernel.insts()),
    }
}

/// Whether it reads a quantised tensor.
fn unpacks(step: &Step) -> bool {
    match &*step.task {
        Task::Bundle(members) | Task::Sequence(members) => members.iter().any(unpacks),
        task => insts_of(task).iter().any(|inst| matches!(inst.opcode, Opcode::Unpack(..))),
    }
}

fn uses_float64(step: &Step) -> bool {
    match &*step.task {
        Task::Bundle(members) | Task::Sequence(members) => members.iter().any(uses_float64),
        Task::Linalg(task) => task.working_type == ComputeType::F64,
        task => {
            insts_of(task).iter().any(|inst| inst.compute_type == ComputeType::F64)
                || step.buffers.iter().any(|(_, spec)| spec.dtype == DType::F64)
        }
    }
}
