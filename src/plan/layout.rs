//! Strided addressing: where in a buffer each point of an index space lies.
//!
//! Every load and store has a [`Layout`], and a view of a tensor is only a change to it.

use std::ops::Range;

use smallvec::SmallVec;

use super::ParamId;

type Strides = SmallVec<[isize; 4]>;

/// `offset + Σ coordinate × stride + Σ parameter × step`, in elements. An axis of extent 1 has stride 0, so
/// that layouts that address alike are equal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: isize,
    pub strides: Strides,
    pub dynamic_offsets: Vec<(ParamId, isize)>,
}

/// Extents and strides, outermost first, with neighbours that step evenly coalesced into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StridedAxes(pub SmallVec<[(usize, isize); 4]>);

impl StridedAxes {
    pub fn new(axes: impl IntoIterator<Item = (usize, isize)>) -> StridedAxes {
        let mut coalesced: SmallVec<[(usize, isize); 4]> = SmallVec::new();
        for (extent, stride) in axes.into_iter().filter(|(extent, _)| *extent != 1) {
            match coalesced.last_mut() {
                Some((outer_extent, outer_stride)) if *outer_stride == stride * extent as isize => {
                    *outer_extent *= extent;
                    *outer_stride = stride;
                }
                _ => coalesced.push((extent, stride)),
            }
        }
        StridedAxes(coalesced)
    }

    /// How many positions it has.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(extent, _)| extent).product()
    }

    /// Visits each run along the innermost axis: its places among `positions`, first offset and stride.
    #[inline(always)]
    pub fn for_each_run(&self, positions: Range<usize>, mut visit: impl FnMut(Range<usize>, isize, isize)) {
        // With no axes, all positions are one run at one address.
        let (&(run_len, run_stride), outer) = self.0.split_last().unwrap_or((&(usize::MAX, 0), &[]));
        let mut run = 0;
        let mut within_run = positions.start;
        if !outer.is_empty() {
            run = positions.start / run_len;
            within_run = positions.start % run_len;
        }

        let mut coordinates: SmallVec<[usize; 4]> = SmallVec::from_elem(0, outer.len());
        let coordinates = &mut coordinates[..];
        let mut offset = 0;
        for (coordinate, &(extent, stride)) in coordinates.iter_mut().zip(outer).rev() {
            *coordinate = run % extent;
            run /= extent;
            offset += *coordinate as isize * stride;
        }

        let mut done = 0;
        while done < positions.len() {
            let len = (run_len - within_run).min(positions.len() - done);
            visit(done..done + len, offset + within_run as isize * run_stride, run_stride);
            done += len;
            within_run = 0;
            // The outer coordinates advance like an odometer.
            for (coordinate, &(extent, stride)) in coordinates.iter_mut().zip(outer).rev() {
                *coordinate += 1;
                offset += stride;
                if *coordinate < extent {
                    break;
                }
                *coordinate = 0;
                offset -= extent as isize * stride;
            }
        }
    }

    /// Replaces a list by the offsets of some positions.
    pub fn list_offsets(&self, positions: Range<usize>, offsets: &mut Vec<isize>) {
        offsets.clear();
        self.for_each_run(positions, |places, first, stride| {
            offsets.extend((0..places.len() as isize).map(|place| first + place * stride))
        });
    }

    /// The step between neighbours within a run.
    pub fn last_stride(&self) -> isize {
        self.0.last().map_or(0, |(_, stride)| *stride)
    }

    /// The distance from the start to the point at a row-major position.
    pub fn offset_of(&self, mut position: usize) -> isize {
        let Some((&(_, outermost_stride), rest)) = self.0.split_first() else { return 0 };
        let mut offset = 0;
        for &(extent, stride) in rest.iter().rev() {
            offset += (position % extent) as isize * stride;
            position /= extent;
        }
        offset + position as isize * outermost_stride
    }
}

/// The derived one would copy the strides one at a time.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Layout {
        let strides = Strides::from_slice(&self.strides);
        Layout { offset: self.offset, strides, dynamic_offsets: self.dynamic_offsets.clone() }
    }
}

impl Layout {
    /// Row-major order, from the start of a buffer.
    pub fn contiguous(dims: &[usize]) -> Layout {
        let mut strides = Strides::from_elem(0, dims.len());
        let mut step = 1;
        for (stride, &extent) in strides.iter_mut().zip(dims).rev() {
            *stride = if extent == 1 { 0 } else { step };
            step *= extent as isize;
        }
        Layout { offset: 0, strides, dynamic_offsets: Vec::new() }
    }

    /// Dense, with the axes lying in this order, outermost first.
    pub(super) fn in_order(dims: &[usize], order: &[usize]) -> Layout {
        let ordered_dims: SmallVec<[usize; 8]> = order.iter().map(|&axis| dims[axis]).collect();
        let ordered = Layout::contiguous(&ordered_dims);
        let mut layout = ordered.clone();
        order.iter().zip(ordered.strides).for_each(|(&axis, stride)| layout.strides[axis] = stride);
        layout
    }

    /// The same start, with other axes.
    pub fn with_strides(&self, strides: impl IntoIterator<Item = isize>) -> Layout {
        Layout {
            offset: self.offset,
            strides: strides.into_iter().collect(),
            dynamic_offsets: self.dynamic_offsets.clone(),
        }
    }

    /// With these of its axes, in this order.
    pub(super) fn permuted(&self, axes: &[usize]) -> Layout {
        self.with_strides(axes.iter().map(|&axis| self.strides[axis]))
    }

    /// With its start moved.
    pub(super) fn shifted(&self, distance: isize) -> Layout {
        Layout { offset: self.offset + distance, ..self.clone() }
    }

    /// With its start moved by `stride` for each element before the start of `steps`.
    pub(super) fn advanced(&self, steps: &Layout, stride: isize) -> Layout {
        let mut layout = self.shifted(steps.offset * stride);
        let dynamic_offsets = steps.dynamic_offsets.iter().map(|&(param, step)| (param, step * stride));
        layout.dynamic_offsets.extend(dynamic_offsets.filter(|_| stride != 0));
        layout
    }

    /// The distance from the start to a point.
    pub(super) fn distance_to(&self, coordinates: &[isize]) -> isize {
        coordinates.iter().zip(&self.strides).map(|(coordinate, stride)| coordinate * stride).sum()
    }

    /// Gives each axis of extent 1 the stride 0.
    pub(super) fn clear_unit_strides(&mut self, dims: &[usize]) {
        for (stride, &extent) in self.strides.iter_mut().zip(dims) {
            if extent == 1 {
                *stride = 0;
            }
        }
    }

    pub(super) fn remove_unit_axes(&mut self, dims: &[usize]) {
        let strides = &mut self.strides[..];
        let mut kept = 0;
        for (axis, _) in dims.iter().enumerate().filter(|(_, extent)| **extent != 1) {
            strides[kept] = strides[axis];
            kept += 1;
        }
        self.strides.truncate(kept);
    }

    pub fn strided_axes(&self, dims: &[usize]) -> StridedAxes {
        StridedAxes::new(dims.iter().copied().zip(self.strides.iter().copied()))
    }

    /// The start, given the values of a step's parameters.
    pub fn start(&self, params: &[u64]) -> isize {
        let dynamic = self.dynamic_offsets.iter().map(|&(param, step)| params[param] as isize * step);
        self.offset + dynamic.sum::<isize>()
    }

    /// Whether the start is a multiple of `count`, whatever the parameters are.
    pub fn starts_aligned(&self, count: isize) -> bool {
        self.offset % count == 0 && self.dynamic_offsets.iter().all(|(_, step)| step % count == 0)
    }

    /// Whether each line along an axis is contiguous, and starts at a multiple of `block_len` past the first line.
    pub fn has_blocks_along(&self, axis: usize, block_len: usize) -> bool {
        let block_len = block_len as isize;
        let fits = |(own, &stride): (usize, &isize)| {
            if own == axis { stride == 1 } else { stride >= 0 && stride % block_len == 0 }
        };
        self.starts_aligned(block_len) && self.strides.iter().enumerate().all(fits)
    }

    /// The axis along which its elements lie closest.
    pub fn densest_axis(&self) -> Option<usize> {
        (0..self.strides.len())
            .filter(|&axis| self.strides[axis] != 0)
            .min_by_key(|&axis| self.strides[axis].abs())
    }

    /// How many distinct elements it addresses, if no two points overlap.
    pub fn footprint(&self, dims: &[usize]) -> usize {
        dims.iter().zip(&self.strides).filter(|(_, stride)| **stride != 0).map(|(extent, _)| extent).product()
    }

    /// Broadcasts it to this many axes.
    #[inline]
    pub(super) fn add_leading_axes(&mut self, rank: usize) {
        while self.strides.len() < rank {
            self.strides.insert(0, 0);
        }
    }

    /// The same elements in row-major order under another shape, if strides can express that.
    pub fn reshaped(&self, from: &[usize], to: &[usize]) -> Option<Layout> {
        let mut runs = self.strided_axes(from).0;
        let mut strides = Strides::from_elem(0, to.len());
        for (stride, &extent) in strides.iter_mut().zip(to).rev().filter(|(_, extent)| **extent != 1) {
            let (run_len, run_stride) = runs.pop()?;
            if run_len % extent != 0 {
                return None;
            }
            *stride = run_stride;
            if run_len > extent {
                runs.push((run_len / extent, run_stride * extent as isize));
            }
        }
        Some(Layout { offset: self.offset, strides, dynamic_offsets: self.dynamic_offsets.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::Layout;

    #[test]
    fn a_reshape_splits_and_joins_only_even_runs() {
        let transposed = Layout::contiguous(&[1]).with_strides([1, 6]);
        assert_eq!(transposed.reshaped(&[6, 4], &[2, 3, 1, 4]).unwrap().strides[..], [3, 1, 0, 6]);
        assert_eq!(transposed.reshaped(&[6, 4], &[24]), None);
        assert_eq!(Layout::contiguous(&[6, 4]).reshaped(&[6, 4], &[3, 8]), Some(Layout::contiguous(&[3, 8])));
    }
}
