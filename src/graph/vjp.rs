//! The vector-Jacobian product (VJP) of each primitive, written in primitives.
//!
//! Throughout, `y` is a node, `x` one of its inputs, and `g` the cotangent of `y`. A rule gives the cotangent
//! of `x`, and `sum_to` undoes broadcasting. Ties and kinks are treated as in PyTorch.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use smallvec::SmallVec;

use super::{
    Binary, Extent, Op, Part, Reduction, Span, Tensor, TensorLike, Unary, attention, convolution, custom,
    custom_gradient, linalg, norm,
};
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};

/// The inputs that a gradient can flow back to.
pub fn differentiable_inputs(tensor: &Tensor) -> &[Tensor] {
    match tensor.op {
        Op::StopGradient | Op::Unpack(_) => &[],
        Op::Factor(..) => &tensor.inputs[..1],
        Op::Loop(_) => &tensor.inputs,
        _ if !tensor.dtype.is_inexact() => &[],
        _ => &tensor.inputs[..tensor.op.data_inputs(tensor.inputs.len())],
    }
}

/// The cotangents of the inputs that need one, each with its index.
pub fn vjp(y: &Tensor, g: &Tensor, needs_grad: &[bool]) -> Result<SmallVec<[(usize, Tensor); 2]>> {
    let mut cotangents = match &y.op {
        Op::Custom(call, output) => custom::vjp(call, *output, y, g)?,
        Op::CustomGradient => custom_gradient::vjp(y, g)?,
        Op::Attention(rule, _) => attention::vjp(rule, y, g)?,
        Op::Concat(axis) => concat_vjp(y, g, *axis)?.into_iter().enumerate().collect(),
        _ => {
            let mut cotangents = SmallVec::new();
            for index in (0..needs_grad.len()).filter(|&index| needs_grad[index]) {
                cotangents.push((index, input_vjp(y, g, index)?));
            }
            return Ok(cotangents);
        }
    };
    cotangents.retain(|(index, _)| needs_grad[*index]);
    Ok(cotangents.into())
}

fn input_vjp(y: &Tensor, g: &Tensor, index: usize) -> Result<Tensor> {
    let x = &y.inputs[index];
    let spans = || -> Vec<(isize, Span<Tensor>)> {
        y.op.spans().iter().map(|(axis, span)| (*axis, span.map(|&input| y.inputs[input].clone()))).collect()
    };
    match &y.op {
        Op::Unary(op) => unary_vjp(*op, x, y, g),
        // A plain operand of a 16-bit op is a float32, and so is what is computed from it.
        Op::Binary(op) => binary_vjp(*op, y, g, index)?.sum_to(x)?.cast(x.dtype),
        Op::Norm(rule) => norm::vjp(rule, y, g),
        Op::Select if index == 1 => y.inputs[0].select(g, 0)?.sum_to(x),
        Op::Select => y.inputs[0].select(&0.typed_like(g)?, g)?.sum_to(x),
        Op::Cast => g.cast(x.dtype),
        // As in PyTorch, a complex cotangent is that of the real part, plus `i` times that of the imaginary one.
        Op::Complex => g.part(Part::BOTH[index]),
        Op::Part(Part::Real) => Tensor::complex(g, &g.zero_scalar()?),
        Op::Part(Part::Imaginary) => Tensor::complex(&g.zero_scalar()?, g),
        Op::Linalg(routine) => linalg::vjp(*routine, y, g, index),
        Op::Factor(routine, position) => linalg::factor_vjp(*routine, *position, y, g),
        Op::Fourier(transform) => transform.vjp(x, g),
        // A training step runs the loop, and so makes its assignments, even if it needs only the gradient.
        Op::After if matches!(x.op, Op::LoopResult(_)) && x.volatility.reads_variables() => {
            g.after(&y.inputs[1..])
        }
        Op::Identity | Op::Surrogate | Op::Transfer | Op::After | Op::Cond | Op::Print(_) | Op::Fence => {
            Ok(g.clone())
        }
        // A training step may need the gradient of a loss but not its value, and the check must still run.
        Op::Guard => g.after(std::slice::from_ref(y))?.sum_to(x),
        &Op::SumOverRanks(exchange) => g.graph.build(Op::SumOverRanks(exchange), g.dtype, [g.clone()]),
        Op::Broadcast(_) => g.sum_to(x),
        Op::SumTo(_) => g.broadcast_to(&x.extents()),
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => g.reshape(&x.extents()),
        Op::Permute(permutation) => g.permute(permutation.inverse()),
        Op::Slice(_) => x.full_like(0)?.update_slice(&spans(), g),
        Op::UpdateSlice(_) if index == 0 => g.update_slice(&spans(), &0.typed_like(g)?),
        Op::UpdateSlice(_) => g.slice(&spans())?.sum_to(x),
        Op::Unfold(window) => g.graph.build(Op::Fold(*window), g.dtype, [g.clone(), x.clone()]),
        Op::Fold(window) => g.unfold(*window),
        Op::Reduce(op, axes) => reduce_vjp(*op, axes.as_deref(), x, y, g),
        Op::Scan(Reduction::Prod, axis) => cumprod_vjp(x, g, *axis),
        Op::Scan(_, axis) => reverse_cumsum(g, *axis),
        Op::Normalise(normalisation, part) => normalisation.vjp(*part, y, g),
        Op::Matmul => matmul_vjp(y, g, index)?.sum_to(x),
        Op::Convolve(conv, kind) => convolution::vjp(conv, *kind, y, g, index),
        Op::Gather { axis, along: false } => x.full_like(0)?.scatter_add(&y.inputs[1], g, *axis, false),
        Op::Gather { axis, along: true } => {
            // The source may have been broadcast along the other axes. Only this sum's shape is used.
            let broadcast = g.reduce(Reduction::Sum, Some(&[*axis]))?.add(x)?;
            broadcast.full_like(0)?.scatter_add(&y.inputs[1], g, *axis, true)?.sum_to(x)
        }
        Op::ScatterAdd { .. } if index == 0 => Ok(g.clone()),
        Op::ScatterAdd { axis, along } => g.gather(&y.inputs[1], *axis, *along)?.sum_to(x),
        Op::Assign(_) => bail!("`{}` has no gradient; wrap it in `stop_gradient` if that is meant", y.name()),
        Op::StackRow(_) => unreachable!("only a session has it"),
        Op::Concat(_)
        | Op::Loop(_)
        | Op::LoopResult(_)
        | Op::Custom(..)
        | Op::CustomGradient
        | Op::Attention(..) => {
            unreachable!("all of its cotangents are built at once")
        }
        Op::Constant
        | Op::Variable
        | Op::Placeholder
        | Op::RandomKey
        | Op::Literal(_)
        | Op::Size(_)
        | Op::Iota(_) => {
            unreachable!("it has no inputs")
        }
        Op::Count(_)
        | Op::ShapeOf
        | Op::StopGradient
        | Op::Cotangent
        | Op::Unpack(_)
        | Op::ArgSort { .. }
        | Op::TopK(_)
        | Op::Host(_)
        | Op::Group => {
            unreachable!("it has no differentiable inputs")
        }
    }
}

/// The cotangent before broadcasting is undone.
fn matmul_vjp(y: &Tensor, g: &Tensor, index: usize) -> Result<Tensor> {
    let transposed = |matrix: &Tensor| matrix.swap_axes(-1, -2);
    let (a, b) = (&y.inputs[0], &y.inputs[1]);
    if index == 0 {
        g.matmul(&transposed(b)?)
    } else if is_transpose(b) {
        // In the order of the weights that were transposed, their update can be this product's epilogue.
        transposed(&transposed(g)?.matmul(a)?)
    } else {
        transposed(a)?.matmul(g)
    }
}

fn is_transpose(x: &Tensor) -> bool {
    matches!(&x.op, Op::Permute(permutation) if x.shape.rank() == Some(2) && permutation.order(2).is_ok_and(|order| order[0] == 1))
}

fn unary_vjp(op: Unary, x: &Tensor, y: &Tensor, g: &Tensor) -> Result<Tensor> {
    match op {
        Unary::Negate => g.neg(),
        Unary::Abs => g.mul(x.unary(Unary::Sign)?),
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Bitcast => x.full_like(0),
        Unary::Relu => y.less_equal(0)?.select(&0.typed_like(g)?, g),
        Unary::Sqrt => g.div(y.mul(2)?),
        // One factor at a time, since the cube alone may be out of range.
        Unary::Rsqrt => g.mul(-0.5)?.mul(y)?.mul(y)?.mul(y),
        Unary::Exp => g.mul(y),
        Unary::Expm1 => g.mul(x.exp()?),
        Unary::Log => g.div(x),
        Unary::Log1p => g.div(x.add(1)?),
        Unary::Log2 => g.div(x.mul(LN_2)?),
        Unary::Log10 => g.div(x.mul(LN_10)?),
        Unary::Sin => g.mul(x.unary(Unary::Cos)?),
        Unary::Cos => g.mul(x.unary(Unary::Sin)?)?.neg(),
        Unary::Tan => g.mul(y.square()?.add(1)?),
        Unary::Asin => g.mul(x.square()?.rsub(1)?.rsqrt()?),
        Unary::Acos => g.mul(x.square()?.rsub(1)?.rsqrt()?)?.neg(),
        Unary::Atan => g.div(x.square()?.add(1)?),
        Unary::Sinh => g.mul(x.unary(Unary::Cosh)?),
        Unary::Cosh => g.mul(x.unary(Unary::Sinh)?),
        Unary::Tanh => g.mul(y.square()?.rsub(1)?),
        Unary::Erf => g.mul(x.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)?),
        Unary::Erfc => g.mul(x.square()?.neg()?.exp()?.mul(-FRAC_2_SQRT_PI)?),
        Unary::Lgamma => g.mul(x.digamma()?),
        Unary::Sigmoid => g.mul(y.mul(y.rsub(1)?)?),
        Unary::Softplus => g.mul(x.sigmoid()?),
    }
}

/// The cotangent in the result's shape, before broadcasting is undone.
fn binary_vjp(op: Binary, y: &Tensor, g: &Tensor, index: usize) -> Result<Tensor> {
    let (a, b) = (&y.inputs[0], &y.inputs[1]);
    let (own, other) = if index == 0 { (a, b) } else { (b, a) };
    let zero = || 0.typed_like(g);
    match (op, index) {
        (Binary::Add, _) | (Binary::Sub | Binary::Mod, 0) => Ok(g.clone()),
        (Binary::Sub, _) => g.neg(),
        (Binary::Mul, _) => g.mul(other),
        (Binary::Div, 0) => g.div(b),
        (Binary::Div, _) => g.mul(y.div(b)?)?.neg(),
        (Binary::FloorDiv, _) => g.full_like(0),
        (Binary::Mod, _) => g.mul(a.floor_div(b)?)?.neg(),
        // The operand is replaced too, not only the result, so that higher orders meet no 0 * inf.
        (Binary::Pow, 0) => {
            let exponent = b.equal(0)?.select(&zero()?, b.sub(1)?)?;
            g.mul(b.mul(a.pow(exponent)?)?)
        }
        (Binary::Pow, _) => {
            let is_flat = a.equal(0)?.and(b.greater_equal(0)?)?;
            let base = is_flat.select(&1.typed_like(a)?, a)?;
            g.mul(y.mul(base.log()?)?)
        }
        (Binary::Atan2, _) => {
            // In units of the larger operand, whose square may be out of range. The origin has slope 0.
            let larger = a.abs()?.maximum(b.abs()?)?.stop_gradient()?;
            let unit = larger.not_equal(0)?.select(&larger, f64::INFINITY)?;
            let squared_norm = a.div(&unit)?.square()?.add(b.div(&unit)?.square()?)?;
            let slope = other.div(&unit)?.div(larger.not_equal(0)?.select(&squared_norm, 1)?)?.div(unit)?;
            g.mul(if index == 0 { slope } else { slope.neg()? })
        }
        (Binary::Maximum | Binary::Minimum, _) => {
            let loses = if op == Binary::Maximum { own.less(other)? } else { own.greater(other)? };
            let zero = zero()?;
            let is_tie = own.equal(other)?;
            let share = is_tie.select(&g.mul(0.5)?, g)?;
            loses.select(&zero, share)
        }
        (Binary::Equal | Binary::NotEqual | Binary::Less | Binary::LessEqual, _)
        | (Binary::And | Binary::Or | Binary::Xor | Binary::Threefry, _)
        | (Binary::ShiftLeft | Binary::ShiftRight, _) => {
            unreachable!("its result is no float")
        }
    }
}

fn reduce_vjp(op: Reduction, axes: Option<&[isize]>, x: &Tensor, y: &Tensor, g: &Tensor) -> Result<Tensor> {
    match op {
        Reduction::Sum => g.broadcast_to(&x.extents()),
        Reduction::Max | Reduction::Min => {
            let is_extreme = x.equal(y)?.cast(g.dtype)?;
            let ties = is_extreme.cast(x.dtype.compute_type().dtype())?.reduce(Reduction::Sum, axes)?;
            is_extreme.mul(g.div(ties)?.cast(g.dtype)?)
        }
        Reduction::Prod => g.mul(products_of_others(x, axes)?),
    }
}

/// For each element, the product of the others along `axes`. It never divides, so zeros are safe.
fn products_of_others(x: &Tensor, axes: Option<&[isize]>) -> Result<Tensor> {
    let Some(axes) = axes else {
        let flat = x.reshape(&[Extent::Rest])?;
        return products_of_others(&flat, Some(&[0]))?.reshape(&x.extents());
    };
    let mut others = x.full_like(1)?;
    let mut reduced = x.clone();
    for &axis in axes {
        let before = exclusive_cumprod(&reduced, axis)?;
        let after = exclusive_cumprod(&reduced.flip(axis)?, axis)?.flip(axis)?;
        others = others.mul(before.mul(after)?)?;
        reduced = reduced.reduce(Reduction::Prod, Some(&[axis]))?;
    }
    Ok(others)
}

/// The product of the elements before each one.
fn exclusive_cumprod(x: &Tensor, axis: isize) -> Result<Tensor> {
    x.scan(Reduction::Prod, axis)?.shift(axis, 1, 1)
}

fn reverse_cumsum(g: &Tensor, axis: isize) -> Result<Tensor> {
    g.flip(axis)?.scan(Reduction::Sum, axis)?.flip(axis)
}

/// The product before each element, times `s[i] = g[i] + x[i + 1] * s[i + 1]`. That recurrence is solved
/// by recursive doubling, with no division, so it holds at zeros and to any order.
fn cumprod_vjp(x: &Tensor, g: &Tensor, axis: isize) -> Result<Tensor> {
    let before = exclusive_cumprod(x, axis)?;
    let Some(extent) = x.shape.extent(axis)? else { return cumprod_vjp_by_division(x, g, axis) };
    let mut sums = g.clone();
    let mut coefficients = x.shift(axis, -1, 0)?;
    let mut distance = 1;
    while distance < extent as isize {
        let later_sums = sums.shift(axis, -distance, 0)?;
        sums = sums.add(coefficients.mul(later_sums)?)?;
        coefficients = coefficients.mul(coefficients.shift(axis, -distance, 0)?)?;
        distance *= 2;
    }
    before.mul(sums)
}

/// For an axis of unknown extent. The first zero is set to one, and nothing after it has a gradient.
fn cumprod_vjp_by_division(x: &Tensor, g: &Tensor, axis: isize) -> Result<Tensor> {
    let is_zero = x.equal(0)?;
    let zeros_so_far = is_zero.scan(Reduction::Sum, axis)?;
    let is_first_zero = is_zero.and(zeros_so_far.equal(1)?)?;
    let weighted = |x: &Tensor| reverse_cumsum(&g.mul(x.scan(Reduction::Prod, axis)?)?, axis);
    let one = 1.typed_like(x)?;
    let at_first_zero = weighted(&is_first_zero.select(&one, x)?)?;
    let elsewhere = weighted(x)?.div(is_zero.select(&one, x)?)?;
    is_first_zero.select(&at_first_zero, elsewhere)
}

fn concat_vjp(y: &Tensor, g: &Tensor, axis: isize) -> Result<Vec<Tensor>> {
    let (g, first) = super::split_vjp::uncut(g, axis);
    let mut known_end = Some(first);
    let mut begin = g.graph.argument(DType::I64, Scalar::Int(first as i128))?;
    let mut parts = Vec::new();
    for input in &y.inputs {
        let span = Span::Counted { begin: begin.clone(), len: input.extent_along(axis, 0), step: 1 };
        parts.push(g.slice(&[(axis, span)])?);
        known_end = known_end.zip(input.shape.extent(axis)?).map(|(end, extent)| end + extent);
        begin = match known_end {
            Some(end) => g.graph.argument(DType::I64, Scalar::Int(end as i128))?,
            None => begin.add(input.count(Some(&[axis]))?)?,
        };
    }
    Ok(parts)
}
