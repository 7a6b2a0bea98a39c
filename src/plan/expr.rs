//! A value that is not stored yet: code that gives any of its elements.

use super::code::Code;
use super::{BufferId, Inst, Layout, Opcode, Reg};
use crate::array::{ComputeType, DType, Dims, Scalar};
use crate::graph::Binary;

#[derive(Clone)]
pub struct Expr {
    pub dims: Dims,
    pub code: Code,
    pub result: Reg,
}

impl Expr {
    pub fn leaf(dims: &[usize], opcode: Opcode, compute_type: ComputeType) -> Expr {
        Expr { dims: dims.into(), code: Code(vec![Inst::new(opcode, compute_type, &[])]), result: 0 }
    }

    pub fn load(dims: &[usize], buffer: BufferId, dtype: DType) -> Expr {
        Expr::leaf(dims, Opcode::Load(buffer, Layout::contiguous(dims)), dtype.compute_type())
    }

    pub fn number(dims: &[usize], number: i64, compute_type: ComputeType) -> Expr {
        Expr::leaf(dims, Opcode::Literal(Scalar::Int(number.into()).bits(compute_type)), compute_type)
    }

    /// An instruction over operands of one shape.
    pub fn apply(opcode: Opcode, compute_type: ComputeType, operands: &[&Expr]) -> Expr {
        let mut code = operands[0].code.clone();
        let mut args = vec![operands[0].result];
        args.extend(
            operands[1..].iter().map(|operand| operand.code.append_to(&mut code, &[operand.result])[0]),
        );
        let result = code.push(Inst::new(opcode, compute_type, &args));
        Expr { dims: operands[0].dims.clone(), code, result }
    }

    pub fn binary(&self, op: Binary, other: &Expr) -> Expr {
        // Every backward pass starts by multiplying with ones.
        let is_one =
            |expr: &Expr| expr.root().opcode == Opcode::Literal(Scalar::Int(1).bits(expr.compute_type()));
        match op {
            Binary::Mul if is_one(other) => self.clone(),
            Binary::Mul if is_one(self) => other.clone(),
            _ => Expr::apply(
                Opcode::Binary(op),
                if op.compares() { ComputeType::I32 } else { self.compute_type() },
                &[self, other],
            ),
        }
    }

    pub fn with_number(&self, op: Binary, number: i64) -> Expr {
        self.binary(op, &Expr::number(&self.dims, number, self.compute_type()))
    }

    pub fn select(&self, if_true: &Expr, if_false: &Expr) -> Expr {
        Expr::apply(Opcode::Select, if_true.compute_type(), &[self, if_true, if_false])
    }

    pub fn converted(&self, compute_type: ComputeType) -> Expr {
        match &self.root().opcode {
            _ if compute_type == self.compute_type() => self.clone(),
            index @ Opcode::Index(_) if compute_type == ComputeType::I32 => {
                Expr::leaf(&self.dims, index.clone(), compute_type)
            }
            _ => Expr::apply(Opcode::Convert, compute_type, &[self]),
        }
    }

    /// Brought back to the values that `dtype` holds, so that fusing never changes a result.
    pub fn narrowed(self, dtype: DType) -> Expr {
        if dtype == dtype.compute_type().dtype() || matches!(dtype, DType::Bool | DType::Text) {
            return self;
        }
        Expr::apply(Opcode::Narrow(dtype), dtype.compute_type(), &[&self])
    }

    /// The expression under a change of index space, if every layout in it allows the change.
    pub fn viewed(&self, dims: &[usize], change: impl Fn(&Layout) -> Option<Layout>) -> Option<Expr> {
        let mut code = self.code.clone();
        for layout in code.0.iter_mut().filter_map(Inst::layout_mut) {
            *layout = change(layout)?;
            layout
                .strides
                .iter_mut()
                .zip(dims)
                .filter(|(_, extent)| **extent == 1)
                .for_each(|(stride, _)| *stride = 0);
        }
        Some(Expr { dims: dims.into(), code, result: self.result })
    }

    /// [`Expr::viewed`] for a change that always works.
    pub fn restrided(&self, dims: &[usize], change: impl Fn(&Layout) -> Layout) -> Expr {
        self.viewed(dims, |layout| Some(change(layout))).expect("the change never declines")
    }

    pub fn broadcast(&self, dims: &[usize]) -> Expr {
        self.restrided(dims, |layout| layout.broadcast(dims.len()))
    }

    pub fn reshaped(&self, dims: &[usize]) -> Option<Expr> {
        self.viewed(dims, |layout| layout.reshaped(&self.dims, dims))
    }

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

    pub fn cost(&self) -> usize {
        self.code.0.iter().map(Inst::cost).sum()
    }

    /// Whether storing it would take far more memory than it reads.
    pub fn is_mostly_broadcast(&self) -> bool {
        let loads = self.code.0.iter().filter(|line| line.buffer().is_some());
        let read = loads.map(|line| line.layout().map_or(self.size(), |layout| layout.footprint(&self.dims)));
        2 * read.sum::<usize>() <= self.size()
    }
}
