//! Each primitive's shape rule. The same rules run when a node is built, on what is known then, and when
//! it is planned, on the real shapes.

use smallvec::SmallVec;

use super::convolution::window_count;
use super::{ConvKind, Extent, Op, Permutation, PolarPart, Reduction, Span, Window};
use crate::array::{Shape, element_count, resolve_axes, resolve_axis};
use crate::error::{Result, bail, invalid};

type Extents = SmallVec<[Option<usize>; 4]>;

pub fn infer_shape(op: &Op, inputs: &[&Shape]) -> Result<Shape> {
    apply_rule(op, inputs)?.checked()
}

fn apply_rule(op: &Op, inputs: &[&Shape]) -> Result<Shape> {
    match op {
        Op::Constant | Op::Variable | Op::Placeholder => unreachable!("a leaf is made with its shape"),
        Op::RandomKey | Op::Literal(_) | Op::Size(_) | Op::Group => Ok(Shape::known(&[])),
        Op::Count(axes) => {
            for &axis in axes.iter().flatten() {
                inputs[0].extent(axis)?;
            }
            Ok(Shape::known(&[]))
        }
        Op::ShapeOf => Ok(Shape::from_iter([inputs[0].rank()])),
        Op::Iota(extents) => resolve_extents(extents, inputs),
        Op::Unary(_)
        | Op::Cast
        | Op::Complex
        | Op::Part(_)
        | Op::Identity
        | Op::StopGradient
        | Op::Surrogate
        | Op::Norm(_)
        | Op::CustomGradient
        | Op::Cotangent
        | Op::Transfer
        | Op::SumOverRanks(_)
        | Op::Print(_)
        | Op::Fence
        | Op::After => Ok(inputs[0].clone()),
        Op::Binary(_) | Op::Select | Op::Guard => {
            inputs[1..].iter().try_fold(inputs[0].clone(), |shape, input| shape.broadcast(input))
        }
        Op::Reshape(extents) => reshape(inputs[0], extents, inputs),
        Op::Broadcast(extents) => {
            let target = resolve_extents(extents, inputs)?;
            check_broadcasts_to(inputs[0], &target)?;
            Ok(target)
        }
        Op::SumTo(extents) => resolve_extents(extents, inputs),
        Op::ExpandDims(axis) => map_extents(inputs[0], |extents| {
            extents.insert(resolve_axis(*axis, extents.len() + 1)?, Some(1));
            Ok(())
        }),
        Op::Squeeze(axes) => squeeze(inputs[0], axes.as_deref()),
        Op::Permute(permutation) => permute(inputs[0], permutation),
        Op::Slice(spans) => slice(spans, inputs),
        Op::UpdateSlice(spans) => update(inputs[0], &slice(spans, inputs)?, inputs[1]),
        Op::Concat(axis) => concat(*axis, inputs),
        Op::Unfold(window) => unfold(inputs[0], window),
        Op::Fold(_) => Ok(inputs[1].clone()),
        Op::Reduce(op, axes) => reduce(*op, inputs[0], axes.as_deref()),
        Op::Scan(_, axis) | Op::ArgSort { axis, .. } => inputs[0].extent(*axis).map(|_| inputs[0].clone()),
        Op::Normalise(normalisation, part) => {
            let rows = reduce(Reduction::Sum, inputs[0], normalisation.along.axes.as_deref())?;
            Ok(if *part == PolarPart::Length { rows } else { inputs[0].clone() })
        }
        Op::Matmul => matmul(inputs[0], inputs[1]),
        Op::Convolve(conv, ConvKind::Forward) => conv.output_shape(inputs[0], inputs[1]),
        Op::Convolve(conv, ConvKind::BackwardData) => conv.images_shape(inputs[2], inputs[0], inputs[1]),
        Op::Convolve(..) => Ok(inputs[2].clone()),
        Op::Attention(rule, part) => rule.shape_of(*part, inputs),
        Op::Linalg(routine) => routine.shape(inputs),
        Op::Factor(routine, position) => Ok(routine.result_shapes(inputs)?.swap_remove(*position)),
        Op::Fourier(transform) => map_extents(inputs[0], |extents| {
            let axis = resolve_axis(transform.axis, extents.len())?;
            extents[axis] = extents[axis].map(|len| transform.output_len(len)).transpose()?;
            Ok(())
        }),
        Op::Unpack(block_type) => map_extents(inputs[0], |extents| {
            let last = resolve_axis(-1, extents.len())?;
            extents[last] = extents[last].map(|bytes| block_type.elements_in(bytes));
            Ok(())
        }),
        Op::TopK(_) => Ok(inputs[1].clone()),
        Op::Gather { axis, along } => gather(inputs[0], inputs[1], *axis, *along),
        Op::ScatterAdd { axis, along } => {
            update(inputs[0], &gather(inputs[0], inputs[1], *axis, *along)?, inputs[2])
        }
        Op::Host(_) => Ok(Shape::from_iter([None])),
        Op::Assign(Some(_)) => update(inputs[0], inputs[0], inputs[1]),
        Op::Assign(None) if inputs[0].may_equal(inputs[1]) || inputs[1].rank() == Some(0) => {
            Ok(inputs[0].clone())
        }
        Op::Assign(None) => {
            bail!("a value of shape {} cannot be assigned to a variable of shape {}", inputs[1], inputs[0])
        }
        Op::Custom(call, output) => call.output_shape(*output, inputs),
        Op::Cond => cond(inputs),
        Op::Loop(_) | Op::LoopResult(_) => unreachable!("its shape is its body's, and no plan has it"),
        Op::StackRow(_) => Ok(inputs[0].with_leading(inputs[2].extent(0)?)),
    }
}

/// Changes the extents, if the rank is known.
fn map_extents(shape: &Shape, change: impl FnOnce(&mut Extents) -> Result<()>) -> Result<Shape> {
    let Some(mut extents) = shape.extents().map(Extents::from_slice) else { return Ok(Shape::UNKNOWN) };
    change(&mut extents)?;
    Ok(extents.into())
}

fn check_broadcasts_to(shape: &Shape, target: &Shape) -> Result<()> {
    match shape.broadcast(target) {
        Ok(joint) if joint.may_equal(target) => Ok(()),
        _ => bail!("the shape {shape} cannot be broadcast to {target}"),
    }
}

/// The shape of `base` after `values` are broadcast into a region of it.
fn update(base: &Shape, region: &Shape, values: &Shape) -> Result<Shape> {
    check_broadcasts_to(values, region)?;
    Ok(base.clone())
}

fn resolve_extents(extents: &[Extent<usize>], inputs: &[&Shape]) -> Result<Shape> {
    let mut resolved = Extents::new();
    for extent in extents {
        match *extent {
            Extent::Fixed(extent) => resolved.push(Some(extent)),
            Extent::Rest => bail!("an extent of -1 has a meaning only in `reshape`"),
            Extent::Value(_) => resolved.push(None),
            Extent::Along(input, axis, padding) => {
                resolved.push(inputs[input].extent(axis)?.map(|extent| extent.saturating_add(padding)));
            }
            Extent::All(input) => match inputs[input].extents() {
                Some(all) => resolved.extend_from_slice(all),
                None => return Ok(Shape::UNKNOWN),
            },
        }
    }
    Ok(resolved.into())
}

fn reshape(source: &Shape, extents: &[Extent<usize>], inputs: &[&Shape]) -> Result<Shape> {
    // The extents before a -1, and those after it if there is one.
    let mut sides = extents.split(|extent| *extent == Extent::Rest);
    let before = resolve_extents(sides.next().expect("split gives a part"), inputs)?;
    let after = sides.next().map(|side| resolve_extents(side, inputs)).transpose()?;
    if sides.next().is_some() {
        bail!("only one extent may be -1");
    }
    let with_rest = |rest: Option<usize>| {
        let Some(after) = &after else { return before.clone() };
        let (Some(before), Some(after)) = (before.extents(), after.extents()) else { return Shape::UNKNOWN };
        before.iter().chain([&rest]).chain(after).copied().collect()
    };
    let Some(size) = source.size() else { return Ok(with_rest(None)) };
    let Some(given_dims) = with_rest(Some(1)).dims() else { return Ok(with_rest(None)) };
    let given = element_count(&given_dims)?;
    match after {
        None if given == size => Ok(before),
        Some(_) if given > 0 && size % given == 0 => Ok(with_rest(Some(size / given))),
        _ => {
            let target = with_rest(None).to_string().replace('?', "-1");
            bail!("the shape {source} has {size} elements, and cannot become {target}")
        }
    }
}

fn squeeze(shape: &Shape, axes: Option<&[isize]>) -> Result<Shape> {
    let Some(extents) = shape.extents() else { return Ok(Shape::UNKNOWN) };
    let is_dropped = match axes {
        Some(axes) => resolve_axes(axes, extents.len())?,
        None if extents.contains(&None) => return Ok(Shape::UNKNOWN),
        None => extents.iter().map(|extent| *extent == Some(1)).collect(),
    };
    for (axis, extent) in extents.iter().enumerate() {
        if is_dropped[axis] && extent.is_some_and(|extent| extent != 1) {
            bail!("axis {axis} of the shape {shape} cannot be dropped, since its extent is not 1");
        }
    }
    Ok((0..extents.len()).filter(|&axis| !is_dropped[axis]).map(|axis| extents[axis]).collect())
}

fn permute(shape: &Shape, permutation: &Permutation) -> Result<Shape> {
    match (shape.extents(), permutation) {
        (Some(extents), _) => {
            Ok(permutation.order(extents.len())?.into_iter().map(|axis| extents[axis]).collect())
        }
        (None, Permutation::Order(order)) => Ok(order.iter().map(|_| None).collect()),
        (None, _) => Ok(Shape::UNKNOWN),
    }
}

/// The first position and the length of Python's `start:stop:step`.
pub fn resolve_range(
    start: Option<isize>,
    stop: Option<isize>,
    step: isize,
    extent: usize,
) -> (usize, usize) {
    let extent = extent as isize;
    let (lowest, highest) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
    let clamp = |bound: isize| {
        let from_start = if bound < 0 { bound + extent } else { bound };
        from_start.clamp(lowest, highest)
    };
    let (first, last) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
    let begin = start.map_or(first, clamp);
    let end = stop.map_or(last, clamp);
    let distance = ((end - begin) * step.signum()).max(0) as usize;
    let len = distance.div_ceil(step.unsigned_abs());
    (if len == 0 { 0 } else { begin as usize }, len)
}

fn slice(spans: &[(isize, Span<usize>)], inputs: &[&Shape]) -> Result<Shape> {
    map_extents(inputs[0], |extents| {
        for (axis, span) in spans {
            let position = resolve_axis(*axis, extents.len())?;
            extents[position] = match span {
                Span::Range { start, stop, step } => {
                    extents[position].map(|n| resolve_range(*start, *stop, *step, n).1)
                }
                Span::Counted { begin, .. } if inputs[*begin].size().is_some_and(|size| size != 1) => {
                    bail!("a slice must begin at a scalar, not at a tensor of shape {}", inputs[*begin])
                }
                Span::Counted { len, .. } => {
                    let len = resolve_extents(std::slice::from_ref(len), inputs)?.extent(0)?;
                    if let (Some(len), Some(extent)) = (len, extents[position])
                        && len > extent
                    {
                        bail!("{len} elements are out of range for axis {axis} of extent {extent}");
                    }
                    len
                }
            };
        }
        Ok(())
    })
}

fn concat(axis: isize, inputs: &[&Shape]) -> Result<Shape> {
    let Some(first) = inputs.iter().find(|shape| shape.rank().is_some()) else { return Ok(Shape::UNKNOWN) };
    map_extents(first, |joined| {
        let position = resolve_axis(axis, joined.len())?;
        joined[position] = Some(0);
        for shape in inputs {
            let unknown = vec![None; joined.len()];
            let extents = shape.extents().unwrap_or(&unknown);
            let mismatch = || invalid!("shapes {first} and {shape} cannot be joined along axis {axis}");
            if extents.len() != joined.len() {
                return Err(mismatch());
            }
            for (at, (joined, extent)) in joined.iter_mut().zip(extents).enumerate() {
                *joined = match (*joined, *extent) {
                    (a, b) if at == position => a.zip(b).map(|(a, b)| a.saturating_add(b)),
                    (Some(a), Some(b)) if a != b => return Err(mismatch()),
                    (a, b) => a.or(b),
                };
            }
        }
        Ok(())
    })
}

fn unfold(shape: &Shape, window: &Window) -> Result<Shape> {
    map_extents(shape, |extents| {
        let position = resolve_axis(window.axis as isize, extents.len())?;
        let count = |extent| window_count(extent, window.size, window.stride);
        extents[position] = extents[position].map(count).transpose()?;
        extents.insert(position + 1, Some(window.size));
        Ok(())
    })
}

fn reduce(op: Reduction, shape: &Shape, axes: Option<&[isize]>) -> Result<Shape> {
    map_extents(shape, |extents| {
        let is_reduced = match axes {
            Some(axes) => resolve_axes(axes, extents.len())?,
            None => vec![true; extents.len()],
        };
        for (extent, is_reduced) in extents.iter_mut().zip(is_reduced) {
            if !is_reduced {
                continue;
            }
            if *extent == Some(0) && matches!(op, Reduction::Max | Reduction::Min) {
                bail!("an empty axis of the shape {shape} has no largest or smallest element");
            }
            *extent = Some(1);
        }
        Ok(())
    })
}

fn matmul(left: &Shape, right: &Shape) -> Result<Shape> {
    let (Some(a), Some(b)) = (left.extents(), right.extents()) else { return Ok(Shape::UNKNOWN) };
    let ([a_batch @ .., rows, a_inner], [b_batch @ .., b_inner, columns]) = (a, b) else {
        bail!("shapes {left} and {right} are not both matrices; a vector's placeholder needs a shape");
    };
    if let (Some(a_inner), Some(b_inner)) = (a_inner, b_inner)
        && a_inner != b_inner
    {
        bail!("shapes {left} and {right} cannot be multiplied: {a_inner} columns against {b_inner} rows");
    }
    let a_batch: Shape = a_batch.iter().copied().collect();
    let b_batch: Shape = b_batch.iter().copied().collect();
    let batch = a_batch
        .broadcast(&b_batch)
        .map_err(|_| invalid!("the batch axes of the shapes {left} and {right} do not broadcast together"))?;
    map_extents(&batch, |extents| {
        extents.extend([*rows, *columns]);
        Ok(())
    })
}

fn gather(source: &Shape, indices: &Shape, axis: isize, along: bool) -> Result<Shape> {
    let Some(index_extents) = indices.extents() else { return Ok(Shape::UNKNOWN) };
    let shape = map_extents(source, |extents| {
        let position = resolve_axis(axis, extents.len())?;
        if along && index_extents.len() != extents.len() {
            bail!("indices of shape {indices} must have as many axes as the tensor, of shape {source}");
        }
        // Along an axis, the 1 is broadcast to the indices' extent below.
        let replacement = if along { &[Some(1)] } else { index_extents };
        extents.remove(position);
        extents.insert_from_slice(position, replacement);
        Ok(())
    })?;
    if !along {
        return Ok(shape);
    }
    shape
        .broadcast(indices)
        .map_err(|_| invalid!("indices of shape {indices} do not fit a tensor of shape {source}"))
}

fn cond(inputs: &[&Shape]) -> Result<Shape> {
    if inputs[0].size().is_some_and(|size| size != 1) {
        bail!(
            "the predicate must be one boolean, not a tensor of shape {}; `where` chooses by element",
            inputs[0]
        );
    }
    Ok(match (inputs[1].extents(), inputs[2].extents()) {
        (Some(a), Some(b)) if a.len() == b.len() => {
            a.iter().zip(b).map(|(a, b)| if a == b { *a } else { None }).collect()
        }
        _ => Shape::UNKNOWN,
    })
}
