//! Writes a matrix-vector product, with its prologue and epilogue, for the least time from launch to end.
//!
//! The order of its sums follows from the width and the lanes alone, and both forms have those as constants.

use super::accumulator_bytes;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::{Addressing, Vectors};
use crate::evaluator::opencl::codegen::emit::{Emitter, has_long_routines};
use crate::evaluator::opencl::codegen::entry::Signature;
use crate::evaluator::opencl::codegen::extents::{Extent, Form};
use crate::evaluator::opencl::codegen::function::{Blueprint, DeviceFunction};
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::{GROUP_SIZE, Variant, buffer_dtype, c};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Level, MatVec, Opcode, Pass, Reg, Step};

/// The items that fold a row's lanes in the first stage.
const HEADS: usize = 16;
const MAX_GROUP_ROWS: usize = GROUP_SIZE / HEADS;
const MIN_LANES: usize = 32;
/// What an item loads of the matrices if it has rows enough. More would cost groups their room on a compute unit.
const USUAL_MATRIX_BYTES: usize = 64;
/// What it may hold in all, with room for its work in 128 registers.
const MAX_HELD_BYTES: usize = 352;

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Tiling {
    pub width: usize,
    pub lanes: usize,
    /// Of one item.
    pub rows: usize,
}

impl Tiling {
    fn group_rows(&self) -> usize {
        GROUP_SIZE / self.lanes * self.rows
    }

    pub fn geometry(&self, kernel: &Kernel) -> Geometry {
        Geometry::groups(kernel.rows().div_ceil(self.group_rows()), GROUP_SIZE)
    }
}

fn element_loads(kernel: &Kernel) -> Vec<Reg> {
    let is_element_load = |&reg: &Reg| match &kernel.insts()[reg].opcode {
        Opcode::Load(_, layout) => kernel.level_of(layout) == Level::Element,
        _ => false,
    };
    (0..kernel.insts().len()).filter(is_element_load).collect()
}

pub fn variants(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    let Some(MatVec { is_shared, .. }) = kernel.as_matvec() else { return Vec::new() };
    let addressing = Addressing::new(step, kernel);
    let width = addressing.best_width();
    let is_aligned = kernel.row_len().is_multiple_of(width) && addressing.is_all_aligned(width);
    let unpacks = kernel.insts().iter().any(|inst| matches!(inst.opcode, Opcode::Unpack(..)));
    if !is_aligned || unpacks || limits.max_work_group_size < GROUP_SIZE || has_long_routines(kernel) {
        return Vec::new();
    }

    // The most lanes that leave fewer than a third idle.
    let vectors = kernel.row_len() / width;
    let is_busy = |lanes: &usize| 3 * vectors > 2 * vectors.next_multiple_of(*lanes);
    let lanes = (0..4).map(|halvings| GROUP_SIZE >> halvings).find(is_busy).unwrap_or(MIN_LANES);
    let held_bytes = |shared: bool| -> usize {
        let loads = element_loads(kernel).into_iter().filter(|&reg| is_shared[reg] == shared);
        let buffers = loads.filter_map(|reg| kernel.insts()[reg].buffer());
        buffers.map(|buffer| buffer_dtype(step, buffer).width() * width * vectors.div_ceil(lanes)).sum()
    };
    let sets = GROUP_SIZE / lanes;
    let rows_to_fill_device = kernel.rows() / (sets * limits.compute_units.div_ceil(2).max(1));
    let usual_rows =
        (USUAL_MATRIX_BYTES / held_bytes(false)).min(rows_to_fill_device).min(MAX_GROUP_ROWS / sets);
    let usual_rows = 1 << usual_rows.max(1).ilog2();

    let is_product = |reg: &Reg| !is_shared[*reg] && matches!(kernel.insts()[*reg].opcode, Opcode::Reduce(_));
    let products = (0..is_shared.len()).filter(is_product).count();
    let fits = |tiling: &Tiling| {
        (1..=MAX_GROUP_ROWS).contains(&tiling.group_rows())
            && held_bytes(true) + tiling.rows * held_bytes(false) <= MAX_HELD_BYTES
            && products * partials_bytes(kernel, *tiling) <= limits.local_mem_size
    };
    let tilings = [usual_rows, usual_rows / 2, usual_rows * 2].map(|rows| Tiling { width, lanes, rows });
    tilings.into_iter().filter(fits).map(Variant::MatVec).collect()
}

template! {
    struct Function in "matvec.cl" {
        parameters: Signature,
        Index: &'static str,
        rows: Extent,
        row_len: Extent,
        WIDTH: usize,
        LANES: usize,
        ITERS: usize,
        ROWS: usize,
        GROUP_ROWS: usize,
        uniforms: String,
        held: String,
        shared_loads: String,
        loads: String,
        row_values: String,
        prologue: String,
        shared_elements: String,
        products: String,
        to_partials: String,
        to_heads: String,
        to_totals: String,
        epilogue: String,
    }
}

/// The registers of each part of the kernel, in order.
#[derive(Hash)]
struct Writer<'a> {
    emitter: Emitter<'a>,
    tiling: Tiling,
    iters: usize,
    partials_bytes: usize,
    rows: Extent,
    row_len: Extent,
    is_shared: Vec<bool>,
    loads: Vec<Reg>,
    prologue: Vec<Sweep>,
    row_values: Vec<Reg>,
    products: Sweep,
    epilogue: Vec<Reg>,
    stores: usize,
}

/// One loop along a row.
#[derive(Hash)]
struct Sweep {
    before: Vec<Reg>,
    elements: Vec<Reg>,
    reductions: Vec<Reg>,
}

impl Writer<'_> {
    /// The array element that holds a load's vector at `col`.
    fn held(&self, reg: Reg) -> String {
        format!("held{reg}[iter][{}]", if self.is_shared[reg] { "0" } else { "own" })
    }

    fn declarations(&self) -> String {
        let Tiling { width, rows, .. } = self.tiling;
        let mut text = String::new();
        for &reg in &self.loads {
            let rows = if self.is_shared[reg] { 1 } else { rows };
            text += &format!("{} held{reg}[{}][{rows}];\n", self.emitter.loaded_type(reg, width), self.iters);
        }
        for &reg in &self.products.reductions {
            let identities = vec![self.emitter.reduction(reg).2; rows].join(", ");
            text += &format!("{} acc{reg}[{rows}] = {{{identities}}};\n", self.emitter.type_of(reg));
        }
        text
    }

    fn loads(&self, shared: bool) -> String {
        let load = |&reg: &Reg| {
            format!("{} = {};\n", self.held(reg), self.emitter.loaded_vector(reg, self.tiling.width))
        };
        self.loads.iter().filter(|&&reg| self.is_shared[reg] == shared).map(load).collect()
    }

    /// A sweep's statements for the elements that are shared, or for the others.
    fn elements(&self, sweep: &Sweep, shared: bool) -> String {
        let width = self.tiling.width;
        let statements = |&reg: &Reg| match self.loads.contains(&reg) {
            true => self.emitter.elements_of(reg, width, &self.held(reg)),
            false => self.emitter.inst(reg, width),
        };
        sweep.elements.iter().filter(|&&reg| self.is_shared[reg] == shared).map(statements).collect()
    }

    fn accumulate(&self, reg: Reg, total: &str) -> String {
        let (_, combine, identity) = self.emitter.reduction(reg);
        let folded = self.emitter.folded_operand(reg, self.tiling.width);
        format!("{total} = {combine}({total}, is_inside ? {folded} : {identity});\n")
    }

    fn prologue(&self) -> String {
        let mut text = String::new();
        for sweep in &self.prologue {
            text += &self.emitter.insts(sweep.before.iter().copied(), 1);
            let mut body = self.elements(sweep, true);
            let mut across_lanes = String::new();
            for &reg in &sweep.reductions {
                let (_, combine, identity) = self.emitter.reduction(reg);
                let c_type = self.emitter.type_of(reg);
                text += &format!("{c_type} v{reg} = {identity};\n");
                body += &self.accumulate(reg, &format!("v{reg}"));
                across_lanes += &format!("ALL_REDUCE_LANES({c_type}, v{reg}, {combine})\n");
            }
            if !sweep.reductions.is_empty() {
                text += &format!("FOR_EACH_COL\n{}END\n{across_lanes}", c::indented(&body));
            }
        }
        text
    }

    /// Each reduction has its own part of local memory, in which a row's partial results lie together.
    fn across_lanes(&self) -> [String; 3] {
        let lanes = self.tiling.lanes;
        let [mut to_partials, mut to_heads, mut to_totals] = [const { String::new() }; 3];
        for (number, &reg) in self.products.reductions.iter().enumerate() {
            let (_, combine, _) = self.emitter.reduction(reg);
            let c_type = self.emitter.type_of(reg);
            let start = number * self.partials_bytes;
            let row = |row: &str| {
                format!(
                    "((__local {c_type} *)((__local uchar *)smem + {start}) + ({row}) * {})",
                    pitch(lanes)
                )
            };
            to_partials += &format!("{}[lane] = acc{reg}[own];\n", row("first_own_row + own"));
            to_heads += &format!(
                "FOLD_INTO_FIRST({} + tid % {HEADS}, {}, {HEADS}, {c_type}, {combine})\n",
                row(&format!("tid / {HEADS}")),
                lanes / HEADS
            );
            to_totals += &format!(
                "FOLD_INTO_FIRST({0}, {HEADS}, 1, {c_type}, {combine})\nconst {c_type} v{reg} = {0}[0];\n",
                row("tid")
            );
        }
        [to_partials, to_heads, to_totals]
    }
}

/// Between the partial results of neighbouring rows. The gap puts those in other banks.
fn pitch(lanes: usize) -> usize {
    lanes + HEADS + 1
}

/// For one reduction.
fn partials_bytes(kernel: &Kernel, tiling: Tiling) -> usize {
    tiling.group_rows() * pitch(tiling.lanes) * accumulator_bytes(kernel)
}

impl Blueprint for Writer<'_> {
    fn code(&self) -> Code {
        let emitter = &self.emitter;
        let accumulate = |&reg: &Reg| self.accumulate(reg, &format!("acc{reg}[own]"));
        let stores =
            (0..self.stores).map(|store| emitter.store_at(store, 0, &emitter.store_offset(store, 0)));
        let [to_partials, to_heads, to_totals] = self.across_lanes();
        let template = Function {
            parameters: emitter.signature.clone(),
            Index: emitter.index_type(),
            rows: self.rows,
            row_len: self.row_len,
            WIDTH: self.tiling.width,
            LANES: self.tiling.lanes,
            ITERS: self.iters,
            ROWS: self.tiling.rows,
            GROUP_ROWS: self.tiling.group_rows(),
            uniforms: emitter.uniforms(),
            held: self.declarations(),
            shared_loads: self.loads(true),
            loads: self.loads(false),
            row_values: emitter.insts(self.row_values.iter().copied(), 1),
            prologue: self.prologue(),
            shared_elements: self.elements(&self.products, true),
            products: self.elements(&self.products, false)
                + String::from_iter(self.products.reductions.iter().map(accumulate)).as_str(),
            to_partials,
            to_heads,
            to_totals,
            epilogue: emitter.insts(self.epilogue.iter().copied(), 1)
                + emitter.unless_failed(stores.collect()).as_str(),
        };
        template.fill()
    }
}

pub fn generate<'a>(step: &'a Step, kernel: &Kernel, tiling: Tiling, form: Form) -> DeviceFunction<'a> {
    let MatVec { is_shared, is_in_epilogue } =
        kernel.as_matvec().expect("only such a kernel has this variant");
    let addressing = Addressing::new(step, kernel);
    let mut extents = addressing.new_extents(form);
    let vectors = Vectors { have_fixed_alignment: true, ..Vectors::packed(tiling.width, true) };
    let emitter = Emitter::new(step, addressing, vectors, &mut extents);

    let levels = kernel.levels();
    let sweep = |before: Vec<Reg>, reductions: Vec<Reg>| {
        let pass = Pass { reductions, ..Pass::default() };
        Sweep { before, elements: kernel.element_work(&pass, &levels), reductions: pass.reductions }
    };
    let shared = |regs: Vec<Reg>| regs.into_iter().filter(|&reg| is_shared[reg]).collect();
    let own = (0..levels.len()).filter(|&reg| levels[reg] == Level::Row && !is_shared[reg]);
    let (late, row_values): (Vec<Reg>, Vec<Reg>) = own.partition(|&reg| is_in_epilogue[reg]);
    let (reductions, epilogue) =
        late.into_iter().partition(|&reg| matches!(kernel.insts()[reg].opcode, Opcode::Reduce(_)));
    let writer = Writer {
        emitter,
        tiling,
        iters: (kernel.row_len() / tiling.width).div_ceil(tiling.lanes),
        partials_bytes: partials_bytes(kernel, tiling),
        rows: extents.count("rows", kernel.rows()),
        row_len: extents.count("row_len", kernel.row_len()),
        loads: element_loads(kernel),
        prologue: kernel
            .passes()
            .into_iter()
            .map(|pass| sweep(shared(pass.before), shared(pass.reductions)))
            .collect(),
        row_values,
        products: sweep(Vec::new(), reductions),
        epilogue,
        stores: kernel.stores.len(),
        is_shared,
    };
    let local_bytes = writer.products.reductions.len() * writer.partials_bytes;
    DeviceFunction::new(writer, extents, tiling.geometry(kernel), local_bytes)
}
