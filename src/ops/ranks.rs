//! Exchanges between the ranks of an MPI job. Each is built on one primitive, the sum, and so has a gradient.

use super::in_full_precision;
use super::optimizer::check_pair;
use super::reduce::Over;
use crate::array::{DType, Dims, Kind, Scalar};
use crate::error::{Error, Result, bail};
use crate::graph::{Exchange, Extent, Op, Reduction, Tensor};
use crate::world;

/// Gradients are exchanged together up to this size, since each exchange waits for the device and the ranks.
const BUCKET_BYTES: usize = 16 << 20;

/// In the tensor's own dtype.
fn summed(x: &Tensor, exchange: Exchange) -> Result<Tensor> {
    if x.dtype == DType::Text {
        return Err(Error::DType { op: Op::SumOverRanks(exchange).name(), dtype: x.dtype });
    }
    if world::size() == 1 {
        return Ok(x.clone());
    }
    let wide = x.dtype.compute_type().dtype();
    x.graph.build(Op::SumOverRanks(exchange), wide, [x.cast(wide)?])?.cast(x.dtype)
}

/// For each of `ranks`, that rank's `x`. The others add -0, which changes no number.
fn taken_from(x: &Tensor, ranks: &Tensor, exchange: Exchange) -> Result<Tensor> {
    let nothing = match x.dtype.kind() {
        Kind::Text => return summed(x, exchange),
        Kind::Float => Scalar::Float(-0.0),
        Kind::Bool | Kind::Int => Scalar::Int(0),
    };
    summed(&ranks.equal(world::rank() as i64)?.select(x, x.graph.literal(x.dtype, nothing)?)?, exchange)
}

pub fn all_reduce(x: &Tensor, op: Reduction) -> Result<Tensor> {
    match (op, x.dtype.kind()) {
        (Reduction::Sum, Kind::Bool | Kind::Int) => summed(&x.cast(DType::I64)?, Exchange::Sum),
        (Reduction::Sum, _) => summed(x, Exchange::Sum),
        _ => {
            let ranks = x.graph.iota(&[Extent::Fixed(world::size())])?;
            Over::axes(&[-1]).reduce(op, &taken_from(&x.expand_dims(-1)?, &ranks, Exchange::Gather(op))?)
        }
    }
}

pub fn mean(x: &Tensor, exchange: Exchange) -> Result<Tensor> {
    in_full_precision(x, |x| summed(x, exchange)?.div(world::size() as i64))
}

pub fn broadcast(x: &Tensor, root: usize) -> Result<Tensor> {
    if root >= world::size() {
        bail!("there is no rank {root} in a world of {}", world::size());
    }
    taken_from(x, &x.graph.argument(DType::I64, Scalar::Int(root as i128))?, Exchange::Broadcast(root))
}

/// Replaces each gradient by its mean over the ranks.
pub fn average_gradients(pairs: &[(Tensor, Tensor)]) -> Result<Vec<(Tensor, Tensor)>> {
    let mut flat = Vec::with_capacity(pairs.len());
    for (gradient, variable) in pairs {
        check_pair(gradient, variable)?;
        let dims = variable.shape.dims().expect("a variable's shape is known");
        let wide = gradient.cast(variable.dtype.compute_type().dtype())?;
        flat.push((wide.reshape(&[Extent::Fixed(dims.iter().product())])?, dims));
    }
    let (mut means, mut rest) = (Vec::with_capacity(pairs.len()), &flat[..]);
    while !rest.is_empty() {
        let (bucket, later) = rest.split_at(bucket_len(rest));
        let parts: Vec<Tensor> = bucket.iter().map(|(part, _)| part.clone()).collect();
        let (joined, mut end) = (mean(&Tensor::concat(&parts, 0)?, Exchange::Gradients)?, 0);
        for (_, dims) in bucket {
            let begin = end;
            end += dims.iter().product::<usize>() as isize;
            means.push(joined.narrow(0, Some(begin), Some(end))?.reshape(&Extent::fixed(dims))?);
        }
        rest = later;
    }
    Ok(means.into_iter().zip(pairs.iter().map(|(_, variable)| variable.clone())).collect())
}

/// How many of the first parts share a bucket.
fn bucket_len(parts: &[(Tensor, Dims)]) -> usize {
    let (dtype, mut bytes) = (parts[0].0.dtype, 0);
    let fits = |(part, dims): &&(Tensor, Dims)| {
        bytes += dims.iter().product::<usize>() * dtype.width();
        part.dtype == dtype && bytes <= BUCKET_BYTES
    };
    parts.iter().take_while(fits).count().max(1)
}
