//! Writes fused attention and its gradients.
//!
//! A group has some *rows* of the scores, and walks over their *columns*. `kernels/attention.cl` tells how a kernel
//! is put together from a pass, which is the same on every device, and a method of multiplying. `tiling` chooses
//! the method and the tile, `portable` and `tensor_cores` write the methods, and `formula` the scores.

mod formula;
mod operands;
mod pass;
mod portable;
mod tensor_cores;
mod tiling;

use formula::Formula;
use operands::{Operands, Space};
use pass::Pass;
use tensor_cores::SharedMemory;
pub use tiling::{Method, Tiling, tilings, variants};

use super::addressing::MIN_LEN_FOR_64_BITS;
use super::c;
use super::entry::Signature;
use super::extents::{Extent, Extents, Form};
use super::function::{Blueprint, DeviceFunction};
use super::template::{Code, arguments, template};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Attention, Step};

/// About this many groups run side by side on problems that they share. That is a few waves of a large GPU.
const GROUPS_PER_SECTION: usize = 512;

arguments! {
    /// What every template of attention may use.
    struct Shared {
        parameters: Signature,
        arguments: String,
        S: &'static str,
        widen: &'static str,
        TYPE: &'static str,
        ROWS_ARE_KEYS: bool,
        ON_TENSOR_CORES: bool,
        USES_WGMMA: bool,
        OVERLAPS_TILES: bool,
        GROUP_SIZE: usize,
        ROWS: usize,
        COLUMNS: usize,
        ITEM_ROWS: usize,
        ITEM_COLUMNS: usize,
        rows: Extent,
    }
}

template! {
    struct Whole in "attention.cl" with Shared {
        parts: Code,
    }
}

template! {
    struct Group in "attention_group.cl" with Shared {
        DIV: &'static str,
        MOD: &'static str,
        HAS_MASK: bool,
        HAS_RANGES: bool,
        columns: Extent,
        has_whole_rows: bool,
        has_whole_columns: bool,
        blocks: Extent,
        batch: Extent,
        problems: Extent,
        slice_len: Extent,
        section_len: Extent,
        groups_per_section: Extent,
        starts: String,
        ends: String,
        counts: String,
    }
}

#[derive(Hash)]
struct Parts {
    shared: Shared,
    group: Group,
    formulas: [Formula; 4],
    spaces: [Space; 2],
    tiling: Tiling,
    /// `None` off the tensor cores.
    shared_memory: Option<SharedMemory>,
    pass: Pass,
}

impl Blueprint for Parts {
    fn code(&self) -> Code {
        let Parts { shared, group, formulas, spaces, tiling, shared_memory, pass } = self;
        let mut parts = vec![group.fill(shared)];
        parts.extend(formulas.iter().map(|formula| formula.code(shared)));
        parts.extend(spaces.iter().map(|space| space.code(shared)));
        parts.push(match shared_memory {
            Some(shared_memory) => tensor_cores::code(shared, tiling, spaces, shared_memory),
            None if tiling.method == Method::Few => portable::few(shared, tiling, spaces),
            None => portable::tiles(shared, tiling, spaces),
        });
        parts.push(pass.code(shared));
        Whole { parts: joined(parts) }.fill(shared)
    }
}

/// With an empty line between each two.
fn joined(parts: impl IntoIterator<Item = Code>) -> Code {
    let mut code = Code::default();
    for (number, part) in parts.into_iter().enumerate() {
        code.push_str(if number > 0 { "\n" } else { "" });
        code.push_code(&part);
    }
    code
}

pub fn generate(step: &Step, attention: &Attention, tiling: &Tiling, form: Form) -> DeviceFunction<'static> {
    let is_wide = step.buffers.iter().any(|(_, spec)| spec.len >= MIN_LEN_FOR_64_BITS);
    let mut extents = Extents::new(form, is_wide);
    let operands = Operands::new(step, attention);
    let dtype = operands.dtype();
    let signature = Signature::of(step, form);
    let shared = Shared {
        arguments: signature.argument_list(),
        parameters: signature,
        S: c::storage_type(dtype),
        widen: c::widen_vector(dtype),
        TYPE: c::ptx_type(dtype),
        ROWS_ARE_KEYS: operands.rows_are_keys,
        ON_TENSOR_CORES: tiling.method.is_on_tensor_cores(),
        USES_WGMMA: tiling.method.uses_wgmma(),
        OVERLAPS_TILES: tiling.overlaps_tiles,
        GROUP_SIZE: tiling.group_size(),
        ROWS: tiling.rows,
        COLUMNS: tiling.columns,
        ITEM_ROWS: tiling.item_rows,
        ITEM_COLUMNS: tiling.item_columns,
        rows: extents.integer("rows", operands.rows as isize, false),
    };
    let parts = Parts {
        shared,
        group: Group::new(&operands, tiling, &mut extents),
        formulas: formula::formulas(step, attention, &mut extents),
        spaces: operands.spaces(&mut extents),
        tiling: *tiling,
        shared_memory: tiling.method.is_on_tensor_cores().then(|| SharedMemory::new(tiling, &operands)),
        pass: Pass::new(&operands, tiling, &mut extents),
    };
    DeviceFunction::new(parts, extents, geometry(step, attention, tiling), tiling.local_bytes(&operands))
        .with_register_cap(tiling.caps_registers)
}

pub fn geometry(step: &Step, attention: &Attention, tiling: &Tiling) -> Geometry {
    Geometry::groups(tiling.groups(&Operands::new(step, attention)), tiling.group_size())
}

/// Tilings that differ only in their rows add in one order, so they can stand in for the step's own. That comes
/// last again, as the one to build if none is at hand.
pub fn general(
    step: &Step,
    attention: &Attention,
    tiling: &Tiling,
    limits: &Limits,
    choice: usize,
) -> Option<DeviceFunction<'static>> {
    let stand_ins = std::iter::once_with(|| tilings(step, attention, tiling.method, limits))
        .flatten()
        .filter(|other| other != tiling && other.adds_like(tiling));
    let chosen = [*tiling].into_iter().chain(stand_ins).chain([*tiling]).nth(choice)?;
    Some(generate(step, attention, &chosen, Form::General))
}

impl Group {
    fn new(operands: &Operands, tiling: &Tiling, extents: &mut Extents) -> Group {
        let attention = operands.attention;
        let blocks = operands.rows.div_ceil(tiling.rows);
        let problems = operands.problems();
        // Sections are as even as can be, since a short one at the end would leave its long groups alone.
        let section_len = problems.div_ceil((problems * blocks / GROUPS_PER_SECTION).max(1));
        let [starts, ends, counts] = match &attention.visible_ranges {
            Some(ranges) => {
                [&ranges.starts, &ranges.ends, &ranges.counts].map(|rows| operands.address(rows, extents))
            }
            None => Default::default(),
        };
        let [divide, remainder] = extents.division();
        Group {
            DIV: divide,
            MOD: remainder,
            HAS_MASK: attention.scores.visible.is_some(),
            HAS_RANGES: attention.visible_ranges.is_some(),
            columns: extents.integer("columns", operands.columns as isize, false),
            has_whole_rows: extents.knows(operands.rows.is_multiple_of(tiling.rows)),
            has_whole_columns: extents.knows(
                [operands.columns, attention.slice_len].iter().all(|len| len.is_multiple_of(tiling.columns)),
            ),
            blocks: extents.count("blocks", blocks),
            batch: extents.divisor("batch", attention.batch_size()),
            problems: extents.count("problems", problems),
            slice_len: extents.count("slice_len", attention.slice_len),
            section_len: extents.count("section_len", section_len),
            groups_per_section: extents.divisor("groups_per_section", section_len * blocks),
            starts,
            ends,
            counts,
        }
    }
}
