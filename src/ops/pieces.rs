//! Taking tensors apart and putting them together.

use super::shape::flatten;
use crate::array::{DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, HostOp, Op, Operand, Reduction, Span, Tensor, promote};

/// Each piece is a few nodes, which take about a kilobyte.
const MOST_PIECES: usize = 1 << 21;

fn checked_pieces(count: usize) -> Result<usize> {
    if count > MOST_PIECES {
        bail!("a tensor can be cut into {MOST_PIECES} pieces at most, not {count}");
    }
    Ok(count)
}

pub fn stack(parts: &[Tensor], axis: isize) -> Result<Tensor> {
    if let Some(odd) = parts.iter().find(|part| !part.shape.may_equal(&parts[0].shape)) {
        bail!("shapes {} and {} differ, so they cannot be stacked", parts[0].shape, odd.shape);
    }
    let parts = promote(&parts.iter().collect::<Vec<_>>())?;
    Tensor::concat(&parts.iter().map(|part| part.expand_dims(axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// One position along an axis, without that axis.
pub fn pick(x: &Tensor, axis: isize, position: isize) -> Result<Tensor> {
    x.slice(&[(axis, position_span(x, axis, position)?)])?.squeeze(Some(&[axis]))
}

pub fn position_span(x: &Tensor, axis: isize, position: isize) -> Result<Span<Tensor>> {
    if let Some(extent) =
        x.shape.extent(axis)?.filter(|&extent| !(-(extent as isize)..extent as isize).contains(&position))
    {
        bail!("index {position} is out of range for axis {axis} of extent {extent}");
    }
    Span::at(&x.graph, position, 1)
}

pub fn unstack(x: &Tensor, axis: isize) -> Result<Vec<Tensor>> {
    (0..checked_pieces(x.extent(axis)?)?).map(|position| pick(x, axis, position as isize)).collect()
}

pub fn split_evenly(x: &Tensor, count: usize, axis: isize) -> Result<Vec<Tensor>> {
    let extent = x.extent(axis)?;
    if checked_pieces(count)? == 0 || extent % count != 0 {
        bail!("an axis of extent {extent} cannot be split into {count} equal parts");
    }
    split(x, &vec![(extent / count) as isize; count], axis)
}

/// One of the sizes may be -1, for what the others leave.
pub fn split(x: &Tensor, sizes: &[isize], axis: isize) -> Result<Vec<Tensor>> {
    let extent = x.extent(axis)? as isize;
    let left = extent
        - sizes.iter().filter(|size| **size >= 0).fold(0, |sum: isize, size| sum.saturating_add(*size));
    let open: Vec<isize> = sizes.iter().copied().filter(|size| *size < 0).collect();
    if !(open.is_empty() && left == 0 || open == [-1] && left >= 0) {
        bail!("the sizes {sizes:?} do not add up to the extent {extent}");
    }
    let mut end = 0;
    let part = |&size: &isize| {
        let begin = end;
        end += if size < 0 { left } else { size };
        x.narrow(axis, Some(begin), Some(end))
    };
    sizes.iter().map(part).collect()
}

fn span_from(x: &Tensor, axis: isize, begin: &Tensor, len: Extent<Tensor>) -> Result<(isize, Span<Tensor>)> {
    if begin.dtype.kind() != Kind::Int {
        bail!("`begin` must hold integers, not {}", begin.dtype);
    }
    if let (Some(plain), Extent::Fixed(len), Some(extent)) = (begin.plain(), &len, x.shape.extent(axis)?) {
        let (given, extent) = (plain.get(0).as_int(), extent as i128);
        if given < -extent || given + if given < 0 { extent } else { 0 } + *len as i128 > extent {
            bail!("a slice of {len} from {given} is out of range for axis {axis} of extent {extent}");
        }
    }
    Ok((axis, Span::Counted { begin: begin.clone(), len, step: 1 }))
}

fn check_one_for_each_axis(x: &Tensor, name: &str, count: usize) -> Result<()> {
    if x.shape.rank().is_some_and(|rank| rank != count) {
        bail!("`{name}` needs an entry for each axis of the shape {}, not {count}", x.shape);
    }
    Ok(())
}

/// A size of -1 takes the rest of the axis.
pub fn slice(x: &Tensor, begins: &[Tensor], sizes: &[isize]) -> Result<Tensor> {
    check_one_for_each_axis(x, "begin", begins.len())?;
    check_one_for_each_axis(x, "size", sizes.len())?;
    let span = |(axis, (begin, &size)): (isize, (&Tensor, &isize))| match (size, begin.plain()) {
        (0.., _) => span_from(x, axis, begin, Extent::Fixed(size as usize)),
        (-1, Some(plain)) => {
            span_from(x, axis, begin, Extent::Fixed(0))?;
            Ok((axis, x.span(axis, Some(plain.get(0).as_int() as isize), None, 1)?))
        }
        (-1, None) => bail!("a size of -1 needs a plain number to begin at"),
        _ => bail!("a size cannot be {size}"),
    };
    x.slice(&(0..).zip(begins.iter().zip(sizes)).map(span).collect::<Result<Vec<_>>>()?)
}

pub fn update_slice(x: &Tensor, update: &Tensor, begins: &[Tensor]) -> Result<Tensor> {
    check_one_for_each_axis(x, "begin", begins.len())?;
    let update = &update.assuming_rank(begins.len())?;
    if update.rank()? != begins.len() {
        bail!(
            "an update of shape {} must have as many axes as the tensor, of shape {}",
            update.shape,
            x.shape
        );
    }
    let spans =
        (0..).zip(begins).map(|(axis, begin)| span_from(x, axis, begin, update.extent_along(axis, 0)));
    x.splice(&spans.collect::<Result<Vec<_>>>()?, update)
}

pub fn gather(x: &Tensor, indices: &Tensor, axis: isize) -> Result<Tensor> {
    x.gather(&x.checked_indices(indices, axis)?, axis, false)
}

pub fn true_positions(mask: &Tensor) -> Result<Tensor> {
    mask.graph.build(Op::Host(HostOp::TruePositions), DType::I64, [mask.cast(DType::Bool)?])
}

/// `x` with as many leading axes joined into one as `leading` has, after a check that their extents match.
pub fn joined_like(x: &Tensor, leading: &Tensor) -> Result<Tensor> {
    let (count, extents) = (leading.rank()?, x.extents());
    let own: crate::array::Shape = x.shape.extents().unwrap_or(&[]).iter().take(count).copied().collect();
    if x.rank()? < count || !own.may_equal(&leading.shape) {
        bail!("the shape {} does not match the leading axes of the shape {}", leading.shape, x.shape);
    }
    x.reshape(&[&flatten(leading, 0)?.extents(), &extents[count..]].concat())
}

pub fn select_by_mask(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    joined_like(x, mask)?.gather(&true_positions(mask)?, 0, false)
}

/// `x` with the rows at checked `indices`, a vector, replaced. Where an index repeats, the last row wins.
pub fn replace_rows(x: &Tensor, indices: &Tensor, rows: &Tensor) -> Result<Tensor> {
    if indices.shape.size() == Some(0) {
        return Ok(x.clone());
    }
    let order = indices.argsort(0)?;
    let sorted = indices.gather(&order, 0, false)?;
    let next = sorted
        .filled(-1)?
        .splice(&[(0, sorted.span(0, None, Some(-1), 1)?)], &sorted.narrow(0, Some(1), None)?)?;
    let claims = sorted.not_equal(next)?.select(&order.add(1)?, 0)?;
    let writer = x
        .positions(0)?
        .reshape(&[x.extent_along(0, 0)])?
        .filled(0)?
        .scatter_add(&sorted, &claims, 0, false)?;
    let source = writer
        .equal(0)?
        .select(&x.graph.iota(&writer.extents())?, writer.sub(1)?.add(x.count(Some(&[0]))?)?)?;
    Tensor::concat(&[x.clone(), rows.cast_to_store_in(x)?], 0)?.gather(&source, 0, false)
}

pub fn dynamic_partition(x: &Tensor, partitions: &Tensor, count: usize) -> Result<Vec<Tensor>> {
    let members = super::nn::class_mask(partitions, Extent::Fixed(checked_pieces(count)?))?;
    (0..count).map(|part| select_by_mask(x, &pick(&members, -1, part as isize)?)).collect()
}

pub fn dynamic_stitch(indices: &[Tensor], parts: &[Tensor]) -> Result<Tensor> {
    if indices.len() != parts.len() {
        bail!("there are {} tensors of indices for {} of data", indices.len(), parts.len());
    }
    let rows = parts.iter().zip(indices).map(|(part, indices)| joined_like(part, indices));
    let rows = Tensor::concat(&rows.collect::<Result<Vec<_>>>()?, 0)?;
    let flat = indices
        .iter()
        .map(|part| if part.shape.size() == Some(0) { part.cast(DType::I64) } else { Ok(part.clone()) });
    let indices = Tensor::concat(&flat.map(|part| flatten(&part?, 0)).collect::<Result<Vec<_>>>()?, 0)?;
    let none = rows.graph.argument(DType::I64, Scalar::Int(-1))?.expand_dims(0)?;
    let count =
        Tensor::concat(&[indices.cast(DType::I64)?, none], 0)?.reduce(Reduction::Max, None)?.add(1)?;
    let mut extents = rows.extents();
    extents[0] = Extent::Value(count);
    let blank = rows.blank()?.broadcast_to(&extents)?;
    replace_rows(&blank, &blank.checked_indices(&indices, 0)?, &rows)
}

/// The values of `x` that `y` lacks, in order, and their positions.
pub fn setdiff1d(x: &Tensor, y: &Tensor) -> Result<Vec<Tensor>> {
    if let Some(odd) = [x, y].into_iter().find(|t| t.shape.rank().is_some_and(|rank| rank != 1)) {
        bail!("it takes vectors, not the shape {}", odd.shape);
    }
    let positions = x.graph.build(Op::Host(HostOp::MissingPositions), DType::I64, promote(&[x, y])?)?;
    Ok(vec![x.gather(&positions, 0, false)?, positions])
}

pub fn invert_permutation(x: &Tensor) -> Result<Tensor> {
    let x = &x.assuming_rank(1)?;
    if x.rank()? != 1 {
        bail!("it takes a vector, not the shape {}", x.shape);
    }
    let (indices, positions) = (x.checked_indices(x, 0)?, x.positions(0)?);
    let zeros = positions.filled(0)?;
    let is_hit_once = zeros.scatter_add(&indices, &1.beside(&zeros)?, 0, false)?.equal(1)?;
    let message = "the values are no permutation: {} does not occur exactly once".into();
    let inverse = zeros.scatter_add(&indices, &positions, 0, false)?;
    is_hit_once.select(&inverse, &positions)?.guard(&is_hit_once, message)?.cast(x.dtype)
}
