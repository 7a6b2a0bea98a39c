//! The gradient of each primitive, written in primitives. Ties and kinks are settled as in PyTorch.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use super::{Binary, Extent, Op, Operand, Reduction, Span, Tensor, Unary};
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};

/// The inputs that a gradient can flow back to.
pub fn differentiable_inputs(tensor: &Tensor) -> &[Tensor] {
    match tensor.op {
        Op::StopGradient => &[],
        _ if !tensor.dtype.is_float() => &[],
        _ => &tensor.inputs[..tensor.op.data_inputs(tensor.inputs.len())],
    }
}

/// Given the gradient `g` of `y`, the gradients of its `needed` inputs, each with its position.
pub fn input_gradients(y: &Tensor, g: &Tensor, needed: &[bool]) -> Result<Vec<(usize, Tensor)>> {
    let positions = (0..needed.len()).filter(|&position| needed[position]);
    if let Op::Custom(call, output) = &y.op {
        let mut gradients = super::custom::input_gradients(call, *output, y, g)?;
        gradients.retain(|(position, _)| needed[*position]);
        return Ok(gradients);
    }
    if let Op::Concat(axis) = y.op {
        let parts = concat_gradients(y, g, axis)?;
        return Ok(positions.map(|position| (position, parts[position].clone())).collect());
    }
    positions.map(|position| Ok((position, input_gradient(y, g, position)?))).collect()
}

fn input_gradient(y: &Tensor, g: &Tensor, position: usize) -> Result<Tensor> {
    let x = &y.inputs[position];
    let spans = || -> Vec<(isize, Span<Tensor>)> {
        y.op.spans().iter().map(|(axis, span)| (*axis, span.map(|&input| y.inputs[input].clone()))).collect()
    };
    match &y.op {
        Op::Unary(op) => unary_gradient(*op, x, y, g),
        Op::Binary(op) => binary_gradient(*op, y, g, position)?.sum_to(x),
        Op::Select if position == 1 => y.inputs[0].select(g, 0)?.sum_to(x),
        Op::Select => y.inputs[0].select(&0.beside(g)?, g)?.sum_to(x),
        Op::Cast => g.cast(x.dtype),
        Op::Identity | Op::Surrogate | Op::Transfer | Op::After | Op::Cond => Ok(g.clone()),
        // A training step may need the gradient of a loss but not its value, and the check must still run.
        Op::Guard => g.after(std::slice::from_ref(y))?.sum_to(x),
        &Op::SumOverRanks(exchange) => g.graph.build(Op::SumOverRanks(exchange), g.dtype, [g.clone()]),
        Op::Broadcast(_) => g.sum_to(x),
        Op::SumTo(_) => g.broadcast_to(&x.extents()),
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => g.reshape(&x.extents()),
        Op::Permute(permutation) => g.permute(permutation.inverse()),
        Op::Slice(_) => x.filled(0)?.splice(&spans(), g),
        Op::UpdateSlice(_) if position == 0 => g.splice(&spans(), &0.beside(g)?),
        Op::UpdateSlice(_) => g.slice(&spans())?.sum_to(x),
        Op::Unfold(window) => g.graph.build(Op::Fold(*window), g.dtype, [g.clone(), x.clone()]),
        Op::Fold(window) => g.unfold(*window),
        Op::Reduce(op, axes) => reduce_gradient(*op, axes.as_deref(), x, y, g),
        Op::Scan(Reduction::Prod, axis) => cumprod_gradient(x, g, *axis),
        Op::Scan(_, axis) => suffix_sums(g, *axis),
        Op::Matmul if position == 0 => g.matmul(&y.inputs[1].swap_axes(-1, -2)?)?.sum_to(x),
        Op::Matmul => y.inputs[0].swap_axes(-1, -2)?.matmul(g)?.sum_to(x),
        Op::Convolve(conv, sought) => super::convolution::gradient(conv, *sought, y, g, position),
        Op::Gather { axis, along: false } => x.filled(0)?.scatter_add(&y.inputs[1], g, *axis, false),
        Op::Gather { axis, along: true } => {
            // The source may have been broadcast along the other axes, and one line of the result shows how.
            let across = g.reduce(Reduction::Sum, Some(&[*axis]))?.add(x)?;
            across.filled(0)?.scatter_add(&y.inputs[1], g, *axis, true)?.sum_to(x)
        }
        Op::ScatterAdd { .. } if position == 0 => Ok(g.clone()),
        Op::ScatterAdd { axis, along } => g.gather(&y.inputs[1], *axis, *along)?.sum_to(x),
        Op::Assign(_) => bail!("`{}` has no gradient; wrap it in `stop_gradient` if that is meant", y.name()),
        Op::Concat(_) | Op::Custom(..) => unreachable!("all of its gradients are built at once"),
        Op::Constant | Op::Variable | Op::Placeholder | Op::RandomKey | Op::Literal(_) | Op::Iota(_) => {
            unreachable!("it has no inputs")
        }
        Op::Count(_)
        | Op::ShapeOf
        | Op::StopGradient
        | Op::ArgSort(_)
        | Op::TopK(_)
        | Op::Host(_)
        | Op::Group => {
            unreachable!("it has no differentiable inputs")
        }
    }
}

fn unary_gradient(op: Unary, x: &Tensor, y: &Tensor, g: &Tensor) -> Result<Tensor> {
    match op {
        Unary::Negate => g.neg(),
        Unary::Abs => g.mul(x.unary(Unary::Sign)?),
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round => x.filled(0),
        Unary::Relu => y.less_equal(0)?.select(&0.beside(g)?, g),
        Unary::Sqrt => g.div(y.mul(2)?),
        Unary::Rsqrt => g.mul(y.square()?.mul(y)?.mul(-0.5)?),
        Unary::Exp => g.mul(y),
        Unary::Expm1 => g.mul(x.exp()?),
        Unary::Log => g.div(x),
        Unary::Log1p => g.div(x.add(1)?),
        Unary::Log2 => g.div(x.mul(LN_2)?),
        Unary::Log10 => g.div(x.mul(LN_10)?),
        Unary::Sin => g.mul(x.unary(Unary::Cos)?),
        Unary::Cos => g.mul(x.unary(Unary::Sin)?)?.neg(),
        Unary::Tan => g.mul(y.square()?.add(1)?),
        Unary::Asin => g.mul(x.square()?.sub_from(1)?.rsqrt()?),
        Unary::Acos => g.mul(x.square()?.sub_from(1)?.rsqrt()?)?.neg(),
        Unary::Atan => g.div(x.square()?.add(1)?),
        Unary::Sinh => g.mul(x.unary(Unary::Cosh)?),
        Unary::Cosh => g.mul(x.unary(Unary::Sinh)?),
        Unary::Tanh => g.mul(y.square()?.sub_from(1)?),
        Unary::Erf => g.mul(x.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)?),
        Unary::Erfc => g.mul(x.square()?.neg()?.exp()?.mul(-FRAC_2_SQRT_PI)?),
        Unary::Sigmoid => g.mul(y.mul(y.sub_from(1)?)?),
        Unary::Softplus => g.mul(x.sigmoid()?),
    }
}

/// The gradient in the result's shape, before broadcasting is undone.
fn binary_gradient(op: Binary, y: &Tensor, g: &Tensor, position: usize) -> Result<Tensor> {
    let (a, b) = (&y.inputs[0], &y.inputs[1]);
    let (own, other) = if position == 0 { (a, b) } else { (b, a) };
    let zero = || 0.beside(g);
    match (op, position) {
        (Binary::Add, _) | (Binary::Sub | Binary::Mod, 0) => Ok(g.clone()),
        (Binary::Sub, _) => g.neg(),
        (Binary::Mul, _) => g.mul(other),
        (Binary::Div, 0) => g.div(b),
        (Binary::Div, _) => g.mul(y.div(b)?)?.neg(),
        (Binary::FloorDiv, _) => g.filled(0),
        (Binary::Mod, _) => g.mul(a.floor_div(b)?)?.neg(),
        // The operand is replaced too, not only the result, so that higher orders meet no 0 * inf.
        (Binary::Pow, 0) => g.mul(b.mul(a.pow(b.equal(0)?.select(&zero()?, b.sub(1)?)?)?)?),
        (Binary::Pow, _) => {
            let is_flat = a.equal(0)?.and(b.greater_equal(0)?)?;
            g.mul(y.mul(is_flat.select(&1.beside(a)?, a)?.log()?)?)
        }
        (Binary::Atan2, _) => {
            let slope = other.div(a.square()?.add(b.square()?)?)?;
            g.mul(if position == 0 { slope } else { slope.neg()? })
        }
        (Binary::Maximum | Binary::Minimum, _) => {
            let loses = if op == Binary::Maximum { own.less(other)? } else { own.greater(other)? };
            loses.select(&zero()?, own.equal(other)?.select(&g.mul(0.5)?, g)?)
        }
        (Binary::Equal | Binary::NotEqual | Binary::Less | Binary::LessEqual, _)
        | (Binary::And | Binary::Or | Binary::Xor | Binary::Threefry, _) => {
            unreachable!("its result is no float")
        }
    }
}

fn reduce_gradient(
    op: Reduction,
    axes: Option<&[isize]>,
    x: &Tensor,
    y: &Tensor,
    g: &Tensor,
) -> Result<Tensor> {
    match op {
        Reduction::Sum => g.broadcast_to(&x.extents()),
        Reduction::Max | Reduction::Min => {
            let wins = x.equal(y)?.cast(g.dtype)?;
            wins.mul(g.div(wins.reduce(Reduction::Sum, axes)?)?)
        }
        Reduction::Prod => g.mul(products_of_others(x, axes)?),
    }
}

/// For each element, the product of the others along `axes`. It never divides, so zeros are safe.
fn products_of_others(x: &Tensor, axes: Option<&[isize]>) -> Result<Tensor> {
    let Some(axes) = axes else {
        return products_of_others(&x.reshape(&[Extent::Rest])?, Some(&[0]))?.reshape(&x.extents());
    };
    let (mut others, mut reduced) = (x.filled(1)?, x.clone());
    for &axis in axes {
        let before = |t: &Tensor| shifted(&t.scan(Reduction::Prod, axis)?, axis, 1, 1);
        others = others.mul(before(&reduced)?.mul(before(&reduced.flip(axis)?)?.flip(axis)?)?)?;
        reduced = reduced.reduce(Reduction::Prod, Some(&[axis]))?;
    }
    Ok(others)
}

/// Moves elements `by` places up an axis, or down if it is negative, and fills the gap.
fn shifted(x: &Tensor, axis: isize, by: isize, fill: i64) -> Result<Tensor> {
    let (from, to) =
        if by > 0 { ((None, Some(-by)), (Some(by), None)) } else { ((Some(-by), None), (None, Some(by))) };
    x.filled(fill)?.splice(&[(axis, x.span(axis, to.0, to.1, 1)?)], &x.narrow(axis, from.0, from.1)?)
}

fn suffix_sums(g: &Tensor, axis: isize) -> Result<Tensor> {
    g.flip(axis)?.scan(Reduction::Sum, axis)?.flip(axis)
}

/// The product before each element, times `s[i] = g[i] + x[i + 1] * s[i + 1]`. That recurrence is solved
/// by doubling, with no division, so it holds at zeros and to any order.
fn cumprod_gradient(x: &Tensor, g: &Tensor, axis: isize) -> Result<Tensor> {
    let before = shifted(&x.scan(Reduction::Prod, axis)?, axis, 1, 1)?;
    let Some(extent) = x.shape.extent(axis)? else { return cumprod_gradient_by_division(x, g, axis) };
    let (mut sums, mut factors, mut reach) = (g.clone(), shifted(x, axis, -1, 0)?, 1);
    while reach < extent as isize {
        sums = sums.add(factors.mul(shifted(&sums, axis, -reach, 0)?)?)?;
        factors = factors.mul(shifted(&factors, axis, -reach, 0)?)?;
        reach *= 2;
    }
    before.mul(sums)
}

/// For an axis of unknown extent. The first zero is set to one, and nothing after it has a gradient.
fn cumprod_gradient_by_division(x: &Tensor, g: &Tensor, axis: isize) -> Result<Tensor> {
    let is_zero = x.equal(0)?;
    let is_first_zero = is_zero.and(is_zero.scan(Reduction::Sum, axis)?.equal(1)?)?;
    let weighted = |x: &Tensor| suffix_sums(&g.mul(x.scan(Reduction::Prod, axis)?)?, axis);
    let one = 1.beside(x)?;
    is_first_zero
        .select(&weighted(&is_first_zero.select(&one, x)?)?, weighted(x)?.div(is_zero.select(&one, x)?)?)
}

fn concat_gradients(y: &Tensor, g: &Tensor, axis: isize) -> Result<Vec<Tensor>> {
    let mut known_end = Some(0);
    let mut begin = g.graph.argument(DType::I64, Scalar::Int(0))?;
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
