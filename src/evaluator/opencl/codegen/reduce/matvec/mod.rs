//! Writes a matrix-vector product, with its prologue and epilogue, for the least time from launch to end.
//!
//! The order of its sums follows from the lanes and what each takes at a time, and both forms have those as constants.

mod packed;
mod tiling;

use tiling::HEADS;
pub use tiling::{Tiling, tilings};

use crate::evaluator::opencl::codegen::addressing::{Addressing, Vectors};
use crate::evaluator::opencl::codegen::c;
use crate::evaluator::opencl::codegen::emit::Emitter;
use crate::evaluator::opencl::codegen::entry::Signature;
use crate::evaluator::opencl::codegen::extents::{Extent, Form};
use crate::evaluator::opencl::codegen::function::{Blueprint, DeviceFunction};
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::plan::{BufferId, Kernel, Level, MatVec, Opcode, Pass, Reg, Step};

fn element_loads(kernel: &Kernel) -> Vec<Reg> {
    let is_element_load = |&reg: &Reg| match &kernel.insts()[reg].opcode {
        Opcode::Load(_, layout) => kernel.level_of(layout) == Level::Element,
        _ => false,
    };
    (0..kernel.insts().len()).filter(is_element_load).collect()
}

/// The buffers that it reads before it waits for the earlier stages of a sequence.
pub fn early_reads(kernel: &Kernel) -> impl Iterator<Item = BufferId> {
    let parts = kernel.matvec_parts().expect("only such a kernel has this variant");
    let matrices = element_loads(kernel).into_iter().filter(move |&reg| !parts.is_shared[reg]);
    matrices.filter_map(|reg| kernel.insts()[reg].buffer())
}

template! {
    struct Function in "matvec.cl" {
        parameters: Signature,
        Index: &'static str,
        rows: Extent,
        row_len: Extent,
        has_whole_groups: bool,
        WIDTH: usize,
        LANES: usize,
        iters: Extent,
        GROUP_SIZE: usize,
        ROWS: usize,
        GROUP_ROWS: usize,
        uniforms: String,
        held: String,
        shared_loads: String,
        loads: String,
        prefetches: String,
        row_values: String,
        prologue: String,
        shared_elements: String,
        products: String,
        packed_products: Code,
        packed_parts: String,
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
    iters: Extent,
    partials_bytes: usize,
    rows: Extent,
    row_len: Extent,
    has_whole_groups: bool,
    is_shared: Vec<bool>,
    /// Those that an item holds from the start.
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
            let width = self.tiling.width;
            let streamed = if shared { None } else { self.emitter.streamed_vector(reg, width) };
            format!(
                "{} = {};\n",
                self.held(reg),
                streamed.unwrap_or_else(|| self.emitter.loaded_vector(reg, width))
            )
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
                across_lanes += &format!("ALL_REDUCE_WARPS({c_type}, v{reg}, {combine})\n");
            }
            if !sweep.reductions.is_empty() {
                text += &format!("FOR_EACH_COL\n{}END\n{across_lanes}", c::indented(&body));
            }
        }
        text
    }

    /// Where the lanes' results for one of the group's rows start. Each reduction has its own part of local memory.
    fn partials(&self, reg: Reg, row: &str) -> String {
        let start = self.products.reductions.partition_point(|&other| other < reg) * self.partials_bytes;
        let c_type = self.emitter.type_of(reg);
        format!("((__local {c_type} *)((__local uchar *)smem + {start}) + ({row}) * {})", self.tiling.pitch())
    }

    fn own_partial(&self, reg: Reg) -> String {
        format!("{}[lane]", self.partials(reg, "first_own_row + own"))
    }

    fn across_lanes(&self) -> [String; 3] {
        let [mut to_partials, mut to_heads, mut to_totals] = [const { String::new() }; 3];
        for &reg in &self.products.reductions {
            let (_, combine, _) = self.emitter.reduction(reg);
            let c_type = self.emitter.type_of(reg);
            to_partials += &format!("{} = acc{reg}[own];\n", self.own_partial(reg));
            to_heads += &format!(
                "FOLD_INTO_FIRST({} + head % {HEADS}, {}, {HEADS}, {c_type}, {combine})\n",
                self.partials(reg, &format!("head / {HEADS}")),
                self.tiling.lanes / HEADS
            );
            to_totals += &format!(
                "FOLD_INTO_FIRST({0}, {HEADS}, 1, {c_type}, {combine})\nconst {c_type} v{reg} = {0}[0];\n",
                self.partials(reg, "tid")
            );
        }
        [to_partials, to_heads, to_totals]
    }
}

impl Blueprint for Writer<'_> {
    fn code(&self) -> Code {
        let emitter = &self.emitter;
        let accumulate = |&reg: &Reg| self.accumulate(reg, &format!("acc{reg}[own]"));
        let stores =
            (0..self.stores).map(|store| emitter.store_at(store, 0, &emitter.store_offset(store, 0)));
        let [to_partials, to_heads, to_totals] = self.across_lanes();
        let mut template = Function {
            parameters: emitter.signature.clone(),
            Index: emitter.index_type(),
            rows: self.rows,
            row_len: self.row_len,
            has_whole_groups: self.has_whole_groups,
            WIDTH: self.tiling.width,
            LANES: self.tiling.lanes,
            iters: self.iters,
            GROUP_SIZE: self.tiling.group_size,
            ROWS: self.tiling.rows,
            GROUP_ROWS: self.tiling.group_rows(),
            uniforms: emitter.uniforms(),
            held: self.declarations(),
            shared_loads: self.loads(true),
            loads: self.loads(false),
            prefetches: self.products.elements.iter().filter_map(|&reg| self.prefetch(reg)).collect(),
            row_values: emitter.insts(self.row_values.iter().copied(), 1),
            prologue: self.prologue(),
            shared_elements: String::new(),
            products: String::new(),
            packed_products: Code::default(),
            packed_parts: "0".into(),
            to_partials,
            to_heads,
            to_totals,
            epilogue: emitter.insts(self.epilogue.iter().copied(), 1)
                + emitter.unless_failed(stores.collect()).as_str(),
        };
        if let Some(words) = self.tiling.words {
            template.packed_products = self.packed_products(words);
            template.packed_parts = self.packed_parts(words);
        } else {
            template.shared_elements = self.elements(&self.products, true);
            template.products = self.elements(&self.products, false);
            template.products.extend(self.products.reductions.iter().map(accumulate));
        }
        template.fill()
    }
}

pub fn generate<'a>(step: &'a Step, kernel: &Kernel, tiling: Tiling, form: Form) -> DeviceFunction<'a> {
    let MatVec { is_shared, is_in_epilogue } =
        kernel.matvec_parts().expect("only such a kernel has this variant");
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
    let iters = (kernel.row_len() / tiling.width).div_ceil(tiling.lanes);
    let is_packed = tiling.words.is_some();
    let writer = Writer {
        emitter,
        tiling,
        iters: if is_packed { extents.count("iters", iters) } else { Extent::Constant(iters as isize) },
        partials_bytes: tiling.partials_bytes(kernel),
        rows: extents.count("rows", kernel.rows()),
        row_len: extents.count("row_len", kernel.row_len()),
        has_whole_groups: extents.knows(kernel.rows().is_multiple_of(tiling.group_rows())),
        loads: if is_packed { Vec::new() } else { element_loads(kernel) },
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
