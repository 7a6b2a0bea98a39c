//! Lowers a convolution and its two adjoints to matmuls that read their windows in place.

use super::Lowering;
use super::contract::Axis::{Batch, Column, Inner, Row};
use super::contract::{Space, View};
use crate::array::{DType, Dims};
use crate::graph::{Convolution, Sought};
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Layout, Opcode};

/// A coordinate of a tensor: an offset, and a multiple of each of some axes of the space.
struct Coordinate(isize, Vec<(usize, isize)>);

impl Coordinate {
    fn of(axis: usize) -> Coordinate {
        Coordinate(0, vec![(axis, 1)])
    }

    /// A channel, from its group and its place in that.
    fn channel(group: usize, within: usize, space: &Space) -> Coordinate {
        Coordinate(0, vec![(group, space.0[within].0 as isize), (within, 1)])
    }

    fn add_to(&self, layout: &mut Layout, scale: isize, space: &Space) {
        layout.offset += self.0 * scale;
        for &(axis, step) in self.1.iter().filter(|(axis, _)| space.0[*axis].0 > 1) {
            layout.strides[axis] += step * scale;
        }
    }

    /// Its least and greatest values.
    fn ends(&self, space: &Space) -> [isize; 2] {
        let reaches = self.1.iter().map(|&(axis, step)| step * (space.0[axis].0 as isize - 1));
        reaches.fold([self.0; 2], |[low, high], by| [low + by.min(0), high + by.max(0)])
    }

    /// What keeps it within `0..extent`, unless it is there anyway.
    fn bound(&self, extent: usize, space: &Space) -> Option<(Layout, usize)> {
        let mut index = Layout::contiguous(&vec![1; space.0.len()]);
        self.add_to(&mut index, 1, space);
        let [low, high] = self.ends(space);
        (low < 0 || high >= extent as isize).then_some((index, extent))
    }
}

/// A stored tensor of four axes.
struct Stored {
    buffer: BufferId,
    layout: Layout,
    dims: Dims,
}

impl Stored {
    fn at(&self, coordinates: &[Coordinate; 4], space: &Space) -> View {
        let mut layout = self.layout.with_strides(space.0.iter().map(|_| 0));
        let mut bounds = Vec::new();
        for (axis, coordinate) in coordinates.iter().enumerate() {
            coordinate.add_to(&mut layout, self.layout.strides[axis], space);
            bounds.extend(coordinate.bound(self.dims[axis], space));
        }
        View { buffer: self.buffer, layout, bounds }
    }
}

/// One direction of the windows, in real numbers.
#[derive(Clone, Copy)]
struct Side {
    pixels: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    margin: usize,
}

impl Side {
    /// The pixel under a tap of a window.
    fn pixel(&self, window: usize, tap: usize) -> Coordinate {
        Coordinate(
            -(self.margin as isize),
            vec![(window, self.stride as isize), (tap, self.dilation as isize)],
        )
    }
}

impl Lowering<'_> {
    pub(super) fn convolution(&mut self, conv: &Convolution, sought: Sought) -> Expr {
        let dims = &self.dims[self.node];
        if (0..2).any(|position| self.input_dims(position).contains(&0)) {
            return Expr::number(dims, 0, self.dtype().compute_type());
        }
        let [first, second] = [0, 1].map(|position| {
            let (buffer, layout) = self.factor(position);
            Stored { buffer, layout, dims: self.input_dims(position).clone() }
        });
        let (images, filter) = match sought {
            Sought::Output => (&first.dims, &second.dims),
            Sought::Images => (dims, &first.dims),
            Sought::Filter => (&first.dims, dims),
        };
        let sides = [0, 1].map(|side| {
            let (pixels, taps) = (images[side + 1], filter[side]);
            // A step that is never taken may be too large to multiply with.
            let dilation = if taps == 1 { 1 } else { conv.dilations[side] };
            let [margin, after] = conv.margins(side, pixels, taps);
            Side { pixels, taps, stride: conv.strides[side].min(margin + pixels + after), dilation, margin }
        });
        let channels = [conv.groups, filter[2], filter[3] / conv.groups];
        let result = match sought {
            Sought::Output => self.convolve(&first, &second, sides, channels),
            Sought::Images => return self.images_gradient(&first, second, sides, channels),
            Sought::Filter => self.filter_gradient(&first, &second, sides, channels),
        };
        self.reshape_expr(&result, dims)
    }

    #[rustfmt::skip]
    fn convolve(&mut self, images: &Stored, filter: &Stored, [down, across]: [Side; 2], channels: [usize; 3]) -> Expr {
        let (dims, [groups, inputs, outputs]) = (&self.dims[self.node], channels);
        let [image, y, x, tap_y, tap_x, group, input, output] = std::array::from_fn(|axis| axis);
        let space = &Space(vec![(dims[0], Row), (dims[1], Row), (dims[2], Row), (down.taps, Inner),
            (across.taps, Inner), (groups, Batch), (inputs, Inner), (outputs, Column)]);
        let (of, channel) = (Coordinate::of, |within| Coordinate::channel(group, within, space));
        let windows = self.windows(images, [of(image), down.pixel(y, tap_y), across.pixel(x, tap_x), channel(input)], space);
        self.contract(space, [windows, filter.at(&[of(tap_y), of(tap_x), of(input), channel(output)], space)])
    }

    #[rustfmt::skip]
    fn filter_gradient(&mut self, images: &Stored, result: &Stored, [down, across]: [Side; 2], channels: [usize; 3]) -> Expr {
        let (dims, [groups, inputs, outputs]) = (&result.dims, channels);
        let [image, y, x, tap_y, tap_x, input, group, output] = std::array::from_fn(|axis| axis);
        let space = &Space(vec![(dims[0], Inner), (dims[1], Inner), (dims[2], Inner), (down.taps, Row),
            (across.taps, Row), (inputs, Row), (groups, Batch), (outputs, Column)]);
        let (of, channel) = (Coordinate::of, |within| Coordinate::channel(group, within, space));
        let windows = self.windows(images, [of(image), down.pixel(y, tap_y), across.pixel(x, tap_x), channel(input)], space);
        self.contract(space, [windows, result.at(&[of(image), of(y), of(x), channel(output)], space)])
    }

    /// A padded pixel is `cell * stride + phase`, and only the taps `turn * stride + phase` reach it. Each
    /// phase is then a convolution of its own, and no product with a gap between windows is made.
    #[rustfmt::skip]
    fn images_gradient(&mut self, filter: &Stored, mut result: Stored, mut sides: [Side; 2], channels: [usize; 3]) -> Expr {
        for (axis, side) in (1..).zip(&mut sides).filter(|(_, side)| side.stride > 1 && side.dilation > 1) {
            result = self.spread_out(&result, axis, std::mem::replace(&mut side.stride, 1));
        }
        let (dims, [groups, inputs, outputs], [down, across]) = (&self.dims[self.node], channels, sides);
        let cells = sides.map(|side| (side.margin % side.stride + side.pixels).div_ceil(side.stride));
        let turns = sides.map(|side| side.taps.div_ceil(side.stride));
        let [image, y, phase_y, x, phase_x, turn_y, turn_x, group, output, input] = std::array::from_fn(|axis| axis);
        let space = &Space(vec![(dims[0], Row), (cells[0], Row), (down.stride, Batch), (cells[1], Row),
            (across.stride, Batch), (turns[0], Inner), (turns[1], Inner), (groups, Batch), (outputs, Inner),
            (inputs, Column)]);
        let (of, channel) = (Coordinate::of, || Coordinate::channel(group, output, space));
        let tap = |side: Side, turn, phase| Coordinate(0, vec![(turn, side.stride as isize), (phase, 1)]);
        let window = |side: Side, cell, turn| {
            Coordinate((side.margin / side.stride) as isize, vec![(cell, 1), (turn, -(side.dilation as isize))])
        };
        let filter = filter.at(&[tap(down, turn_y, phase_y), tap(across, turn_x, phase_x), of(input), channel()], space);
        let mut result = self.windows(&result, [of(image), window(down, y, turn_y), window(across, x, turn_x), channel()], space);
        // A tap that does not exist must not meet an infinity.
        result.bounds.extend(filter.bounds.iter().cloned());

        let whole = self.contract(space, [result, filter]);
        let whole = self.reshape_expr(&whole, &[dims[0], cells[0] * down.stride, cells[1] * across.stride, dims[3]]);
        whole.restrided(dims, |layout| {
            let skipped = (1..).zip(sides).map(|(axis, side)| (side.margin % side.stride) as isize * layout.strides[axis]);
            Layout { offset: layout.offset + skipped.sum::<isize>(), ..layout.clone() }
        })
    }

    /// A device checks bounds as it loads. The host is quicker with a padded copy.
    fn windows(&mut self, images: &Stored, mut coordinates: [Coordinate; 4], space: &Space) -> View {
        let view = images.at(&coordinates, space);
        if view.bounds.is_empty() || !self.target().is_host() {
            return view;
        }
        let (dtype, mut dims, mut corner) =
            (self.plan.buffers[images.buffer].dtype, images.dims.clone(), [0; 4]);
        for (axis, coordinate) in coordinates.iter_mut().enumerate() {
            let [low, high] = coordinate.ends(space);
            corner[axis] = -low.min(0);
            coordinate.0 += corner[axis];
            dims[axis] = (corner[axis] + (high + 1).max(dims[axis] as isize)) as usize;
        }
        let place = |layout: &mut Layout| {
            layout.offset = corner.iter().zip(&layout.strides).map(|(by, stride)| by * stride).sum()
        };
        self.among_zeros(images, dims, dtype, place).at(&coordinates, space)
    }

    /// A copy whose elements lie `step` apart along an axis, with zeros between them.
    fn spread_out(&mut self, tensor: &Stored, axis: usize, step: usize) -> Stored {
        let (dtype, mut dims) = (self.plan.buffers[tensor.buffer].dtype, tensor.dims.clone());
        dims[axis] = (dims[axis] - 1) * step + 1;
        self.among_zeros(tensor, dims, dtype, |layout| layout.strides[axis] *= step as isize)
    }

    /// A larger tensor, in which `place` says where this one's elements go.
    fn among_zeros(
        &mut self,
        tensor: &Stored,
        dims: Dims,
        dtype: DType,
        place: impl Fn(&mut Layout),
    ) -> Stored {
        let buffer = self.copy_to_change(&Expr::number(&dims, 0, dtype.compute_type()), dtype);
        let (layout, load) = (Layout::contiguous(&dims), Opcode::Load(tensor.buffer, tensor.layout.clone()));
        let mut placed = layout.clone();
        place(&mut placed);
        self.write(&Expr::leaf(&tensor.dims, load, dtype.compute_type()), buffer, placed, Role::Part);
        Stored { buffer, layout, dims }
    }
}
