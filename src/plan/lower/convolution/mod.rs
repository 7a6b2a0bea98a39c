//! Lowers a convolution and its two gradients to implicit GEMMs: contractions whose operands are views of the
//! images, so that no im2col copy is made. Images are NHWC, and filters are HWIO.

mod by_phases;

use super::Lowering;
use super::contract::Dimension::{Batch, K, M, N};
use super::contract::{Space, View};
use crate::array::{DType, Dims};
use crate::graph::{ConvKind, Convolution};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Layout, Opcode};

/// With less work than this, the launches that make a padded copy cost more than it saves.
const MIN_POINTS_TO_PAD: usize = 1 << 23;
/// To write the margins of a padded copy apart takes more kernels, but spares a pass over its memory.
const MIN_SIZE_TO_SPLIT_PAD: usize = 1 << 20;
/// On the host that pays sooner, since the step that makes the images can then write them into the copy.
const MIN_SIZE_TO_PAD_IN_PLACE: usize = 1 << 16;

/// A coordinate of a tensor, as an affine function of the axes of a space.
struct Coordinate {
    offset: isize,
    /// Axes, each with its coefficient.
    terms: Vec<(usize, isize)>,
}

impl Coordinate {
    fn of(axis: usize) -> Coordinate {
        Coordinate { offset: 0, terms: vec![(axis, 1)] }
    }

    /// The row-major position in two axes, as of a channel from its group and its place in that.
    fn flattened(outer: usize, inner: usize, space: &Space) -> Coordinate {
        Coordinate { offset: 0, terms: vec![(outer, space.dims[inner] as isize), (inner, 1)] }
    }

    fn add_to(&self, layout: &mut Layout, scale: isize, space: &Space) {
        layout.offset += self.offset * scale;
        for &(axis, coefficient) in &self.terms {
            if space.dims[axis] > 1 {
                layout.strides[axis] += coefficient * scale;
            }
        }
    }

    /// Its least and greatest values.
    fn range(&self, space: &Space) -> (isize, isize) {
        let mut low = self.offset;
        let mut high = self.offset;
        for &(axis, coefficient) in &self.terms {
            let span = coefficient * (space.dims[axis] as isize - 1);
            low += span.min(0);
            high += span.max(0);
        }
        (low, high)
    }

    /// The check that keeps it within `0..extent`, unless it is there anyway.
    fn bound(&self, extent: usize, space: &Space) -> Option<(Layout, usize)> {
        let (low, high) = self.range(space);
        if low >= 0 && high < extent as isize {
            return None;
        }
        let mut index = Layout::contiguous(&vec![1; space.dims.len()]);
        self.add_to(&mut index, 1, space);
        Some((index, extent))
    }
}

/// A materialised tensor of four axes.
struct Tensor4 {
    buffer: BufferId,
    layout: Layout,
    dims: Dims,
}

impl Tensor4 {
    fn at(&self, coordinates: &[Coordinate; 4], space: &Space) -> View {
        let mut layout = self.layout.with_strides(space.dims.iter().map(|_| 0));
        let mut bounds = Vec::new();
        for (axis, coordinate) in coordinates.iter().enumerate() {
            coordinate.add_to(&mut layout, self.layout.strides[axis], space);
            bounds.extend(coordinate.bound(self.dims[axis], space));
        }
        View { buffer: self.buffer, layout, bounds, block_type: None }
    }
}

/// The windows along the height or the width.
#[derive(Clone, Copy)]
struct SpatialAxis {
    pixels: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    /// Before the first pixel.
    padding: usize,
}

impl SpatialAxis {
    fn new(conv: &Convolution, axis: usize, pixels: usize, taps: usize) -> SpatialAxis {
        let [before, after] = conv.pad_widths(axis, pixels, taps);
        // A step that is never taken may be too large to multiply with.
        let dilation = if taps == 1 { 1 } else { conv.dilations[axis] };
        let stride = conv.strides[axis].min(before + pixels + after);
        SpatialAxis { pixels, taps, stride, dilation, padding: before }
    }

    /// The pixel under a tap of a window.
    fn pixel(&self, window: usize, tap: usize) -> Coordinate {
        let terms = vec![(window, self.stride as isize), (tap, self.dilation as isize)];
        Coordinate { offset: -(self.padding as isize), terms }
    }

    /// The phase of the first pixel. See [`Lowering::images_gradient`] for phases and cells.
    fn first_phase(&self) -> usize {
        self.padding % self.stride
    }

    /// The others lie between the windows.
    fn phases_with_taps(&self) -> usize {
        self.stride.min(self.taps)
    }

    /// How many cells hold a pixel.
    fn cells(&self) -> usize {
        (self.first_phase() + self.pixels).div_ceil(self.stride)
    }

    /// The window that has a cell of its taps over a cell of the pixels.
    fn window(&self, cell: usize, tap_cell: usize) -> Coordinate {
        let terms = vec![(cell, 1), (tap_cell, -(self.dilation as isize))];
        Coordinate { offset: (self.padding / self.stride) as isize, terms }
    }
}

#[derive(Clone, Copy)]
struct Geometry {
    height: SpatialAxis,
    width: SpatialAxis,
    groups: usize,
    /// Of one group.
    in_channels: usize,
    /// Of one group.
    out_channels: usize,
}

impl Lowering<'_> {
    pub(super) fn convolution(&mut self, conv: &Convolution, kind: ConvKind) -> Expr {
        if self.input_dims(0).contains(&0) || self.input_dims(1).contains(&0) {
            return self.zeros();
        }
        let (images, filter, windows) = match kind {
            ConvKind::Forward => (self.input_dims(0), self.input_dims(1), self.result_dims()),
            ConvKind::BackwardData => (self.result_dims(), self.input_dims(0), self.input_dims(1)),
            ConvKind::BackwardFilter => (self.input_dims(0), self.result_dims(), self.input_dims(1)),
        };
        let groups = images[3] / filter[2];
        let exact = Geometry {
            height: SpatialAxis::new(conv, 0, images[1], filter[0]),
            width: SpatialAxis::new(conv, 1, images[2], filter[1]),
            groups,
            in_channels: filter[2],
            out_channels: filter[3] / groups,
        };
        let geometry = self.with_aligned_channels(exact, windows[..3].iter().product());
        let Geometry { groups, in_channels, out_channels, .. } = geometry;
        let images = Dims::from_slice(&[images[0], images[1], images[2], groups * in_channels]);
        let filter = Dims::from_slice(&[filter[0], filter[1], in_channels, groups * out_channels]);
        let windows = Dims::from_slice(&[windows[0], windows[1], windows[2], groups * out_channels]);
        let [first, second, result] = match kind {
            ConvKind::Forward => [images, filter, windows],
            ConvKind::BackwardData => [filter, windows, images],
            ConvKind::BackwardFilter => [images, windows, filter],
        };
        let first = self.padded_operand(0, first);
        let second = self.padded_operand(1, second);
        let padded = match kind {
            ConvKind::Forward => self.convolve(&first, &second, geometry, &result),
            ConvKind::BackwardData => self.images_gradient(&first, second, geometry, &result),
            ConvKind::BackwardFilter => self.filter_gradient(&first, &second, geometry, &result),
        };
        padded.restrided(self.result_dims(), Layout::clone)
    }

    /// Adds channels of zeros, if that puts a large convolution on tensor cores, as with images of three colours.
    fn with_aligned_channels(&self, exact: Geometry, windows: usize) -> Geometry {
        let Some(cores) = self.target().tensor_cores else { return exact };
        let aligned = Geometry {
            in_channels: exact.in_channels.next_multiple_of(cores.alignment),
            out_channels: exact.out_channels.next_multiple_of(cores.alignment),
            ..exact
        };
        let pairs = exact.in_channels * exact.out_channels;
        let multiply_adds = (windows * exact.height.taps * exact.width.taps).saturating_mul(pairs);
        let tile_pairs = aligned.in_channels * aligned.out_channels.max(cores.min_tile_side);
        let gains = multiply_adds >= cores.min_multiply_adds_to_pad && tile_pairs <= cores.max_waste * pairs;
        if gains && exact.groups == 1 && self.dtype().width() == 2 { aligned } else { exact }
    }

    /// An input, with zeros after it along each axis where `dims` is longer.
    fn padded_operand(&mut self, position: usize, dims: Dims) -> Tensor4 {
        let (buffer, layout) = self.strided_operand(position);
        let tensor = Tensor4 { buffer, layout, dims: self.input_dims(position).clone() };
        if tensor.dims == dims {
            return tensor;
        }
        let mut space = Space::default();
        let coordinates = [0, 1, 2, 3].map(|axis| Coordinate::of(space.add_axis(dims[axis], Batch)));
        let elements = tensor.at(&coordinates, &space).as_expr(&dims, self.dtype().compute_type());
        let buffer = self.materialise_copy(elements, self.buffer_dtype(buffer));
        Tensor4 { buffer, layout: Layout::contiguous(&dims), dims }
    }

    fn convolve(&mut self, images: &Tensor4, filter: &Tensor4, geometry: Geometry, dims: &[usize]) -> Expr {
        let Geometry { height, width, groups, in_channels, out_channels } = geometry;
        let mut space = Space::default();
        let image = space.add_axis(dims[0], M);
        let y = space.add_axis(dims[1], M);
        let x = space.add_axis(dims[2], M);
        let tap_y = space.add_axis(height.taps, K);
        let tap_x = space.add_axis(width.taps, K);
        let group = space.add_axis(groups, Batch);
        let input = space.add_axis(in_channels, K);
        let output = space.add_axis(out_channels, N);

        let of = Coordinate::of;
        let channel = |within| Coordinate::flattened(group, within, &space);
        let pixel = [of(image), height.pixel(y, tap_y), width.pixel(x, tap_x), channel(input)];
        let weight = [of(tap_y), of(tap_x), of(input), channel(output)];
        let views = [self.windows(images, pixel, &space), filter.at(&weight, &space)];
        let result = self.contract(&space, views);
        self.reshape_expr(result, dims)
    }

    fn filter_gradient(
        &mut self,
        images: &Tensor4,
        upstream: &Tensor4,
        geometry: Geometry,
        dims: &[usize],
    ) -> Expr {
        let Geometry { height, width, groups, in_channels, out_channels } = geometry;
        let mut space = Space::default();
        let image = space.add_axis(upstream.dims[0], K);
        let y = space.add_axis(upstream.dims[1], K);
        let x = space.add_axis(upstream.dims[2], K);
        let tap_y = space.add_axis(height.taps, M);
        let tap_x = space.add_axis(width.taps, M);
        let input = space.add_axis(in_channels, M);
        let group = space.add_axis(groups, Batch);
        let output = space.add_axis(out_channels, N);

        let of = Coordinate::of;
        let channel = |within| Coordinate::flattened(group, within, &space);
        let pixel = [of(image), height.pixel(y, tap_y), width.pixel(x, tap_x), channel(input)];
        let window = [of(image), of(y), of(x), channel(output)];
        let views = [self.windows(images, pixel, &space), upstream.at(&window, &space)];
        let result = self.contract(&space, views);
        self.reshape_expr(result, dims)
    }

    /// A transposed convolution, by polyphase decomposition. A padded pixel is `cell * stride + phase`, and
    /// only the taps `tap_cell * stride + phase` reach it. Each phase is then a convolution of its own, and
    /// no product with a gap between windows is made.
    fn images_gradient(
        &mut self,
        filter: &Tensor4,
        mut upstream: Tensor4,
        geometry: Geometry,
        dims: &[usize],
    ) -> Expr {
        let Geometry { mut height, mut width, groups, in_channels, out_channels } = geometry;
        // Dilated taps do not fall into phases like that, so there the gaps are filled with zeros.
        for (axis, spatial) in [(1, &mut height), (2, &mut width)] {
            if spatial.stride > 1 && spatial.dilation > 1 {
                upstream = self.dilated(&upstream, axis, spatial.stride);
                spatial.stride = 1;
            }
        }
        let mut space = Space::default();
        let image = space.add_axis(dims[0], M);
        let cell_y = space.add_axis(height.cells(), M);
        let phase_y = space.add_axis(height.phases_with_taps(), Batch);
        let cell_x = space.add_axis(width.cells(), M);
        let phase_x = space.add_axis(width.phases_with_taps(), Batch);
        let tap_cell_y = space.add_axis(height.taps.div_ceil(height.stride), K);
        let tap_cell_x = space.add_axis(width.taps.div_ceil(width.stride), K);
        let group = space.add_axis(groups, Batch);
        let output = space.add_axis(out_channels, K);
        let input = space.add_axis(in_channels, N);

        let of = Coordinate::of;
        let flattened = |outer, inner| Coordinate::flattened(outer, inner, &space);
        let channel = || flattened(group, output);
        let weight = [flattened(tap_cell_y, phase_y), flattened(tap_cell_x, phase_x), of(input), channel()];
        let window =
            [of(image), height.window(cell_y, tap_cell_y), width.window(cell_x, tap_cell_x), channel()];
        let weights = filter.at(&weight, &space);
        if self.target().pads_convolutions
            && !self.suits_tiles(&space)
            && !weights.bounds.is_empty()
            && by_phases::are_few([height, width])
        {
            return self.images_gradient_by_phases(
                filter,
                &upstream,
                Geometry { height, width, ..geometry },
                dims,
            );
        }
        let mut windows = self.windows(&upstream, window, &space);
        // A tap that does not exist must not meet an infinity.
        windows.bounds.extend(weights.bounds.iter().cloned());
        let mut cells = self.contract(&space, [windows, weights]);

        let padded_dims = [dims[0], height.cells() * height.stride, width.cells() * width.stride, dims[3]];
        if height.taps < height.stride || width.taps < width.stride {
            let mut all_phases = cells.dims.clone();
            all_phases[phase_y] = height.stride;
            all_phases[phase_x] = width.stride;
            let placement = Layout::contiguous(&all_phases);
            let buffer = self.among_zeros(cells, self.dtype(), &all_phases, placement);
            cells = Expr::load(&all_phases, buffer, self.dtype());
        }
        let first_pixel = [0, height.first_phase() as isize, width.first_phase() as isize, 0];
        let padded = self.reshape_expr(cells, &padded_dims);
        padded.restrided(dims, |layout| layout.shifted(layout.distance_to(&first_pixel)))
    }

    /// A view that may reach past the edges of the images: with bounds, or of a padded copy.
    fn windows(&mut self, images: &Tensor4, mut coordinates: [Coordinate; 4], space: &Space) -> View {
        let view = images.at(&coordinates, space);
        // Off the tiles, as in a depthwise convolution, bounds would turn each vector load into gathers.
        let is_large_reduction =
            !self.suits_tiles(space) && space.dims.iter().product::<usize>() >= MIN_POINTS_TO_PAD;
        if view.bounds.is_empty() || !(self.target().pads_convolutions || is_large_reduction) {
            return view;
        }
        let mut padded_dims = images.dims.clone();
        let mut corner = [0; 4];
        for (axis, coordinate) in coordinates.iter_mut().enumerate() {
            let (low, high) = coordinate.range(space);
            let end = (high + 1).max(images.dims[axis] as isize);
            corner[axis] = -low.min(0);
            coordinate.offset += corner[axis];
            padded_dims[axis] = (corner[axis] + end) as usize;
        }
        self.padded(images, padded_dims, &corner).at(&coordinates, space)
    }

    /// A copy from this corner on, with zeros around it.
    fn padded(&mut self, tensor: &Tensor4, dims: Dims, corner: &[isize]) -> Tensor4 {
        let layout = Layout::contiguous(&dims);
        let can_pad_in_place = self.target().pads_convolutions && tensor.buffer >= self.trace.inputs.len();
        let min_size = if can_pad_in_place { MIN_SIZE_TO_PAD_IN_PLACE } else { MIN_SIZE_TO_SPLIT_PAD };
        if dims.iter().product::<usize>() < min_size {
            return self.copy_among_zeros(tensor, dims, layout.shifted(layout.distance_to(corner)));
        }
        let compute_type = self.dtype().compute_type();
        let elements =
            Expr::leaf(&tensor.dims, Opcode::Load(tensor.buffer, tensor.layout.clone()), compute_type);
        let buffer = self.pad(elements, Expr::number(&dims, 0, compute_type), corner);
        Tensor4 { buffer, layout, dims }
    }

    /// A copy whose elements lie `step` apart along an axis, with zeros between them.
    fn dilated(&mut self, tensor: &Tensor4, axis: usize, step: usize) -> Tensor4 {
        let mut dims = tensor.dims.clone();
        dims[axis] = (dims[axis] - 1) * step + 1;
        let mut placement = Layout::contiguous(&dims);
        placement.strides[axis] *= step as isize;
        self.copy_among_zeros(tensor, dims, placement)
    }

    /// A larger tensor, in which `placement` says where this one's elements go.
    fn copy_among_zeros(&mut self, tensor: &Tensor4, dims: Dims, placement: Layout) -> Tensor4 {
        let dtype = self.buffer_dtype(tensor.buffer);
        let load = Opcode::Load(tensor.buffer, tensor.layout.clone());
        let elements = Expr::leaf(&tensor.dims, load, dtype.compute_type());
        let buffer = self.among_zeros(elements, dtype, &dims, placement);
        Tensor4 { buffer, layout: Layout::contiguous(&dims), dims }
    }

    fn among_zeros(
        &mut self,
        elements: Expr,
        dtype: DType,
        dims: &[usize],
        mut placement: Layout,
    ) -> BufferId {
        let buffer = self.mutable_copy(Expr::number(dims, 0, dtype.compute_type()), dtype);
        placement.clear_unit_strides(&elements.dims);
        self.write(elements, buffer, placement, WriteMode::Ordered);
        buffer
    }
}
