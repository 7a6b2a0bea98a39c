//! Chooses how the items of a matrix-vector product share its rows.

use std::fmt;

use super::super::accumulator_bytes;
use super::{element_loads, packed};
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::{Addressing, VECTOR};
use crate::evaluator::opencl::codegen::emit::has_long_routines;
use crate::evaluator::opencl::codegen::{GROUP_SIZE, buffer_dtype, usual_group_size};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, MatVec, Opcode, Step};

/// The items that fold a row's lanes in the first stage.
pub const HEADS: usize = 16;
const MIN_LANES: usize = 32;
/// What an item loads of the matrices if it has rows enough. More would cost groups their room on a compute unit.
const USUAL_MATRIX_BYTES: usize = 64;
/// What an item may hold in all, with room for its work in 128 registers.
const MAX_HELD_BYTES: usize = 352;
/// Of an item, in all its quantised matrices.
const MAX_PACKED_ROWS: usize = 32;
/// The elements that a word of nibbles holds.
pub const WORD_LEN: usize = 8;

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Tiling {
    pub group_size: usize,
    pub lanes: usize,
    /// Of one item.
    pub rows: usize,
    /// The elements in a vector of memory.
    pub width: usize,
    /// If the matrices are quantised, the words of nibbles that a lane takes from a row at a time: 1, 2 or 4.
    pub words: Option<usize>,
}

impl Tiling {
    /// The most lanes that leave fewer than a third idle, with one row each.
    fn new(pieces_in_row: usize, group_size: usize, width: usize, words: Option<usize>) -> Tiling {
        let is_busy = |lanes: &usize| 3 * pieces_in_row > 2 * pieces_in_row.next_multiple_of(*lanes);
        let mut counts = (0..).map(|halvings| group_size >> halvings).take_while(|&lanes| lanes > MIN_LANES);
        Tiling { group_size, lanes: counts.find(is_busy).unwrap_or(MIN_LANES), rows: 1, width, words }
    }

    pub fn group_rows(&self) -> usize {
        self.group_size / self.lanes * self.rows
    }

    pub fn geometry(&self, kernel: &Kernel) -> Geometry {
        Geometry::groups(kernel.rows().div_ceil(self.group_rows()), self.group_size)
    }

    /// Between the partial results of neighbouring rows. The gap puts those in other banks.
    pub fn pitch(&self) -> usize {
        self.lanes + HEADS + 1
    }

    /// For one reduction.
    pub fn partials_bytes(&self, kernel: &Kernel) -> usize {
        self.group_rows() * self.pitch() * accumulator_bytes(kernel)
    }

    /// Whether both give the same bits.
    pub fn adds_like(&self, other: &Tiling) -> bool {
        *self == Tiling { rows: self.rows, ..*other }
    }

    /// With up to this many rows for an item, if `groups` are still left. Half and twice as many follow.
    fn with_rows(self, max_rows: usize, groups: usize, kernel: &Kernel) -> [Tiling; 3] {
        let rows = 1 << max_rows.min(kernel.rows() / (self.group_rows() * groups.max(1))).max(1).ilog2();
        [rows, rows / 2, rows * 2].map(|rows| Tiling { rows, ..self })
    }
}

/// It is a variant's name, which must never change.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tiling { width, lanes, rows, .. } = self;
        match self.words {
            Some(words) => write!(f, "lanes={lanes},rows={rows},words={words}"),
            None => write!(f, "width={width},lanes={lanes},rows={rows}"),
        }
    }
}

/// None if the kernel is of another kind. The first is the likeliest.
pub fn tilings(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Tiling> {
    let unpacks = kernel.insts().iter().any(|inst| matches!(inst.opcode, Opcode::Unpack(..)));
    let Some(parts) = (if unpacks { kernel.matvec_parts() } else { kernel.as_matvec() }) else {
        return Vec::new();
    };
    let products = parts.products(kernel).count();
    let tilings =
        if unpacks { for_packed(kernel, &parts, limits) } else { for_plain(step, kernel, &parts, limits) };
    let fits = |tiling: &Tiling| {
        (1..=tiling.group_size).contains(&tiling.group_rows())
            && products * tiling.partials_bytes(kernel) <= limits.local_mem_size
    };
    tilings.into_iter().filter(fits).collect()
}

fn prologue_passes(kernel: &Kernel, parts: &MatVec) -> usize {
    kernel.passes().iter().filter(|pass| pass.reductions.iter().any(|&reg| parts.is_shared[reg])).count()
}

/// An item holds all that it loads.
fn for_plain(step: &Step, kernel: &Kernel, parts: &MatVec, limits: &Limits) -> Vec<Tiling> {
    let addressing = Addressing::new(step, kernel);
    let width = addressing.best_width();
    let is_aligned = kernel.row_len().is_multiple_of(width) && addressing.is_all_aligned(width);
    if !is_aligned || limits.max_work_group_size < GROUP_SIZE || has_long_routines(kernel) {
        return Vec::new();
    }
    let vectors = kernel.row_len() / width;
    let tiling = Tiling::new(vectors, GROUP_SIZE, width, None);
    let [vector_bytes, row_bytes] = [true, false].map(|shared| -> usize {
        let loads = element_loads(kernel).into_iter().filter(|&reg| parts.is_shared[reg] == shared);
        let buffers = loads.filter_map(|reg| kernel.insts()[reg].buffer());
        buffers
            .map(|buffer| buffer_dtype(step, buffer).width() * width * vectors.div_ceil(tiling.lanes))
            .sum()
    });
    // Each group makes the prologue's passes anew, so with more of those it takes more rows.
    let usual_bytes = USUAL_MATRIX_BYTES * prologue_passes(kernel, parts).max(1);
    let tilings = tiling.with_rows(usual_bytes / row_bytes, limits.compute_units.div_ceil(2), kernel);
    tilings.into_iter().filter(|tiling| vector_bytes + tiling.rows * row_bytes <= MAX_HELD_BYTES).collect()
}

/// An item holds its part of the vectors, and takes many rows in turn.
fn for_packed(kernel: &Kernel, parts: &MatVec, limits: &Limits) -> Vec<Tiling> {
    let group_size = usual_group_size(limits);
    if group_size < MIN_LANES || !packed::multiplies_rows(kernel, parts) {
        return Vec::new();
    }
    let max_rows = MAX_PACKED_ROWS / parts.products(kernel).count();
    let groups_per_unit = if prologue_passes(kernel, parts) > 0 { 1 } else { 2 };
    let with_words = |words: usize| {
        let tiling = Tiling::new(kernel.row_len() / (WORD_LEN * words), group_size, VECTOR, Some(words));
        tiling.with_rows(max_rows, groups_per_unit * limits.compute_units * 9 / 10, kernel)
    };
    // With fewer words, a lane unpacks more scales. With more, its neighbours read the vector too far apart.
    let [usual, more, fewer] = [2, 4, 1].map(with_words);
    usual.into_iter().chain([more[0], fewer[0]]).filter(|tiling| tiling.rows <= max_rows.max(1)).collect()
}
