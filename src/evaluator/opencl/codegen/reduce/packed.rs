//! Writes a reduction that multiplies by the rows of quantised matrices, as when a language model makes a token.
//!
//! It is a fused kernel like any other, so what comes before and after the products shares their launch. Each lane
//! unpacks whole words of a block, and takes several rows at once, since the other factor is many times their size.

use std::fmt;

use crate::array::{BlockType, ComputeType};
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::{Addressing, VECTOR, Vectors};
use crate::evaluator::opencl::codegen::emit::Emitter;
use crate::evaluator::opencl::codegen::entry::Signature;
use crate::evaluator::opencl::codegen::extents::{Extent, Form};
use crate::evaluator::opencl::codegen::function::{Blueprint, DeviceFunction};
use crate::evaluator::opencl::codegen::template::{Code, arguments, template};
use crate::evaluator::opencl::codegen::{Variant, usual_group_size};
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::{Binary, Reduction};
use crate::plan::{Inst, Kernel, Level, Opcode, Pass, Reg, Step};

/// The elements that a word of nibbles holds.
const WORD_LEN: usize = 8;
/// The rows of an item, times the kernel's products.
const MAX_ACCUMULATORS: usize = 16;
/// The words that an item has in flight, if the loop is unrolled.
const WORDS_IN_FLIGHT: usize = 16;
const MAX_UNROLL: usize = 4;
const MAX_HEADS: usize = 16;
/// The floats that follow each line of local memory, against bank conflicts.
const LINE_PAD: usize = 8;

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Tiling {
    /// The items that share some rows, and the number of those rows, which is no greater.
    lanes: usize,
    rows: usize,
    /// The words of nibbles that a lane takes from a row at a time: 1, 2 or 4.
    words: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lanes={},rows={},words={}", self.lanes, self.rows, self.words)
    }
}

/// The bytes whose low nibbles are one run of elements. Their high nibbles are the next run.
fn span_of(block_type: BlockType) -> usize {
    match block_type {
        BlockType::Q8_0 | BlockType::Q4_0 | BlockType::Q4_1 | BlockType::Q5_0 | BlockType::Q5_1 => 16,
        BlockType::Q4_K | BlockType::Q5_K => 32,
        BlockType::Q6_K => 64,
    }
}

fn reductions(kernel: &Kernel) -> impl Iterator<Item = Reg> {
    (0..kernel.insts().len()).filter(|&reg| matches!(kernel.insts()[reg].opcode, Opcode::Reduce(_)))
}

/// The registers that some reductions compute for each element.
fn element_work(kernel: &Kernel, levels: &[Level], reductions: &[Reg]) -> Vec<Reg> {
    kernel.element_work(&Pass { reductions: reductions.to_vec(), ..Pass::default() }, levels)
}

fn block_types(kernel: &Kernel, regs: &[Reg]) -> Vec<BlockType> {
    regs.iter().filter_map(|&reg| Some(kernel.code.packed_view(reg)?.1)).collect()
}

/// For each register, whether it is known to be the same in every row, as a norm of the vector is.
fn shared_registers(kernel: &Kernel) -> Vec<bool> {
    kernel.as_matvec().map_or_else(|| vec![false; kernel.insts().len()], |matvec| matvec.is_shared)
}

/// Whether the kernel has quantised matrices, and only sums products with their rows.
fn multiplies_packed_rows(kernel: &Kernel) -> bool {
    let insts = kernel.insts();
    let is_unpack = |inst: &Inst| matches!(inst.opcode, Opcode::Unpack(..));
    if !insts.iter().any(is_unpack) || kernel.segment.is_some() {
        return false;
    }
    let [axis] = Vec::from_iter(kernel.axes(true))[..] else { return false };
    let levels = kernel.levels();
    let readers = |reg: Reg| (reg..insts.len()).filter(move |&reader| insts[reader].args.contains(&reg));
    let is_summed_product = |reg: Reg| {
        insts[reg].opcode == Opcode::Binary(Binary::Mul)
            && readers(reg).all(|reader| insts[reader].opcode == Opcode::Reduce(Reduction::Sum))
    };
    let is_multiplied_by_rows = |&reg: &Reg| {
        kernel.code.packed_view(reg).is_some_and(|(_, block_type, layout)| {
            layout.has_blocks_along(axis, block_type.len())
                && kernel.row_len().is_multiple_of(block_type.len())
        }) && readers(reg).all(is_summed_product)
    };
    let fits_one_loop = |reduction: Reg| {
        let types = block_types(kernel, &element_work(kernel, &levels, &[reduction]));
        insts[reduction].compute_type == ComputeType::F32 && types.iter().all(|&own| own == types[0])
    };
    let matrices: Vec<Reg> =
        (0..insts.len()).filter(|&reg| is_unpack(&insts[reg]) && levels[reg] == Level::Element).collect();
    !matrices.is_empty()
        && matrices.iter().all(is_multiplied_by_rows)
        && reductions(kernel).all(fits_one_loop)
        && kernel.row_stores().count() == kernel.stores.len()
}

/// None if the kernel is of another kind. The first is a guess, and each other one differs from it in a few choices.
pub fn variants(kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    if !multiplies_packed_rows(kernel) {
        return Vec::new();
    }
    let group_size = usual_group_size(limits);
    let is_shared = shared_registers(kernel);
    let products = reductions(kernel).filter(|&reg| !is_shared[reg]).count();
    let is_valid = |tiling: &Tiling| {
        (1..=tiling.lanes).contains(&tiling.rows)
            && tiling.lanes <= group_size
            && tiling.rows * products <= MAX_ACCUMULATORS
            && local_bytes(tiling.rows * reductions(kernel).count(), group_size) <= limits.local_mem_size
    };
    // A lane takes a row's words at once, and has as many rows as still give each compute unit a group.
    let guess = |words: usize| {
        let lanes = (1 << (kernel.row_len() / (WORD_LEN * words)).max(1).ilog2()).min(group_size);
        let fills_device = |tiling: &Tiling| {
            10 * kernel.rows() * lanes >= 9 * tiling.rows * limits.compute_units * group_size
                || tiling.rows == 1
        };
        [8, 4, 2, 1].map(|rows| Tiling { lanes, rows, words }).into_iter().filter(is_valid).find(fills_device)
    };
    // With fewer words, a lane unpacks more scales. With more, its neighbours read the vector too far apart.
    let mut guesses = [2, 4, 1].into_iter().filter_map(guess);
    let Some(first) = guesses.next() else { return Vec::new() };
    let Tiling { lanes, rows, words } = first;
    let nearby =
        [(lanes, 2 * rows), (lanes, rows / 2), (2 * lanes, rows), (lanes / 2, rows), (2 * lanes, 2 * rows)];
    let nearby = nearby.into_iter().map(|(lanes, rows)| Tiling { lanes, rows, words }).filter(is_valid);
    [first].into_iter().chain(nearby).chain(guesses).map(Variant::PackedRows).collect()
}

fn local_bytes(lines: usize, group_size: usize) -> usize {
    lines * (group_size + LINE_PAD) * size_of::<f32>()
}

arguments! {
    struct Shared {
        Index: &'static str,
        GROUP_SIZE: usize,
        LANES: usize,
        ROWS: usize,
        WORDS: usize,
        HEADS: usize,
    }
}

template! {
    struct Function in "reduce_packed.cl" with Shared {
        parameters: Signature,
        rows: Extent,
        row_len: Extent,
        has_even_parts: bool,
        uniforms: String,
        prefetches: String,
        passes: Code,
        finish: String,
    }
}

template! {
    struct Loop in "reduce_packed_loop.cl" with Shared {
        SPAN: usize,
        UNROLL: usize,
        accumulators: String,
        row_body: String,
        quad_body: String,
        results: String,
    }
}

template! {
    struct Fold in "reduce_packed_fold.cl" with Shared {
        folds: String,
    }
}

struct PackedReduce<'a> {
    /// It is not hashed, since the emitter's hash covers all that is used of it.
    kernel: &'a Kernel,
    emitter: Emitter<'a>,
    shared: Shared,
    /// A reduction that is the same in every row has one line of local memory. The compiler then sees that what follows
    /// from it is the same too.
    is_same_in_all_rows: Vec<bool>,
    rows: Extent,
    row_len: Extent,
    has_even_parts: bool,
}

impl std::hash::Hash for PackedReduce<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (
            &self.emitter,
            &self.shared,
            &self.is_same_in_all_rows,
            self.rows,
            self.row_len,
            self.has_even_parts,
        )
            .hash(state);
    }
}

pub fn generate<'a>(step: &'a Step, tiling: Tiling, limits: &Limits, form: Form) -> DeviceFunction<'a> {
    let Tiling { lanes, rows, words } = tiling;
    let kernel = step.task.kernel().expect("it is a reduction");
    let addressing = Addressing::new(step, kernel);
    let mut extents = addressing.new_extents(form);
    let vectors = Vectors { have_fixed_alignment: true, ..Vectors::packed(VECTOR, true) };
    let emitter = Emitter::new(step, addressing, vectors, &mut extents);
    let group_size = usual_group_size(limits);
    let reduce = PackedReduce {
        kernel,
        shared: Shared {
            Index: emitter.index_type(),
            GROUP_SIZE: group_size,
            LANES: lanes,
            ROWS: rows,
            WORDS: words,
            HEADS: (lanes / rows).min(MAX_HEADS),
        },
        emitter,
        is_same_in_all_rows: shared_registers(kernel),
        rows: extents.count("rows", kernel.rows()),
        row_len: extents.count("row_len", kernel.row_len()),
        has_even_parts: extents.knows(kernel.row_len().is_multiple_of(WORD_LEN * words * lanes)),
    };
    let geometry = Geometry::groups(kernel.rows().div_ceil(group_size / lanes * rows), group_size);
    DeviceFunction::new(reduce, extents, geometry, local_bytes(rows * reductions(kernel).count(), group_size))
}

impl Blueprint for PackedReduce<'_> {
    fn code(&self) -> Code {
        let PackedReduce { kernel, emitter, shared, .. } = self;
        let levels = kernel.levels();
        let span_in = |regs: &[Reg]| block_types(kernel, regs).first().copied().map(span_of);
        let usual_span = span_in(&Vec::from_iter(0..levels.len())).expect("it has a matrix");
        let span =
            |reduction: &Reg| span_in(&element_work(kernel, &levels, &[*reduction])).unwrap_or(usual_span);

        let mut passes = Code::default();
        for mut pass in kernel.passes().into_iter().filter(Pass::sweeps) {
            // The order of a row's elements follows from the span, so each has a loop of its own.
            pass.reductions.sort_by_key(span);
            for reductions in pass.reductions.chunk_by(|first, second| span(first) == span(second)) {
                passes.push_code(&self.row_loop(reductions, span(&reductions[0]), &levels));
            }
            let fold = |&reg: &Reg| {
                let head = format!("{} + head", self.line(reg));
                let fold =
                    self.fold(reg, &format!("*({head})"), &head, shared.LANES / shared.HEADS, shared.HEADS);
                if self.is_same_in_all_rows[reg] { format!("if (r == 0) {fold}") } else { fold }
            };
            passes.push_code(&Fold { folds: pass.reductions.iter().map(fold).collect() }.fill(shared));
        }
        let elements = (0..levels.len()).filter(|&reg| levels[reg] == Level::Element);
        let function = Function {
            parameters: emitter.signature.clone(),
            rows: self.rows,
            row_len: self.row_len,
            has_even_parts: self.has_even_parts,
            uniforms: emitter.uniforms(),
            prefetches: elements.filter_map(|reg| self.prefetch(reg)).collect(),
            passes,
            finish: self.row_statements(kernel.stored_values(), &levels) + emitter.stores(1).as_str(),
        };
        function.fill(shared)
    }
}

impl PackedReduce<'_> {
    fn row_loop(&self, reductions: &[Reg], span: usize, levels: &[Level]) -> Code {
        let Shared { ROWS: rows, WORDS: words, .. } = self.shared;
        let work = element_work(self.kernel, levels, reductions);
        let matrices = block_types(self.kernel, &work).len().max(1);
        let declare = |&reg: &Reg| {
            let identities = vec![self.emitter.reduction(reg).2; rows];
            format!("float acc{reg}[] = {{{}}};\n", identities.join(", "))
        };
        let statements = work.iter().map(|&reg| self.quad_statements(reg));
        let result = |&reg: &Reg| format!("({})[lane] = acc{reg}[r];\n", self.line(reg));
        let template = Loop {
            SPAN: span,
            UNROLL: (WORDS_IN_FLIGHT / (rows * words * matrices)).clamp(1, MAX_UNROLL),
            accumulators: reductions.iter().map(declare).collect(),
            row_body: self
                .row_statements(reductions.iter().map(|&reg| self.emitter.reduction(reg).0), levels),
            quad_body: statements.chain(reductions.iter().map(|&reg| self.accumulation(reg))).collect(),
            results: reductions.iter().map(result).collect(),
        };
        template.fill(&self.shared)
    }

    /// The values of a whole row that `roots` need. The reductions among them have ended.
    fn row_statements(&self, roots: impl IntoIterator<Item = Reg>, levels: &[Level]) -> String {
        let needed = self.kernel.code.needed_by(roots);
        let statements = |reg: Reg| match self.kernel.insts()[reg].opcode {
            Opcode::Reduce(_) => {
                let total = self.emitter.variable(reg, 0);
                format!("float {total};\n{}", self.fold(reg, &total, &self.line(reg), self.shared.HEADS, 1))
            }
            _ => self.emitter.inst(reg, 1),
        };
        (0..levels.len()).filter(|&reg| needed[reg] && levels[reg] == Level::Row).map(statements).collect()
    }

    /// For a view of a quantised matrix, the address of the blocks of `row`, and their type.
    fn packed_row(&self, reg: Reg) -> Option<(String, BlockType)> {
        let (buffer, block_type, _) = self.kernel.code.packed_view(reg)?;
        let start = self.emitter.start_of_row(self.kernel.insts()[reg].args[0]);
        Some((
            format!("b{buffer} + (ulong)({start}) / {} * {}", block_type.len(), block_type.bytes()),
            block_type,
        ))
    }

    fn prefetch(&self, reg: Reg) -> Option<String> {
        let (row, block_type) = self.packed_row(reg)?;
        let bytes = format!("{} / {} * {}", self.row_len, block_type.len(), block_type.bytes());
        let sharers = self.shared.LANES / self.shared.ROWS;
        Some(format!("prefetch_to_l2({row}, {bytes}, lane / {}, {sharers});\n", self.shared.ROWS))
    }

    fn quad_statements(&self, reg: Reg) -> String {
        let Some((row, block_type)) = self.packed_row(reg) else { return self.emitter.inst(reg, VECTOR) };
        let bytes = block_type.bytes();
        let nibble_bytes = block_type.len() / 2;
        let block = format!("{row} + (size_t)(nibble_byte / {nibble_bytes}) * {bytes}");
        let arguments = format!("{block}, nibble_byte % {nibble_bytes}, {}, word, high", self.shared.WORDS);
        format!("const float4 w{reg} = quad_{}({arguments});\n", block_type.name())
            + self.emitter.define(reg, VECTOR, |element| format!("w{reg}.s{element}")).as_str()
    }

    /// Adds four elements to a reduction. A sum of products takes multiply-adds, as in a matmul.
    fn accumulation(&self, reduction: Reg) -> String {
        let insts = self.kernel.insts();
        let (operand, combine, _) = self.emitter.reduction(reduction);
        let is_dot = insts[reduction].opcode == Opcode::Reduce(Reduction::Sum)
            && insts[operand].opcode == Opcode::Binary(Binary::Mul);
        let acc = format!("acc{reduction}[r]");
        let statement = |element| {
            let value = |reg| self.emitter.variable(reg, element);
            match insts[operand].args[..] {
                [left, right] if is_dot => {
                    format!("{acc} = fma({}, {}, {acc});\n", value(left), value(right))
                }
                _ => format!("{acc} = {combine}({acc}, {});\n", value(operand)),
            }
        };
        (0..VECTOR).map(statement).collect()
    }

    /// Where the lanes' results for a reduction of the row `r` start.
    fn line(&self, reduction: Reg) -> String {
        let first_line =
            reductions(self.kernel).take_while(|&reg| reg < reduction).count() * self.shared.ROWS;
        let own = if self.is_same_in_all_rows[reduction] { "" } else { " + r" };
        format!("partials + ({first_line}{own}) * {}", self.shared.GROUP_SIZE + LINE_PAD)
    }

    fn fold(&self, reduction: Reg, total: &str, start: &str, count: usize, stride: usize) -> String {
        format!("FOLD_LOCAL({total}, {}, {start}, {count}, {stride})\n", self.emitter.reduction(reduction).1)
    }
}
