//! A fused kernel: loads, elementwise work, reductions along one set of axes, and stores.

use super::code::Code;
use super::expr::Expr;
use super::{BufferId, Inst, Layout, Opcode, Reg, StridedAxes};
use crate::array::Dims;

/// A load whose dense runs are shorter does well enough through the cache, in any order.
const SHORTEST_CROSSING: usize = 16;

/// The axes that are not reduced pick a *row*; the reduced ones run along it.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// No extent is 0 or 1.
    pub dims: Dims,
    pub reduced: Vec<bool>,
    pub code: Code,
    pub stores: Vec<Store>,
    /// Reduces each stretch of this many elements of a row apart, and stores the results `rows()` apart.
    pub segment: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub buffer: BufferId,
    pub layout: Layout,
    pub value: Reg,
}

/// What a value varies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Uniform,
    Row,
    Element,
}

/// One sweep along a row. A value that needs a reduction's result waits for a later sweep.
#[derive(Default)]
pub struct Pass {
    /// Computed once for the row, before the sweep.
    pub before: Vec<Reg>,
    /// Computed for each element.
    pub elements: Vec<Reg>,
    pub reductions: Vec<Reg>,
    /// Positions in [`Kernel::stores`] of the stores made for each element.
    pub stores: Vec<usize>,
}

impl Pass {
    pub fn sweeps(&self) -> bool {
        !self.reductions.is_empty() || !self.stores.is_empty()
    }
}

impl Kernel {
    /// A kernel that stores one expression.
    pub fn new(expr: &Expr, reduced: &[bool], buffer: BufferId, layout: Layout) -> Kernel {
        let kept: Vec<usize> = (0..expr.dims.len()).filter(|&axis| expr.dims[axis] != 1).collect();
        let whole = Kernel {
            dims: kept.iter().map(|&axis| expr.dims[axis]).collect(),
            reduced: kept.iter().map(|&axis| reduced.get(axis) == Some(&true)).collect(),
            code: expr.code.clone(),
            stores: vec![Store { buffer, layout, value: expr.result }],
            segment: None,
        };
        let squeeze =
            |layout: &Layout| Some(layout.with_strides(kept.iter().map(|&axis| layout.strides[axis])));
        whole.with_layouts(squeeze).expect("squeezing never declines")
    }

    pub fn with_layouts(mut self, change: impl Fn(&Layout) -> Option<Layout>) -> Option<Kernel> {
        for layout in self.layouts_mut() {
            *layout = change(layout)?;
        }
        Some(self)
    }

    pub fn layouts_mut(&mut self) -> impl Iterator<Item = &mut Layout> {
        let stores = self.stores.iter_mut().map(|store| &mut store.layout);
        self.code.0.iter_mut().filter_map(Inst::layout_mut).chain(stores)
    }

    pub fn insts(&self) -> &[Inst] {
        &self.code.0
    }

    pub fn stored_values(&self) -> Vec<Reg> {
        self.stores.iter().map(|store| store.value).collect()
    }

    /// Drops the lines that no store needs.
    pub fn remove_dead_code(&mut self) {
        let mut code = Code::default();
        let values = self.code.append_to(&mut code, &self.stored_values());
        self.stores.iter_mut().zip(values).for_each(|(store, value)| store.value = value);
        self.code = code;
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

    pub fn levels(&self) -> Vec<Level> {
        let mut levels: Vec<Level> = Vec::with_capacity(self.insts().len());
        for line in self.insts() {
            levels.push(match (&line.opcode, line.layout()) {
                (Opcode::Reduce(_) | Opcode::Accumulator, _) => Level::Row,
                (_, Some(layout)) => self.level_of(layout),
                _ => line.args.iter().map(|&arg| levels[arg]).max().unwrap_or(Level::Uniform),
            });
        }
        levels
    }

    /// The sweeps in order. Uniform lines are in none, and stores of whole-row values follow the last.
    pub fn passes(&self) -> Vec<Pass> {
        self.passes_given(&self.levels())
    }

    pub fn passes_given(&self, levels: &[Level]) -> Vec<Pass> {
        let mut stages: Vec<usize> = Vec::with_capacity(levels.len());
        for line in self.insts() {
            let ready = line.args.iter().map(|&arg| stages[arg]).max().unwrap_or(0);
            stages.push(ready + usize::from(matches!(line.opcode, Opcode::Reduce(_))));
        }
        let mut passes: Vec<Pass> =
            (0..=stages.iter().copied().max().unwrap_or(0)).map(|_| Pass::default()).collect();
        for (reg, line) in self.insts().iter().enumerate() {
            match line.opcode {
                Opcode::Reduce(_) => passes[stages[reg] - 1].reductions.push(reg),
                _ if levels[reg] == Level::Row => passes[stages[reg]].before.push(reg),
                _ => {}
            }
        }
        for (position, store) in self.stores.iter().enumerate() {
            if self.level_of(&store.layout) == Level::Element {
                passes[stages[store.value]].stores.push(position);
            }
        }
        for pass in &mut passes {
            let mut needed = vec![false; levels.len()];
            pass.reductions
                .iter()
                .flat_map(|&reg| &self.insts()[reg].args)
                .for_each(|&arg| needed[arg] = true);
            pass.stores.iter().for_each(|&position| needed[self.stores[position].value] = true);
            for reg in (0..levels.len()).rev().filter(|&reg| levels[reg] == Level::Element) {
                if needed[reg] {
                    self.insts()[reg].args.iter().for_each(|&arg| needed[arg] = true);
                    pass.elements.push(reg);
                }
            }
            pass.elements.reverse();
        }
        passes
    }

    /// The stores that are made once for each row.
    pub fn row_stores(&self) -> impl Iterator<Item = &Store> {
        self.stores.iter().filter(|store| self.level_of(&store.layout) != Level::Element)
    }

    /// Whether neighbours in memory mostly belong to different rows, as when columns are summed.
    pub fn is_column_reduction(&self) -> bool {
        let layouts =
            self.insts().iter().filter_map(Inst::layout).chain(self.stores.iter().map(|store| &store.layout));
        let mut votes = [0, 0];
        for layout in layouts.filter(|layout| self.level_of(layout) == Level::Element) {
            let nearest = layout.densest_axis().expect("it moves along the row");
            // One that all neighbouring rows share is as well read either way.
            let is_common = self.axes(false).last().is_some_and(|axis| layout.strides[axis] == 0);
            if !(is_common && self.reduced[nearest]) {
                votes[usize::from(self.reduced[nearest])] += layout.footprint(&self.dims);
            }
        }
        votes[0] > votes[1]
    }

    /// The loads that are dense along an outer axis, and that axis.
    pub fn transposed_loads(&self) -> Option<(usize, Vec<Reg>)> {
        let crossing = |reg: Reg| {
            let layout = self.insts()[reg].buffer().and(self.insts()[reg].layout())?;
            let axis = layout.densest_axis()?;
            let across: usize = (axis + 1..self.dims.len())
                .filter(|&inner| layout.strides[inner] != 0)
                .map(|inner| self.dims[inner])
                .product();
            (layout.strides[axis].abs() <= 2 && self.dims[axis].min(across) >= SHORTEST_CROSSING)
                .then_some(axis)
        };
        let axis = (0..self.insts().len()).find_map(crossing)?;
        Some((axis, (0..self.insts().len()).filter(|&reg| crossing(reg) == Some(axis)).collect()))
    }

    pub fn has_guard(&self) -> bool {
        self.insts().iter().any(|line| line.opcode == Opcode::Guard)
    }
}
