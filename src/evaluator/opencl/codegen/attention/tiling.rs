//! Chooses the method by which attention multiplies, and its tile, for the shape and the device.
//!
//! Lengths decide only the rows of a tile, which change no sum's order. So a new length needs no new kernel.

use std::fmt;

use super::formula::is_linear;
use super::operands::{Operands, Vectors};
use super::tensor_cores::{self, SharedMemory};
use super::{pass, portable};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::{CoreUse, GROUP_SIZE, Machine, Variant};
use crate::plan::{Attention, AttentionPass, Step};

/// Tensor cores are given vectors in aligned pieces of this many bytes.
const PIECE_BYTES: usize = 16;
/// They give results in blocks of this many elements.
const CORE_DEPTH_STEP: usize = 8;
/// The three terms of deeper float32 vectors have no room in shared memory.
const MAX_SPLIT_DEPTH: usize = 128;

/// NVIDIA's registers: of a compute unit, of one item at most, and of one item under the usual cap.
const UNIT_REGISTERS: usize = 1 << 16;
const MAX_REGISTERS: usize = 255;
const CAPPED_REGISTERS: usize = 128;
/// Other GPUs have as many, but keep too few groups at a time if a kernel takes more than this.
const MAX_REGISTERS_ELSEWHERE: usize = 128;
/// What a formula may need if it is more than a scale.
const FORMULA_REGISTERS: usize = 16;
/// The shared memory that NVIDIA's driver keeps for each group.
const RESERVED_LOCAL_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// Register tiles over local memory.
    Tiles,
    /// Four rows, whose columns are not staged.
    Few,
    Mma,
    Wgmma,
    /// `wgmma` on float32, as three bfloat16 terms.
    Split,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Tiling {
    pub method: Method,
    /// A group's tile of scores.
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// An item's part of it.
    pub(super) item_rows: usize,
    pub(super) item_columns: usize,
    /// The rest follows from the depths and the device. For `mma.sync`, the rows' vectors may stay in registers.
    pub(super) holds_rows: bool,
    /// A tile's last `wgmma` runs on into the next one's turn, which takes a stage and some registers more.
    pub(super) overlaps_tiles: bool,
    pub(super) tiles_ahead: usize,
    pub(super) caps_registers: bool,
}

/// A group's rows and columns, and an item's.
type Shape = [usize; 4];

impl Method {
    pub fn is_on_tensor_cores(self) -> bool {
        !matches!(self, Method::Tiles | Method::Few)
    }

    pub fn uses_wgmma(self) -> bool {
        matches!(self, Method::Wgmma | Method::Split)
    }

    /// The likeliest come first. The last needs the least room.
    fn shapes(self) -> &'static [Shape] {
        match self {
            Method::Tiles => &[
                [64, 64, 4, 8],
                [32, 64, 4, 8],
                [64, 64, 4, 4],
                [32, 64, 4, 4],
                [32, 32, 4, 4],
                [16, 32, 4, 4],
            ],
            Method::Few => &[[4, 256, 4, 1], [4, 128, 4, 1], [4, 64, 4, 1]],
            Method::Mma => {
                &[[128, 64, 4, 16], [64, 64, 2, 16], [128, 32, 2, 8], [64, 32, 2, 8], [64, 16, 2, 4]]
            }
            Method::Wgmma => &[
                [128, 64, 2, 16],
                [128, 32, 2, 8],
                [64, 64, 2, 16],
                [128, 64, 4, 16],
                [128, 128, 2, 32],
                [64, 32, 2, 8],
            ],
            Method::Split => &[[128, 64, 2, 16], [128, 32, 2, 8], [64, 64, 2, 16], [64, 32, 2, 8]],
        }
    }

    /// All passes of one formula get methods that find the same scores.
    fn serves(self, operands: &Operands, limits: &Limits) -> bool {
        let piece_len = PIECE_BYTES / operands.dtype().width();
        let suits_cores = |vectors: &Vectors| {
            vectors.depth.is_multiple_of(CORE_DEPTH_STEP) && vectors.are_aligned(piece_len)
        };
        let is_aligned = || operands.vectors.iter().all(suits_cores);
        let is_narrow = operands.dtype() != DType::F32;
        let has_few_queries = operands.attention.queries <= Attention::MAX_FEW_QUERIES;
        let is_shallow = operands.depths().iter().all(|&depth| depth <= MAX_SPLIT_DEPTH);
        match self {
            Method::Tiles => true,
            Method::Few => has_few_queries && !operands.rows_are_keys,
            Method::Mma => limits.has_mma && is_narrow && is_aligned(),
            Method::Wgmma => limits.is_hopper && is_narrow && is_aligned(),
            Method::Split => limits.is_hopper && !is_narrow && is_shallow && !has_few_queries && is_aligned(),
        }
    }

    /// What an item needs for addresses and for operands on their way.
    fn other_registers(self) -> usize {
        match self {
            Method::Tiles => 72,
            Method::Mma => 48,
            Method::Few | Method::Wgmma | Method::Split => 28,
        }
    }
}

impl Tiling {
    /// It takes what room the device has: first for two groups on a compute unit, which gains most, and then to
    /// wait less.
    fn new(method: Method, shape: Shape, operands: &Operands, limits: &Limits) -> Tiling {
        let [rows, columns, item_rows, item_columns] = shape;
        let mut tiling = Tiling {
            method,
            rows,
            columns,
            item_rows,
            item_columns,
            holds_rows: false,
            overlaps_tiles: false,
            tiles_ahead: 1,
            caps_registers: false,
        };
        if method == Method::Mma {
            let holding = Tiling { holds_rows: true, ..tiling };
            tiling.holds_rows = !holding.spills(operands, limits) || !tiling.fits(operands, limits);
        }
        let max_bytes = tiling.max_local_bytes(limits);
        let room_for_two =
            if method.uses_wgmma() { (max_bytes - RESERVED_LOCAL_BYTES) / 2 } else { max_bytes };
        let fits_twice = |tiling: &Tiling| {
            tiling.group_size() <= GROUP_SIZE
                && tiling.registers(operands) <= CAPPED_REGISTERS
                && tiling.local_bytes(operands) <= room_for_two
        };
        tiling.caps_registers = fits_twice(&tiling);
        let overlapping = Tiling { overlaps_tiles: true, ..tiling };
        if method == Method::Wgmma && fits_twice(&overlapping) == tiling.caps_registers {
            tiling = overlapping;
        }

        let is_alone = !tiling.caps_registers && tiling.group_size() >= GROUP_SIZE;
        let deeper = Tiling { tiles_ahead: 2, ..tiling };
        let has_room = deeper.local_bytes(operands) <= if is_alone { max_bytes } else { room_for_two };
        if has_room && matches!(method, Method::Mma | Method::Wgmma) { deeper } else { tiling }
    }

    pub(super) fn items_across(&self) -> usize {
        self.columns / self.item_columns
    }

    pub(super) fn group_size(&self) -> usize {
        self.rows / self.item_rows * self.items_across()
    }

    pub(super) fn groups(&self, operands: &Operands) -> usize {
        operands.problems() * operands.rows.div_ceil(self.rows)
    }

    /// Whether both give the same bits.
    pub(super) fn adds_like(&self, other: &Tiling) -> bool {
        self.method == other.method
            && self.columns == other.columns
            && self.item_columns == other.item_columns
    }

    /// The local memory of its method, without that of the pass.
    pub(super) fn method_bytes(&self, operands: &Operands) -> usize {
        match self.method {
            Method::Tiles => portable::tiles_bytes(self, operands.depths()),
            Method::Few => portable::few_bytes(self, &operands.depths()),
            _ => SharedMemory::new(self, operands).bytes,
        }
    }

    /// Whether its forward pass waits for the earlier stages of a sequence itself, once it has read its visible ranges.
    pub fn starts_early(&self) -> bool {
        self.method == Method::Few
    }

    pub(super) fn local_bytes(&self, operands: &Operands) -> usize {
        self.method_bytes(operands) + pass::local_bytes(operands, self)
    }

    /// NVIDIA's assembler allows more than the device reports only to Hopper's own kernels.
    fn max_local_bytes(&self, limits: &Limits) -> usize {
        if self.method.uses_wgmma() { limits.max_static_local_size } else { limits.local_mem_size }
    }

    /// About as many as an item needs.
    fn registers(&self, operands: &Operands) -> usize {
        let in_space = |vectors: &Vectors| {
            let sums =
                if self.method == Method::Few { VECTOR } else { portable::tile_sums(self, vectors.depth) };
            vectors.results.map_or(0, |_| sums) + vectors.of_rows.map_or(0, |_| self.item_columns)
        };
        let per_row = if self.method.is_on_tensor_cores() {
            tensor_cores::registers_per_row(self, operands)
        } else {
            operands.vectors.iter().map(in_space).sum()
        };
        let is_simple = is_linear(operands.attention) && operands.attention.scores.gain.is_none();
        self.item_rows * per_row
            + self.method.other_registers()
            + if is_simple { 0 } else { FORMULA_REGISTERS }
    }

    fn spills(&self, operands: &Operands, limits: &Limits) -> bool {
        let available = if self.caps_registers {
            CAPPED_REGISTERS
        } else if limits.is_nvidia || limits.has_mma {
            MAX_REGISTERS.min(UNIT_REGISTERS / self.group_size())
        } else {
            MAX_REGISTERS_ELSEWHERE
        };
        self.registers(operands) > available
    }

    fn fits(&self, operands: &Operands, limits: &Limits) -> bool {
        let spans = |&depth: &usize| portable::sharers(depth) <= self.group_size();
        self.group_size() <= limits.max_work_group_size
            && self.local_bytes(operands) <= self.max_local_bytes(limits)
            && (self.method != Method::Few || operands.depths().iter().all(spans))
    }

    /// Whether it is mostly padding, or leaves compute units idle.
    fn is_too_large(&self, operands: &Operands, limits: &Limits) -> bool {
        2 * operands.rows <= self.rows || self.groups(operands) < limits.compute_units
    }
}

/// A method's tilings that can serve, with the likeliest first.
pub fn tilings(step: &Step, attention: &Attention, method: Method, limits: &Limits) -> Vec<Tiling> {
    let operands = &Operands::new(step, attention);
    if !method.serves(operands, limits) {
        return Vec::new();
    }
    let all = method.shapes().iter().map(|&shape| Tiling::new(method, shape, operands, limits));
    let fitting = all.filter(|tiling| tiling.fits(operands, limits));
    let (spilling, mut tilings): (Vec<_>, Vec<_>) =
        fitting.partition(|tiling| tiling.spills(operands, limits));
    if tilings.is_empty() {
        tilings.extend(spilling.into_iter().min_by_key(|tiling| tiling.registers(operands)));
    }
    let Some(&usual) = tilings.first() else { return tilings };
    tilings.sort_by_key(|tiling| {
        let excess_rows = if tiling.is_too_large(operands, limits) { tiling.rows } else { 0 };
        (!tiling.adds_like(&usual), excess_rows)
    });
    tilings
}

/// The tilings of the best method that has any.
pub fn variants(step: &Step, attention: &Attention, machine: Machine) -> Vec<Variant> {
    let operands = Operands::new(step, attention);
    let dtype = operands.dtype();
    let is_backward = matches!(attention.pass, AttentionPass::Backward { .. });
    let usable = |method: Method| {
        let tilings = tilings(step, attention, method, machine.limits);
        let passes_check = || (machine.has_tensor_cores)(CoreUse::Attention { dtype, method, is_backward });
        (!tilings.is_empty() && (!method.is_on_tensor_cores() || passes_check())).then_some(tilings)
    };
    let methods = [Method::Split, Method::Wgmma, Method::Mma, Method::Few, Method::Tiles];
    // A device that is too small for any is found unfit when it is given the smallest.
    let smallest = || {
        let &shape = Method::Tiles.shapes().last().expect("there are some");
        vec![Tiling::new(Method::Tiles, shape, &operands, machine.limits)]
    };
    methods
        .into_iter()
        .find_map(usable)
        .unwrap_or_else(smallest)
        .into_iter()
        .map(Variant::Attention)
        .collect()
}

/// It is a variant's name, which must never change.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = match self.method {
            Method::Tiles => "tiles",
            Method::Few => "few",
            Method::Mma => "mma",
            Method::Wgmma => "wgmma",
            Method::Split => "split",
        };
        write!(f, "method={method},rows={},columns={},items={}", self.rows, self.columns, self.group_size())
    }
}
