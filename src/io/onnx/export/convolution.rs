//! Convolutions and their gradients. ONNX Runtime's layers take only float32 and float16, and none gives the
//! gradient of a filter. The other cases are an `Einsum` over the images' windows.

use super::builder::{Attribute, all_known};
use super::indexing::Windows;
use super::layout::{TO_CHANNELS_FIRST, TO_CHANNELS_LAST, replaced};
use super::translate::{Translated, Translator};
use super::wire::Wire;
use crate::array::DType;
use crate::error::Result;
use crate::graph::{ConvKind, Convolution, Padding, Tensor};

/// From `[height, width, inputs, outputs]`.
const TO_ONNX_FILTER: [i64; 4] = [3, 2, 0, 1];

/// Each pair is for the height, then the width.
struct Geometry<'a> {
    images: Vec<Wire<'a>>,
    filter: Vec<Wire<'a>>,
    windows: [Windows<'a>; 2],
    /// The pixels before and after.
    padding: [[Wire<'a>; 2]; 2],
    groups: Wire<'a>,
}

impl<'a> Translator<'a> {
    pub fn convolution(&self, node: &Tensor, conv: &Convolution, kind: ConvKind) -> Result<Wire<'a>> {
        let dims = |input: usize| self.get(&node.inputs[input]).dims.clone();
        let geometry = match kind {
            ConvKind::Forward => Geometry::new(conv, dims(0), dims(1)),
            ConvKind::BackwardData => Geometry::new(conv, dims(2), dims(0)),
            ConvKind::BackwardFilter => Geometry::new(conv, dims(0), dims(2)),
        };
        let [a, b] = self.operands(node).map(|operand| operand.wire);
        let has_layer = node.dtype.is_float() && node.dtype != DType::F64;
        let result = match (kind, geometry.groups.known().filter(|&groups| has_layer && groups > 0)) {
            (ConvKind::Forward, Some(groups)) => geometry.conv(a, b, groups)?,
            (ConvKind::BackwardData, Some(groups)) => geometry.conv_transpose(b, a, groups)?,
            _ => geometry.by_windows(kind, a.signed(), b.signed()),
        };
        Ok(result.cast(node.dtype))
    }
}

/// For a product. ONNX Runtime widens float16 by itself where it must, but not bfloat16.
pub fn as_factor(x: Wire) -> Wire {
    if x.dtype == DType::F16 { x } else { x.signed() }
}

impl<'a> Geometry<'a> {
    fn new(conv: &Convolution, images: Vec<Wire<'a>>, filter: Vec<Wire<'a>>) -> Geometry<'a> {
        let builder = images[0].builder;
        let windows = [0, 1].map(|dim| Windows {
            size: filter[dim],
            stride: conv.strides[dim],
            dilation: conv.dilations[dim],
        });
        let padding = [0, 1].map(|dim| match conv.padding {
            Padding::Valid => [builder.int(0); 2],
            Padding::Explicit(widths) => widths[dim].map(|width| builder.int(width as i64)),
            Padding::Same => {
                let stride = conv.strides[dim] as i64;
                let pixels = if stride == 1 { builder.int(1) } else { images[dim + 1] };
                let last_start = (pixels - 1) / stride * stride;
                let total = (last_start + windows[dim].reach() - pixels).at_least(0);
                [total / 2, total - total / 2]
            }
        });
        let groups = match conv.groups {
            Convolution::GROUPS_THAT_FIT => images[3] / filter[2].at_least(1),
            groups => builder.int(groups as i64),
        };
        Geometry { images, filter, windows, padding, groups }
    }

    fn attributes(&self, groups: i64) -> Vec<(&'static str, Attribute)> {
        let pair = |read: fn(Windows) -> usize| {
            Attribute::Ints(self.windows.map(|windows| read(windows) as i64).into())
        };
        vec![
            ("strides", pair(|windows| windows.stride)),
            ("dilations", pair(|windows| windows.dilation)),
            ("group", Attribute::Int(groups)),
        ]
    }

    fn padded(&self, images: Wire<'a>) -> Wire<'a> {
        let none = [images.builder.int(0); 2];
        images.pad(&[none, self.padding[0], self.padding[1], none], 0)
    }

    fn padded_dims(&self) -> Vec<Wire<'a>> {
        let padded = |dim: usize| self.images[dim + 1] + self.padding[dim][0] + self.padding[dim][1];
        vec![self.images[0], padded(0), padded(1), self.images[3]]
    }

    fn cropped(&self, padded: Wire<'a>) -> Wire<'a> {
        (0..2).fold(padded, |x, dim| {
            let before = self.padding[dim][0];
            x.slice(dim + 1, [before, before + self.images[dim + 1]], 1)
        })
    }

    fn conv(&self, mut images: Wire<'a>, filter: Wire<'a>, groups: i64) -> Result<Wire<'a>> {
        let mut attributes = self.attributes(groups);
        let [[top, bottom], [left, right]] = self.padding;
        match all_known(&[top, left, bottom, right]) {
            Some(pads) => attributes.push(("pads", Attribute::Ints(pads))),
            None => images = self.padded(images),
        }
        layer("Conv", images, filter, &attributes)
    }

    fn conv_transpose(&self, gradient: Wire<'a>, filter: Wire<'a>, groups: i64) -> Result<Wire<'a>> {
        let mut attributes = self.attributes(groups);
        // The pixels past the last window, which get zeros.
        let padded = self.padded_dims();
        let unread = [0, 1].map(|dim| {
            let windows = self.windows[dim];
            padded[dim + 1]
                - windows.reach()
                - (windows.count_in(padded[dim + 1]) - 1) * windows.stride as i64
        });
        let [[top, bottom], [left, right]] = self.padding;
        if let Some(numbers) = all_known(&[top, left, bottom, right, unread[0], unread[1]]) {
            attributes.push(("pads", Attribute::Ints(numbers[..4].into())));
            attributes.push(("output_padding", Attribute::Ints(numbers[4..].into())));
            return layer("ConvTranspose", gradient, filter, &attributes);
        }
        let zero = gradient.builder.int(0);
        let widths = [zero, unread[0], unread[1], zero].map(|after| [zero, after]);
        Ok(self.cropped(layer("ConvTranspose", gradient, filter, &attributes)?.pad(&widths, 0)))
    }

    /// The letters are the example `n`, the window `y x`, the place `i j` in it, the group `g`, and its input and
    /// output channels `c` and `o`.
    fn by_windows(&self, kind: ConvKind, a: Wire<'a>, b: Wire<'a>) -> Wire<'a> {
        let padded = self.padded_dims();
        let [vertical, horizontal] = self.windows;
        let rows = vertical.count_in(padded[1]);
        let columns = horizontal.count_in(padded[2]);
        let output = [padded[0], rows, columns, self.filter[3]];
        let inputs_by_group = [self.groups, self.filter[2]];
        let outputs_by_group = [self.groups, self.filter[3] / self.groups.at_least(1)];

        let by_group = |x: Wire<'a>, dims: &[Wire<'a>]| x.reshape(&replaced(dims, 3, &outputs_by_group));
        let patches = |images: Wire<'a>| {
            let images = Translated { wire: self.padded(images), dims: padded.clone() };
            let patches = horizontal.unfold(&vertical.unfold(&images, 1), 3);
            patches.wire.reshape(&replaced(&patches.dims, 5, &inputs_by_group))
        };
        let einsum =
            |equation, a: Wire<'a>, b| a.apply("Einsum", &[b], &[("equation", Attribute::Text(equation))]);
        match kind {
            ConvKind::Forward => {
                einsum("nyixjgc,ijcgo->nyxgo", patches(a), by_group(b, &self.filter)).reshape(&output)
            }
            ConvKind::BackwardFilter => {
                einsum("nyixjgc,nyxgo->ijcgo", patches(a), by_group(b, &output)).reshape(&self.filter)
            }
            ConvKind::BackwardData => {
                let patches = einsum("ijcgo,nyxgo->nyixjgc", by_group(a, &self.filter), by_group(b, &output));
                let bands = horizontal.fold(patches, 3, &replaced(&padded, 1, &[rows, vertical.size]));
                self.cropped(vertical.fold(bands, 1, &padded))
            }
        }
    }
}

fn layer<'a>(
    name: &'static str,
    images: Wire<'a>,
    filter: Wire<'a>,
    attributes: &[(&'static str, Attribute)],
) -> Result<Wire<'a>> {
    let filter = as_factor(filter.transpose_weight(&TO_ONNX_FILTER)?);
    let result = as_factor(images.transpose(&TO_CHANNELS_FIRST)).apply(name, &[filter], attributes);
    Ok(result.cast(images.dtype).transpose(&TO_CHANNELS_LAST))
}
