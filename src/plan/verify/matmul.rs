//! Verifies a matmul. An operand with bounds may address far outside its buffer, so long as it does not
//! wherever the bounds hold.

use std::iter::once;
use std::ops::RangeInclusive;

use super::region::Region;
use super::{Verdict, Verifier, Written, check_within, ensure};
use crate::array::DType;
use crate::plan::{IndexMap, Kernel, Matmul, Operand, StridedAxes};

impl Verifier<'_> {
    pub(super) fn matmul(&self, matmul: &Matmul, epilogue: &Kernel) -> Verdict<Vec<Written>> {
        let Matmul { batch, m, n, k, split_k, dtype, ref operands } = *matmul;
        ensure!(matches!(dtype, DType::F32 | DType::F64), "a matmul cannot sum in {dtype}");
        ensure!(![batch, m, n, k, split_k].contains(&0), "the matmul is empty");
        let is_aligned = split_k >= k || split_k.is_multiple_of(Matmul::SPLIT_K_ALIGNMENT);
        ensure!(is_aligned, "a tile would cross the end of a slice of {split_k}");
        let covers_result = epilogue.size() == matmul.products() * m * n && !epilogue.reduces();
        ensure!(covers_result, "the epilogue needs one point for each element of the result");

        for (operand, outer) in operands.iter().zip([m, n]) {
            let spec = self.elements_of(operand.buffer, operand.block_type)?;
            ensure!(
                spec.dtype.compute_type().dtype() == dtype,
                "b{} is not summed in {dtype}",
                operand.buffer
            );
            let has_shape = |map: &IndexMap| dimensions(map).map(StridedAxes::len) == [batch, outer, k];
            ensure!(index_maps(operand).all(has_shape), "an operand does not have the matmul's shape");
            if let Some(addresses) = addresses_read(operand, self.starts(&operand.start)?)? {
                check_within(addresses, operand.buffer, spec)?;
            }
        }
        self.kernel(epilogue, Some(dtype.compute_type()))
    }
}

fn dimensions(map: &IndexMap) -> [&StridedAxes; 3] {
    [&map.batch, &map.outer, &map.inner]
}

/// That of the address, and then that of each bound.
fn index_maps(operand: &Operand) -> impl Iterator<Item = &IndexMap> {
    once(&operand.address).chain(operand.bounds.iter().map(|bound| &bound.index))
}

/// An axis along which the address and every bound's index step evenly.
struct CommonAxis {
    extent: usize,
    address_stride: isize,
    bound_strides: Vec<isize>,
}

/// Each index map has coalesced its axes in its own way, so this cuts a dimension wherever any map does.
fn common_axes(operand: &Operand) -> Verdict<Vec<CommonAxis>> {
    let mut axes = Vec::new();
    for dimension in 0..3 {
        let maps: Vec<&StridedAxes> = index_maps(operand).map(|map| dimensions(map)[dimension]).collect();
        // The positions at which some map first steps along another axis, and the end.
        let mut cuts = vec![1];
        for map in &maps {
            let mut position = 1;
            for (extent, _) in map.0.iter().rev() {
                position *= extent;
                cuts.push(position);
            }
        }
        cuts.sort_unstable();
        cuts.dedup();
        for (&cut, &next) in cuts.iter().zip(&cuts[1..]) {
            ensure!(next.is_multiple_of(cut), "a bound's axes do not nest with the address's");
            axes.push(CommonAxis {
                extent: next / cut,
                address_stride: maps[0].offset_of(cut),
                bound_strides: maps[1..].iter().map(|map| map.offset_of(cut)).collect(),
            });
        }
    }
    Ok(axes)
}

/// A range that holds every address at which the bounds hold. `None` if they hold nowhere.
///
/// A bounded index is usually a coordinate of the tensor, so the address is a multiple of it plus other
/// terms. That multiple is taken out of the strides, and put back over only the index's allowed values.
fn addresses_read(operand: &Operand, mut addresses: Region) -> Verdict<Option<RangeInclusive<i128>>> {
    let mut axes = common_axes(operand)?;
    for (position, bound) in operand.bounds.iter().enumerate() {
        let offset = bound.offset as i128;
        let index_axes = axes.iter().map(|axis| (axis.extent, axis.bound_strides[position]));
        let (low, high) = Region::point(offset).along(index_axes).range().into_inner();
        let allowed = low.max(0) - offset..=high.min(bound.limit as i128 - 1) - offset;
        if allowed.is_empty() {
            return Ok(None);
        }
        let Some(multiple) = multiple_of_index(&axes, position) else { continue };
        for axis in &mut axes {
            axis.address_stride -= multiple * axis.bound_strides[position];
        }
        addresses.add_term(allowed, multiple as i128);
    }
    Ok(Some(addresses.along(axes.iter().map(|axis| (axis.extent, axis.address_stride))).range()))
}

/// The ratio of the address's strides to a bound's, if it is the same along all axes that move the bound.
fn multiple_of_index(axes: &[CommonAxis], bound: usize) -> Option<isize> {
    let mut moving = axes.iter().filter(|axis| axis.bound_strides[bound] != 0).peekable();
    let first = moving.peek()?;
    let multiple = first.address_stride / first.bound_strides[bound];
    moving.all(|axis| axis.address_stride == multiple * axis.bound_strides[bound]).then_some(multiple)
}
