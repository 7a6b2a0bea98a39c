//! Rotary position embeddings (RoPE), which turn pairs of channels by angles in proportion to their position.

use super::in_full_precision;
use crate::array::{Array, DType};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor, Unary};

/// How many pairs the last axis holds.
fn pair_count(x: &Tensor) -> Result<usize> {
    if x.rank()? == 0 || x.extent(-1)? % 2 != 0 {
        bail!("it turns pairs, so the last axis must have an even extent, but the shape is {}", x.shape);
    }
    Ok(x.extent(-1)? / 2)
}

/// The usual frequencies, `base ** (-2 * i / depth)`. The host computes them, since a position magnifies the
/// error of a device's `pow`.
pub fn frequencies(x: &Tensor, base: f64) -> Result<Tensor> {
    if !(base > 0.0 && base.is_finite()) {
        bail!("`base` must be a finite number above 0, not {base}");
    }
    let pairs = pair_count(x)?;
    let exact = Array::filled_by(DType::F64, &[pairs], |bytes| {
        for (pair, frequency) in bytemuck::cast_slice_mut(bytes).iter_mut().enumerate() {
            *frequency = base.powf(-(pair as f64) / pairs as f64);
        }
        Ok(())
    })?;
    Ok(x.graph.constant(exact.convert(x.upcast()?.dtype)?))
}

/// A pair is two neighbours if `is_interleaved`, and else one channel from each half.
pub fn rope(x: &Tensor, positions: &Tensor, frequencies: &Tensor, is_interleaved: bool) -> Result<Tensor> {
    let pairs = pair_count(x)?;
    if frequencies.rank()? != 1 || frequencies.extent(0)? != pairs {
        bail!("the shape {} needs {pairs} frequencies, not the shape {}", x.shape, frequencies.shape);
    }
    check_positions(x, positions)?;
    in_full_precision(x, |x| {
        let angles = positions.cast(x.dtype)?.expand_dims(-1)?.mul(frequencies.cast(x.dtype)?)?;

        // With an axis for the two members of a pair, the rotation is one elementwise formula and no concat.
        let (member_axis, last_two) = if is_interleaved { (-1, [pairs, 2]) } else { (-2, [2, pairs]) };
        let mut extents = x.extents();
        extents.pop();
        extents.extend(Extent::fixed(&last_two));
        let members = x.reshape(&extents)?;

        let cosines = angles.unary(Unary::Cos)?.expand_dims(member_axis)?;
        let sines = angles.unary(Unary::Sin)?.expand_dims(member_axis)?;
        let is_first = members.iota_along(member_axis)?.equal(0)?;
        let signed_sines = is_first.select(&sines.neg()?, &sines)?;
        let turned = members.mul(cosines)?.add(members.flip(member_axis)?.mul(signed_sines)?)?;
        turned.reshape(&x.extents())
    })
}

/// The positions must broadcast to the axes before the last, without adding to them.
fn check_positions(x: &Tensor, positions: &Tensor) -> Result<()> {
    let rank = positions.rank()?;
    let mut fits = rank < x.rank()?;
    for back in 1..=rank.min(x.rank()? - 1) as isize {
        let extents = positions.shape.extent(-back)?.zip(x.shape.extent(-back - 1)?);
        fits &= extents.is_none_or(|(given, needed)| given == 1 || given == needed);
    }
    if !fits {
        bail!(
            "positions of shape {} do not broadcast to the shape {} without its last axis",
            positions.shape,
            x.shape
        );
    }
    Ok(())
}
