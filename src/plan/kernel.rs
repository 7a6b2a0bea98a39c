//! A fused kernel: loads, elementwise work, reductions along one set of axes, and stores.
//!
//! The planner builds kernels, and both evaluators use the analyses here to choose their loops.

use smallvec::SmallVec;

use super::code::{Code, Results};
use super::expr::Expr;
use super::{BufferId, Inst, Layout, Opcode, Reg, StridedAxes, Target};
use crate::array::Dims;
use crate::graph::{Binary, Reduction};

/// A transposed load with a shorter side does well enough through the cache, in any order.
const MIN_TRANSPOSED_SIDE: usize = 16;

/// The axes that are not reduced pick a *row*; the reduced ones run along it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// No extent is 0 or 1.
    pub dims: Dims,
    pub reduced: SmallVec<[bool; 8]>,
    pub code: Code,
    pub stores: Vec<Store>,
    /// Reduces each segment of this many elements of a row apart, and stores the results `rows()` apart.
    pub segment: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub buffer: BufferId,
    pub layout: Layout,
    pub value: Reg,
}

/// What a value varies with, and so the loop that it can be hoisted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Uniform,
    Row,
    Element,
}

/// One loop along a row. A value that needs a reduction's result waits for a later pass.
#[derive(Default)]
pub struct Pass {
    /// Computed once for the row, before the loop.
    pub before: Vec<Reg>,
    /// Computed for each element.
    pub elements: Vec<Reg>,
    pub reductions: Vec<Reg>,
    /// Positions in [`Kernel::stores`] of the stores made for each element.
    pub stores: Vec<usize>,
}

impl Pass {
    /// Whether it has work to do for each element.
    pub fn sweeps(&self) -> bool {
        !self.reductions.is_empty() || !self.stores.is_empty()
    }
}

impl Kernel {
    /// Fusion and unrolling stop at this length.
    pub(super) const MAX_INSTS: usize = 192;
    /// From this many points, a pass over memory costs more than a launch, and than a little more arithmetic.
    pub(super) const MIN_MEMORY_BOUND_SIZE: usize = 1 << 16;
    /// A segment is a multiple of this: whole cache lines, so that vector loads stay aligned in each.
    pub(super) const SEGMENT_ALIGNMENT: usize = 32;

    /// A kernel that stores one expression. Axes past the end of `reduced` are not reduced.
    pub fn new(expr: Expr, reduced: &[bool], buffer: BufferId, layout: Layout) -> Kernel {
        let Expr { dims, code, result } = expr;
        let stores = vec![Store { buffer, layout, value: result }];
        let mut kernel = Kernel { dims: Dims::new(), reduced: SmallVec::new(), code, stores, segment: None };
        for (axis, &extent) in dims.iter().enumerate().filter(|(_, extent)| **extent != 1) {
            kernel.dims.push(extent);
            kernel.reduced.push(reduced.get(axis) == Some(&true));
        }
        if kernel.dims.len() < dims.len() {
            kernel.layouts_mut().for_each(|layout| layout.remove_unit_axes(&dims));
        }
        kernel
    }

    /// Takes on the stores of another kernel over the same points, and shares the work that both do.
    pub(super) fn with_stores_of(mut self, other: Kernel) -> Kernel {
        let values = other.code.append_to(&mut self.code, &other.stored_values());
        self.stores
            .extend(other.stores.into_iter().zip(values).map(|(store, value)| Store { value, ..store }));
        self
    }

    /// Whether it keeps to the limits on instructions and arguments.
    pub(super) fn fits(&self, target: &Target) -> bool {
        let max_inputs = target.max_kernel_arguments.checked_sub(self.stores.len());
        self.insts().len() <= Kernel::MAX_INSTS
            && max_inputs.is_some_and(|limit| self.code.has_arguments_within(limit))
    }

    pub(super) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        let stores = self.stores.iter().map(|store| &store.layout);
        self.insts().iter().filter_map(Inst::layout).chain(stores)
    }

    pub fn layouts_mut(&mut self) -> impl Iterator<Item = &mut Layout> {
        let stores = self.stores.iter_mut().map(|store| &mut store.layout);
        self.code.0.iter_mut().filter_map(Inst::layout_mut).chain(stores)
    }

    pub(super) fn rename_buffers(&mut self, new_name: impl Fn(BufferId) -> BufferId) {
        self.code.0.iter_mut().for_each(|inst| inst.rename_buffer(&new_name));
        self.stores.iter_mut().for_each(|store| store.buffer = new_name(store.buffer));
    }

    pub fn insts(&self) -> &[Inst] {
        &self.code.0
    }

    /// The factors, if a register is a sum of products.
    pub fn factors(&self, reg: Reg) -> Option<[Reg; 2]> {
        let sum = Some(&self.insts()[reg]).filter(|inst| inst.opcode == Opcode::Reduce(Reduction::Sum))?;
        let term = &self.insts()[sum.args[0]];
        (term.opcode == Opcode::Binary(Binary::Mul)).then(|| [term.args[0], term.args[1]])
    }

    pub fn stored_values(&self) -> Results {
        let mut values = Results::new();
        self.stores.iter().for_each(|store| values.push(store.value));
        values
    }

    /// Drops the instructions that no store needs.
    pub fn remove_dead_code(&mut self) {
        let mut values = self.stored_values();
        self.code.keep_only(&mut values);
        for (store, &value) in self.stores.iter_mut().zip(&values) {
            store.value = value;
        }
    }

    /// The same elementwise kernel, in which the last axes run along rows of this length, if some do.
    pub fn with_row_len(&self, len: usize) -> Option<Kernel> {
        let axes = 0..self.dims.len();
        let first = axes.clone().find(|&axis| self.dims[axis..].iter().product::<usize>() == len)?;
        Some(Kernel { reduced: axes.map(|axis| axis >= first).collect(), ..self.clone() })
    }

    pub fn reduces(&self) -> bool {
        self.reduced.contains(&true)
    }

    /// The reduced axes, or the others.
    pub fn axes(&self, reduced: bool) -> impl Iterator<Item = usize> {
        (0..self.dims.len()).filter(move |&axis| self.reduced[axis] == reduced)
    }

    pub fn rows(&self) -> usize {
        self.axes(false).map(|axis| self.dims[axis]).product()
    }

    pub fn row_len(&self) -> usize {
        self.axes(true).map(|axis| self.dims[axis]).product()
    }

    /// The extents, with 1 for each reduced axis.
    pub(super) fn row_dims(&self) -> Dims {
        reduced_dims(&self.dims, &self.reduced)
    }

    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn segments(&self) -> usize {
        self.segment.map_or(1, |segment| self.row_len().div_ceil(segment))
    }

    /// How a layout steps along a row, or from row to row.
    pub fn strided_axes(&self, layout: &Layout, reduced: bool) -> StridedAxes {
        StridedAxes::new(self.axes(reduced).map(|axis| (self.dims[axis], layout.strides[axis])))
    }

    pub fn level_of(&self, layout: &Layout) -> Level {
        let moves = |reduced| self.axes(reduced).any(|axis| layout.strides[axis] != 0);
        if moves(true) {
            Level::Element
        } else if moves(false) {
            Level::Row
        } else {
            Level::Uniform
        }
    }

    /// The level of each register.
    pub fn levels(&self) -> Vec<Level> {
        let mut levels: Vec<Level> = Vec::with_capacity(self.insts().len());
        for inst in self.insts() {
            levels.push(match &inst.opcode {
                Opcode::Accumulator if self.reduces() => Level::Element,
                Opcode::Reduce(_) | Opcode::Accumulator => Level::Row,
                Opcode::Load(_, layout) | Opcode::Index(layout) => self.level_of(layout),
                _ => inst.args.iter().map(|&arg| levels[arg]).max().unwrap_or(Level::Uniform),
            });
        }
        levels
    }

    /// The passes in order. Uniform instructions are in none, and stores of whole-row values follow the last.
    pub fn passes(&self) -> Vec<Pass> {
        self.passes_given(&self.levels())
    }

    pub fn passes_given(&self, levels: &[Level]) -> Vec<Pass> {
        // For each register, the first pass that can use it.
        let mut ready_in: Vec<usize> = Vec::with_capacity(levels.len());
        let mut passes = vec![Pass::default()];
        for (reg, inst) in self.insts().iter().enumerate() {
            let pass = inst.args.iter().map(|&arg| ready_in[arg]).max().unwrap_or(0);
            if inst.is_reduction() {
                passes[pass].reductions.push(reg);
                if pass + 1 == passes.len() {
                    passes.push(Pass::default());
                }
                ready_in.push(pass + 1);
            } else {
                if levels[reg] == Level::Row {
                    passes[pass].before.push(reg);
                }
                ready_in.push(pass);
            }
        }
        for (position, store) in self.stores.iter().enumerate() {
            if self.level_of(&store.layout) == Level::Element {
                passes[ready_in[store.value]].stores.push(position);
            }
        }
        for pass in &mut passes {
            pass.elements = self.element_work(pass, levels);
        }
        passes
    }

    /// The registers that a pass must compute for each element, in order. An earlier pass may have too.
    pub fn element_work(&self, pass: &Pass, levels: &[Level]) -> Vec<Reg> {
        let mut needed = vec![false; levels.len()];
        for &reduction in &pass.reductions {
            // An evaluator may have given a sum of products both factors as its operands.
            for &arg in &self.insts()[reduction].args {
                needed[arg] = true;
            }
        }
        for &position in &pass.stores {
            needed[self.stores[position].value] = true;
        }
        let mut work = Vec::new();
        for (reg, inst) in self.insts().iter().enumerate().rev() {
            if needed[reg] && levels[reg] == Level::Element {
                for &arg in &inst.args {
                    needed[arg] = true;
                }
                work.push(reg);
            }
        }
        work.reverse();
        work
    }

    /// The stores that are made once for each row.
    pub fn row_stores(&self) -> impl Iterator<Item = &Store> {
        self.stores.iter().filter(|store| self.level_of(&store.layout) != Level::Element)
    }

    /// Whether neighbours in memory mostly belong to different rows, as when columns are summed.
    pub fn is_column_reduction(&self) -> bool {
        let last_kept_axis = self.axes(false).last();
        let mut dense_along_rows = 0;
        let mut dense_across_rows = 0;
        for layout in self.layouts().filter(|layout| self.level_of(layout) == Level::Element) {
            let densest = layout.densest_axis().expect("it moves along the row");
            // What all neighbouring rows share is as well read either way.
            let is_shared_by_rows = last_kept_axis.is_some_and(|axis| layout.strides[axis] == 0);
            if !self.reduced[densest] {
                dense_across_rows += layout.footprint(&self.dims);
            } else if !is_shared_by_rows {
                dense_along_rows += layout.footprint(&self.dims);
            }
        }
        dense_across_rows > dense_along_rows
    }

    /// An outer axis along which some loads are dense, and those loads.
    pub fn transposed_loads(&self) -> Option<(usize, Vec<Reg>)> {
        let regs = 0..self.insts().len();
        let axis = regs.clone().find_map(|reg| self.transposed_axis(reg))?;
        Some((axis, regs.filter(|&reg| self.transposed_axis(reg) == Some(axis)).collect()))
    }

    fn transposed_axis(&self, reg: Reg) -> Option<usize> {
        let layout = self.insts()[reg].load_layout()?;
        let axis = layout.densest_axis()?;
        let inner_axes = (axis + 1..self.dims.len()).filter(|&inner| layout.strides[inner] != 0);
        let inner_size: usize = inner_axes.map(|inner| self.dims[inner]).product();
        let is_dense = layout.strides[axis].abs() <= 2;
        (is_dense && self.dims[axis].min(inner_size) >= MIN_TRANSPOSED_SIDE).then_some(axis)
    }

    pub fn has_guard(&self) -> bool {
        self.code.has_guard()
    }
}

/// The extents of a reduction's result, with 1 for each reduced axis.
pub(super) fn reduced_dims(dims: &[usize], reduced: &[bool]) -> Dims {
    let mut result = Dims::from_slice(dims);
    result.iter_mut().zip(reduced).filter(|(_, is_reduced)| **is_reduced).for_each(|(extent, _)| *extent = 1);
    result
}
