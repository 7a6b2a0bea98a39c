//! An expression is a value that is not materialised yet: code that gives any of its elements.
//!
//! Lowering builds one for each node. An elementwise op adds an instruction to it, and a view changes the
//! layouts of its loads.

use smallvec::SmallVec;

use super::args::Args;
use super::code::Code;
use super::{BufferId, Inst, Layout, Opcode, Reg};
use crate::array::{BlockType, ComputeType, DType, Dims, Scalar};
use crate::graph::{Binary, Reduction};

/// Most expressions grow to a few instructions, which then need no second allocation.
const INITIAL_CAPACITY: usize = 6;

/// Its methods take it by value and change it in place, so that a chain of ops copies no code.
#[derive(PartialEq, Eq, Hash)]
pub struct Expr {
    pub dims: Dims,
    pub code: Code,
    pub result: Reg,
}

impl Clone for Expr {
    fn clone(&self) -> Expr {
        let mut insts = Vec::with_capacity(self.insts().len() + INITIAL_CAPACITY - 1);
        insts.extend_from_slice(self.insts());
        Expr { dims: Dims::from_slice(&self.dims), code: Code(insts), result: self.result }
    }
}

impl Expr {
    /// One instruction with no operands.
    pub fn leaf(dims: &[usize], opcode: Opcode, compute_type: ComputeType) -> Expr {
        let mut insts = Vec::with_capacity(INITIAL_CAPACITY);
        insts.push(Inst::new(opcode, compute_type, &[]));
        Expr { dims: Dims::from_slice(dims), code: Code(insts), result: 0 }
    }

    /// A whole buffer, in row-major order.
    pub fn load(dims: &[usize], buffer: BufferId, dtype: DType) -> Expr {
        Expr::leaf(dims, Opcode::Load(buffer, Layout::contiguous(dims)), dtype.compute_type())
    }

    /// The address that a layout gives each point.
    pub fn index(dims: &[usize], mut layout: Layout) -> Expr {
        layout.clear_unit_strides(dims);
        Expr::leaf(dims, Opcode::Index(layout), ComputeType::I64)
    }

    pub fn number(dims: &[usize], number: i64, compute_type: ComputeType) -> Expr {
        Expr::leaf(dims, Opcode::number(number, compute_type), compute_type)
    }

    /// A number that follows from extents.
    pub fn sized_number(dims: &[usize], number: i64, compute_type: ComputeType) -> Expr {
        Expr::leaf(dims, Opcode::size(Scalar::Int(number.into()).bits(compute_type)), compute_type)
    }

    /// An instruction over this operand and others that broadcast to its shape.
    pub fn apply(mut self, opcode: Opcode, compute_type: ComputeType, others: &[&Expr]) -> Expr {
        let mut args = Args::new(&[self.result]);
        let rank = self.dims.len();
        let push_broadcast = |code: &mut Code, mut inst: Inst| {
            if let Some(layout) = inst.layout_mut() {
                layout.add_leading_axes(rank);
            }
            Some(code.push(inst))
        };
        for other in others {
            let result = match other.insts() {
                [leaf] => push_broadcast(&mut self.code, leaf.clone()),
                _ => other
                    .code
                    .copy_into(&mut self.code, &[other.result], push_broadcast)
                    .map(|results| results[0]),
            };
            args.push(result.expect("nothing gives up"));
        }
        self.result = self.code.push(Inst { opcode, compute_type, args });
        self
    }

    pub fn binary(self, op: Binary, other: &Expr) -> Expr {
        // Every backward pass starts by multiplying with ones.
        match op {
            Binary::Mul if other.is_one() => return self,
            Binary::Mul if self.is_one() => return other.clone().broadcast(&self.dims),
            _ => {}
        }
        let compute_type = if op.compares() { ComputeType::I32 } else { self.compute_type() };
        self.apply(Opcode::Binary(op), compute_type, &[other])
    }

    pub fn with_number(self, op: Binary, number: i64) -> Expr {
        let number = Expr::number(&self.dims, number, self.compute_type());
        self.binary(op, &number)
    }

    pub fn with_size(self, op: Binary, size: i64) -> Expr {
        let size = Expr::sized_number(&self.dims, size, self.compute_type());
        self.binary(op, &size)
    }

    pub fn select(self, if_true: &Expr, if_false: &Expr) -> Expr {
        self.apply(Opcode::Select, if_true.compute_type(), &[if_true, if_false])
    }

    /// The kernel that stores it says along which axes. Until then it keeps its shape.
    pub fn reduced(self, op: Reduction) -> Expr {
        let compute_type = self.compute_type();
        self.apply(Opcode::Reduce(op), compute_type, &[])
    }

    pub fn converted(self, compute_type: ComputeType) -> Expr {
        match &self.root().opcode {
            _ if compute_type == self.compute_type() => self,
            index @ Opcode::Index(_) if compute_type == ComputeType::I32 => {
                Expr::leaf(&self.dims, index.clone(), compute_type)
            }
            _ => self.apply(Opcode::Convert, compute_type, &[]),
        }
    }

    /// Brought back to the values that `dtype` holds, so that fusing never changes a result.
    pub fn narrowed(self, dtype: DType) -> Expr {
        if dtype == dtype.compute_type().dtype() || matches!(dtype, DType::Bool | DType::Text) {
            return self;
        }
        self.apply(Opcode::Narrow(dtype), dtype.compute_type(), &[])
    }

    pub fn cast(self, dtype: DType) -> Expr {
        match dtype {
            DType::Bool => self.with_number(Binary::NotEqual, 0),
            _ => self.converted(dtype.compute_type()).narrowed(dtype),
        }
    }

    /// The expression under a change of index space.
    pub fn restrided(mut self, dims: &[usize], change: impl Fn(&Layout) -> Layout) -> Expr {
        for layout in self.code.0.iter_mut().filter_map(Inst::layout_mut) {
            *layout = change(layout);
            layout.clear_unit_strides(dims);
        }
        self.dims = Dims::from_slice(dims);
        self
    }

    /// With its last two axes swapped.
    pub fn transposed(mut self) -> Expr {
        let last = self.dims.len() - 1;
        self.dims.swap(last - 1, last);
        self.code
            .0
            .iter_mut()
            .filter_map(Inst::layout_mut)
            .for_each(|layout| layout.strides.swap(last - 1, last));
        self
    }

    pub fn broadcast(mut self, dims: &[usize]) -> Expr {
        // An axis of extent 1 has the stride 0 already.
        if dims.len() > self.dims.len() {
            let layouts = self.code.0.iter_mut().filter_map(Inst::layout_mut);
            layouts.for_each(|layout| layout.add_leading_axes(dims.len()));
        }
        self.dims = Dims::from_slice(dims);
        self
    }

    /// Takes another shape if the strides of every layout can express that, and says whether it did.
    pub fn try_reshape(&mut self, dims: &[usize]) -> bool {
        let mut reshaped: SmallVec<[Layout; 4]> = SmallVec::new();
        for layout in self.insts().iter().filter_map(Inst::layout) {
            let Some(layout) = layout.reshaped(&self.dims, dims) else { return false };
            reshaped.push(layout);
        }
        for (layout, new) in self.code.0.iter_mut().filter_map(Inst::layout_mut).zip(&mut reshaped) {
            std::mem::swap(layout, new);
        }
        self.dims = Dims::from_slice(dims);
        true
    }

    /// In a shape that differs only in axes of extent 1.
    pub fn with_unit_axes(mut self, dims: &[usize]) -> Expr {
        assert!(self.try_reshape(dims), "axes of extent 1 can always come and go");
        self
    }

    pub fn with_buffers_renamed(mut self, mut new_name: impl FnMut(BufferId) -> BufferId) -> Expr {
        self.code.0.iter_mut().for_each(|inst| inst.rename_buffer(&mut new_name));
        self
    }

    pub fn insts(&self) -> &[Inst] {
        &self.code.0
    }

    /// The instruction that gives the result.
    pub fn root(&self) -> &Inst {
        &self.code.0[self.result]
    }

    pub fn compute_type(&self) -> ComputeType {
        self.root().compute_type
    }

    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    /// Whether it computes nothing.
    pub fn is_leaf(&self) -> bool {
        self.root().args.is_empty()
    }

    /// The buffer and the layout, if it is only a view of a buffer.
    pub fn as_load(&self) -> Option<(BufferId, &Layout)> {
        match &self.root().opcode {
            Opcode::Load(buffer, layout) => Some((*buffer, layout)),
            _ => None,
        }
    }

    /// The same, if it is only a view of a quantised tensor.
    pub fn as_packed(&self) -> Option<(BufferId, BlockType, &Layout)> {
        self.code.packed_view(self.result)
    }

    /// Whether each consumer takes it as it is, since a buffer of its own would gain nothing.
    pub fn is_always_inlined(&self) -> bool {
        self.is_leaf() || self.as_packed().is_some()
    }

    fn is_one(&self) -> bool {
        matches!(self.root().opcode, Opcode::Literal(bits) if bits == Scalar::Int(1).bits(self.compute_type()))
    }

    pub fn cost(&self) -> usize {
        self.insts().iter().map(Inst::cost).sum()
    }

    /// Whether materialising it would take far more memory than it reads.
    pub fn is_mostly_broadcast(&self) -> bool {
        let elements_read: usize = self.insts().iter().map(|inst| inst.elements_read(&self.dims)).sum();
        2 * elements_read <= self.size()
    }
}
