//! Strided addressing: where in a buffer each point of an index space lies.

use std::ops::Range;

use smallvec::SmallVec;

use super::ParamId;

type Strides = SmallVec<[isize; 4]>;

/// `offset + Σ coordinate × stride + Σ parameter × step`. An axis of extent 1 has stride 0, so that
/// layouts that address alike are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub offset: isize,
    pub strides: Strides,
    pub dynamic_offsets: Vec<(ParamId, isize)>,
}

/// Extents and strides, outermost first, with neighbours that step evenly joined into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StridedAxes(pub SmallVec<[(usize, isize); 4]>);

impl StridedAxes {
    pub fn new(axes: impl IntoIterator<Item = (usize, isize)>) -> StridedAxes {
        let mut joined: SmallVec<[(usize, isize); 4]> = SmallVec::new();
        for (extent, stride) in axes.into_iter().filter(|(extent, _)| *extent != 1) {
            match joined.last_mut() {
                Some(outer) if outer.1 == stride * extent as isize => *outer = (outer.0 * extent, stride),
                _ => joined.push((extent, stride)),
            }
        }
        StridedAxes(joined)
    }

    /// How many positions it has.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(extent, _)| extent).product()
    }

    /// Visits each run along the innermost axis: its places among `positions`, first offset and stride.
    #[inline(always)]
    pub fn for_each_run(&self, positions: Range<usize>, mut visit: impl FnMut(Range<usize>, isize, isize)) {
        let ((extent, stride), outer) =
            self.0.split_last().map_or(((usize::MAX, 0), &[][..]), |(last, outer)| (*last, outer));
        let (mut within, mut run) = if outer.is_empty() {
            (positions.start, 0)
        } else {
            (positions.start % extent, positions.start / extent)
        };
        let (mut coordinates, mut offset): (SmallVec<[usize; 4]>, isize) =
            (SmallVec::from_elem(0, outer.len()), 0);
        for (coordinate, (extent, stride)) in coordinates.iter_mut().zip(outer).rev() {
            (*coordinate, run) = (run % extent, run / extent);
            offset += *coordinate as isize * stride;
        }
        let (coordinates, mut done) = (&mut coordinates[..], 0);
        while done < positions.len() {
            let len = (extent - within).min(positions.len() - done);
            visit(done..done + len, offset + within as isize * stride, stride);
            (done, within) = (done + len, 0);
            for (coordinate, &(extent, stride)) in coordinates.iter_mut().zip(outer).rev() {
                (*coordinate, offset) = (*coordinate + 1, offset + stride);
                if *coordinate < extent {
                    break;
                }
                (*coordinate, offset) = (0, offset - extent as isize * stride);
            }
        }
    }

    pub fn offsets(&self, positions: Range<usize>) -> Vec<isize> {
        let mut offsets = Vec::with_capacity(positions.len());
        self.for_each_run(positions, |places, first, stride| {
            offsets.extend((0..places.len() as isize).map(|at| first + at * stride))
        });
        offsets
    }

    /// The step between neighbours within a run.
    pub fn last_stride(&self) -> isize {
        self.0.last().map_or(0, |(_, stride)| *stride)
    }

    /// The distance from the start to the point at a row-major position.
    pub fn offset_of(&self, mut position: usize) -> isize {
        let Some((first, rest)) = self.0.split_first() else { return 0 };
        let mut offset = 0;
        for &(extent, stride) in rest.iter().rev() {
            offset += (position % extent) as isize * stride;
            position /= extent;
        }
        offset + position as isize * first.1
    }
}

impl Layout {
    pub fn contiguous(dims: &[usize]) -> Layout {
        let mut strides: Strides = dims.iter().map(|_| 0).collect();
        let mut step = 1;
        for (stride, &extent) in strides.iter_mut().zip(dims).rev() {
            *stride = if extent == 1 { 0 } else { step };
            step *= extent as isize;
        }
        Layout { offset: 0, strides, dynamic_offsets: Vec::new() }
    }

    /// The same start, with other axes.
    pub fn with_strides(&self, strides: impl IntoIterator<Item = isize>) -> Layout {
        Layout {
            offset: self.offset,
            strides: strides.into_iter().collect(),
            dynamic_offsets: self.dynamic_offsets.clone(),
        }
    }

    pub fn strided_axes(&self, dims: &[usize]) -> StridedAxes {
        StridedAxes::new(dims.iter().copied().zip(self.strides.iter().copied()))
    }

    /// The start, given the values of a step's parameters.
    pub fn start(&self, params: &[u64]) -> isize {
        self.offset
            + self.dynamic_offsets.iter().map(|&(param, step)| params[param] as isize * step).sum::<isize>()
    }

    /// Whether the start is a multiple of `count`, whatever the parameters are.
    pub fn starts_aligned(&self, count: isize) -> bool {
        self.offset % count == 0 && self.dynamic_offsets.iter().all(|(_, step)| step % count == 0)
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

    /// With leading axes added up to `rank`.
    pub fn broadcast(&self, rank: usize) -> Layout {
        self.with_strides((self.strides.len()..rank).map(|_| 0).chain(self.strides.iter().copied()))
    }

    /// The same elements in row-major order under another shape, if strides can express that.
    pub fn reshaped(&self, from: &[usize], to: &[usize]) -> Option<Layout> {
        let mut runs = self.strided_axes(from).0;
        let mut strides: Strides = to.iter().map(|_| 0).collect();
        for (stride, &extent) in strides.iter_mut().zip(to).rev().filter(|(_, extent)| **extent != 1) {
            let (left, step) = runs.pop().filter(|(left, _)| left % extent == 0)?;
            *stride = step;
            if left > extent {
                runs.push((left / extent, step * extent as isize));
            }
        }
        Some(self.with_strides(strides))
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
