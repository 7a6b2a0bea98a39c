//! Lowers one node: the elementwise ops and the leaves here, and the others through the modules beside this one.

use super::Lowering;
use crate::array::resolve_axis;
use crate::error::Result;
use crate::graph::{Binary, Exchange, Op};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{Layout, Opcode, Task};

impl Lowering<'_> {
    pub(super) fn lower_node(&mut self) -> Result<Expr> {
        let dims = self.result_dims();
        let dtype = self.dtype();
        let compute_type = dtype.compute_type();
        if dims.contains(&0) {
            return Ok(self.zeros());
        }
        Ok(match &self.trace.nodes[self.node].op {
            Op::Literal(bits) => Expr::leaf(dims, Opcode::Literal(*bits), compute_type),
            Op::Size(bits) => Expr::leaf(dims, Opcode::size(*bits), compute_type),
            Op::Iota(_) => self.iota(),
            Op::Count(axes) => self.count(axes.as_deref())?,
            Op::ShapeOf => self.shape_of(),
            Op::Unary(op) => self.operand(0).apply(Opcode::Unary(*op), compute_type, &[]).narrowed(dtype),
            Op::Binary(op) | Op::Assign(Some(op)) => {
                let (left, [right]) = self.elementwise_operands();
                left.binary(*op, right).narrowed(dtype)
            }
            Op::Select => {
                let (condition, [if_true, if_false]) = self.elementwise_operands();
                condition.select(if_true, if_false)
            }
            Op::Guard => {
                let (value, others) = self.elementwise_operands::<2>();
                value.apply(Opcode::Guard, compute_type, &others)
            }
            Op::Cast => {
                self.store_before_widening();
                self.operand(0).cast(dtype)
            }
            Op::Unpack(block_type) => self.unpack(*block_type),
            Op::Complex => self.interleave(),
            Op::Part(part) => self.part(*part),
            Op::Linalg(routine) => self.linalg(*routine),
            Op::Factor(routine, position) => self.factor(*routine, *position),
            Op::Fourier(transform) => self.fourier(*transform)?,
            Op::Transfer => {
                let value = self.operand(0);
                Expr::load(dims, self.materialise_copy(value, dtype), dtype)
            }
            Op::SumOverRanks(exchange) => self.sum_over_ranks(exchange),
            Op::Assign(None) => self.broadcast_operand(1, dims),
            Op::Broadcast(_) => self.broadcast_operand(0, dims),
            Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => self.reshape(),
            Op::Permute(permutation) => self.permute(&permutation.order(dims.len())?),
            Op::Slice(spans) => self.slice(spans)?,
            Op::UpdateSlice(spans) => self.update_slice(spans)?,
            Op::Concat(axis) => self.concat(resolve_axis(*axis, dims.len())?),
            Op::Unfold(window) => self.unfold(window),
            Op::Fold(window) => self.fold(window),
            Op::Reduce(op, axes) => {
                let operand = self.operand(0);
                let reduced = self.axis_mask(axes.as_deref())?;
                self.reduce(*op, operand, &reduced, dtype)
            }
            Op::SumTo(_) => self.sum_to(),
            Op::Normalise(normalisation, part) => self.normalise(normalisation, *part)?,
            Op::Matmul => self.matmul(),
            Op::Convolve(conv, sought) => self.convolution(conv, *sought),
            Op::Attention(rule, part) => self.attention(rule, *part)?,
            Op::Custom(call, output) => self.custom(call, *output)?,
            Op::Scan(op, axis) => self.scan(*op, resolve_axis(*axis, dims.len())?),
            Op::ArgSort { axis, descending } => self.argsort(resolve_axis(*axis, dims.len())?, *descending),
            Op::TopK(count) => self.top_k(*count),
            Op::Gather { axis, along } => {
                self.gather(resolve_axis(*axis, self.input_dims(0).len())?, *along)?
            }
            Op::ScatterAdd { axis, along } => self.scatter_add(resolve_axis(*axis, dims.len())?, *along)?,
            Op::StackRow(_) => self.stack_row(),
            Op::Fence => self.fence(),
            Op::Host(_) | Op::Print(_) | Op::Loop(_) | Op::LoopResult(_) => {
                unreachable!("the session runs it")
            }
            Op::Constant | Op::Variable | Op::Placeholder | Op::RandomKey => {
                unreachable!("inputs come first")
            }
            Op::Identity
            | Op::StopGradient
            | Op::Surrogate
            | Op::Norm(_)
            | Op::CustomGradient
            | Op::Cotangent
            | Op::After
            | Op::Group
            | Op::Cond => unreachable!("tracing removes it"),
        })
    }

    pub(super) fn zeros(&self) -> Expr {
        Expr::number(self.result_dims(), 0, self.dtype().compute_type())
    }

    fn iota(&self) -> Expr {
        let dims = self.result_dims();
        Expr::leaf(dims, Opcode::Index(Layout::contiguous(dims)), self.dtype().compute_type())
    }

    fn count(&self, axes: Option<&[isize]>) -> Result<Expr> {
        let extents = self.input_dims(0).iter().zip(self.axis_mask(axes)?);
        let count: usize = extents.filter(|(_, is_counted)| *is_counted).map(|(extent, _)| extent).product();
        Ok(Expr::sized_number(self.result_dims(), count as i64, self.dtype().compute_type()))
    }

    fn shape_of(&self) -> Expr {
        let positions = self.iota();
        let mut shape = self.zeros();
        for (axis, &extent) in self.input_dims(0).iter().enumerate() {
            let extent = Expr::sized_number(&shape.dims, extent as i64, shape.compute_type());
            shape = positions.clone().with_number(Binary::Equal, axis as i64).select(&extent, &shape);
        }
        shape
    }

    fn sum_over_ranks(&mut self, exchange: &Exchange) -> Expr {
        let dims = self.result_dims();
        let dtype = self.dtype();
        let operand = self.operand(0);
        let values = self.materialise(operand, dtype);
        let sums = self.new_buffer(dtype, dims);
        self.add_draft(Task::SumOverRanks(exchange.describe(dims)), WriteMode::Exclusive, &[values, sums]);
        Expr::load(dims, sums, dtype)
    }
}
