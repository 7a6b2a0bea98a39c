//! Finds the layers that we compose from primitives and that ONNX has as operators, which run much faster.

use std::f64::consts::FRAC_1_SQRT_2;

use super::builder::Attribute;
use super::layout::{TO_CHANNELS_FIRST, TO_CHANNELS_LAST, on_axis};
use super::reductions::keeping_nan;
use super::translate::{Translator, stands_for};
use super::wire::Wire;
use crate::array::{DType, resolve_axis};
use crate::graph::{Binary, Op, Reduction, Tensor, Unary};

fn source(mut node: &Tensor) -> &Tensor {
    while let Some(other) = stands_for(node) {
        node = other;
    }
    node
}

/// The nodes below a settled one were not translated.
fn inputs_of<const N: usize>(node: &Tensor, op: Op) -> Option<&[Tensor; N]> {
    let node = source(node);
    node.inputs[..].try_into().ok().filter(|_| node.op == op && !node.volatility.is_settled())
}

/// The one axis along which `node` reduces `x`.
fn reduced_axis(node: &Tensor, reduction: Reduction, x: &Tensor) -> Option<usize> {
    let node = source(node);
    let Op::Reduce(own, Some(axes)) = &node.op else { return None };
    let &[axis] = &axes[..] else { return None };
    let is_of_x = *own == reduction && source(&node.inputs[0]).id == source(x).id;
    resolve_axis(axis, x.shape.rank()?).ok().filter(|_| is_of_x)
}

impl<'a> Translator<'a> {
    pub fn layer(&self, node: &Tensor) -> Option<Wire<'a>> {
        if node.dtype != DType::F32 {
            return None;
        }
        self.softmax(node).or_else(|| self.gelu(node)).or_else(|| self.pool(node))
    }

    /// Attention's has other shifts and divisors for the rows that see no key, which then give zeros.
    fn softmax(&self, node: &Tensor) -> Option<Wire<'a>> {
        let [powers, sums] = inputs_of(node, Op::Binary(Binary::Div))?;
        let [shifted] = inputs_of(powers, Op::Unary(Unary::Exp))?;
        let [x, maxima] = inputs_of(shifted, Op::Binary(Binary::Sub))?;
        let axis_of = |sums, maxima| {
            let axis = reduced_axis(sums, Reduction::Sum, powers)?;
            (reduced_axis(maxima, Reduction::Max, x)? == axis).then_some(axis)
        };
        let softmax = |axis| self.wire(x).apply("Softmax", &[], &[on_axis(axis)]);
        let Some([is_empty, one, sums]) = inputs_of(sums, Op::Select) else {
            return axis_of(sums, maxima).map(softmax);
        };
        let [condition, zero, maxima] = inputs_of(maxima, Op::Select)?;
        let [compared, lowest] = inputs_of(is_empty, Op::Binary(Binary::Equal))?;
        let numbers =
            [one, zero, lowest].map(|number| self.wire(number).number().map(|number| number.as_f64()));
        let zeroes_empty_rows = numbers == [1.0, 0.0, f64::NEG_INFINITY].map(Some)
            && self.wire(condition) == self.wire(is_empty)
            && self.wire(compared) == self.wire(maxima);
        let axis = axis_of(sums, maxima).filter(|_| zeroes_empty_rows)?;
        let maxima = self.wire(x).binary("ReduceMax", self.builder.ints(&[axis as i64]));
        Some(softmax(axis).unless(maxima.equal(f64::NEG_INFINITY), 0))
    }

    fn gelu(&self, node: &Tensor) -> Option<Wire<'a>> {
        let scaled_by = |product: &Tensor, factor: f64| {
            let [x, given] = inputs_of(product, Op::Binary(Binary::Mul))?;
            (self.wire(given).number()?.as_f64() as f32 == factor as f32).then(|| self.wire(x))
        };
        let [half, twice_cdf] = inputs_of(node, Op::Binary(Binary::Mul))?;
        let [argument] = inputs_of(twice_cdf, Op::Unary(Unary::Erfc))?;
        let x = scaled_by(half, 0.5)?;
        let gelu = || match x.channels_first_source() {
            Some(source) => source.unary("Gelu").transpose(&TO_CHANNELS_LAST),
            None => x.unary("Gelu"),
        };
        (scaled_by(argument, -FRAC_1_SQRT_2)? == x).then(gelu)
    }

    /// A reduction within windows along the height and the width.
    fn pool(&self, node: &Tensor) -> Option<Wire<'a>> {
        if !matches!(&node.op, Op::Squeeze(Some(axes)) if *axes == [2, 4]) || node.volatility.is_settled() {
            return None;
        }
        let reduced = source(&node.inputs[0]);
        let Op::Reduce(reduction, Some(axes)) = &reduced.op else { return None };
        let patches = source(&reduced.inputs[0]);
        let bands = source(patches.inputs.first()?);
        let (Op::Unfold(vertical), Op::Unfold(horizontal)) = (&bands.op, &patches.op) else { return None };
        if *axes != [2, 4] || [vertical.axis, horizontal.axis] != [1, 3] || node.shape.rank() != Some(4) {
            return None;
        }
        let attributes = [
            ("kernel_shape", Attribute::Ints(vec![vertical.size as i64, horizontal.size as i64])),
            ("strides", Attribute::Ints(vec![vertical.stride as i64, horizontal.stride as i64])),
        ];
        let images = self.wire(&bands.inputs[0]).transpose(&TO_CHANNELS_FIRST);
        let means = |x: Wire<'a>| x.apply("AveragePool", &[], &attributes);
        let pooled = match reduction {
            Reduction::Max => keeping_nan(images.apply("MaxPool", &[], &attributes), means(images.abs())),
            Reduction::Sum => means(images) * (vertical.size * horizontal.size) as f64,
            Reduction::Min | Reduction::Prod => return None,
        };
        Some(pooled.transpose(&TO_CHANNELS_LAST))
    }
}
