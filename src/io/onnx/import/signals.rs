//! Fourier transforms, windows and mel filters. ONNX keeps a complex number's parts in a last axis.

use std::f64::consts::TAU;

use super::{Node, Operator, op};
use crate::array::{Array, DType, Scalar, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::ops::creation::tabulate;
use crate::ops::fourier::{self, Frames, Norm, Transform};
use crate::ops::slicing::{pick, stack};

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("DFT", "axis inverse onesided", dft),
    op("STFT", "onesided", stft),
    op("HannWindow", "periodic output_datatype", |n| cosine_window(n, [0.5, 0.5, 0.0])),
    op("BlackmanWindow", "periodic output_datatype", |n| cosine_window(n, [0.42, 0.5, 0.08])),
    op("HammingWindow", "periodic output_datatype alpha beta", |n| {
        let alpha = if n.opset() < 29 { 25.0 / 46.0 } else { 0.54 };
        cosine_window(n, [n.get_or("alpha", alpha)?, n.get_or("beta", 1.0 - alpha)?, 0.0])
    }),
    op("MelWeightMatrix", "output_datatype", mel_weights),
];

fn from_parts(parts: &Tensor) -> Result<Tensor> {
    let part = |index| pick(parts, -1, index)?.upcast();
    match parts.extent(-1)? {
        1 => part(0),
        2 => Tensor::complex(&part(0)?, &part(1)?),
        _ => bail!(
            "the last axis of the shape {} must hold one real part, or that and an imaginary one",
            parts.shape
        ),
    }
}

fn to_parts(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype.is_complex() { stack(&x.parts()?, -1) } else { x.expand_dims(-1) }?.cast(dtype)
}

fn dft(n: &Node) -> Result<Tensor> {
    let parts = n.input(0)?;
    let axis = if n.has(2) { n.integer(2)? } else { n.get_or("axis", if n.opset() < 20 { 1 } else { -2 })? };
    let axis = resolve_axis(axis, parts.rank()?)? as isize;
    let points = n.has(1).then(|| n.count(1)).transpose()?;
    let transform = match (n.get_or("inverse", false)?, n.get_or("onesided", false)?) {
        (false, false) => Transform::Forward,
        (false, true) => Transform::Real,
        (true, false) => Transform::Inverse,
        (true, true) => Transform::InverseReal,
    };
    to_parts(
        &fourier::transform(&from_parts(&parts)?, transform, &[(axis, points)], Norm::Backward)?,
        parts.dtype,
    )
}

fn stft(n: &Node) -> Result<Tensor> {
    let parts = n.input(0)?;
    // PyTorch's exporter leaves the last axis out of a real signal.
    let signal = if parts.rank()? == 2 { parts.upcast()? } else { from_parts(&parts)? };
    let window = n.optional(2)?;
    let len = if n.has(3) { n.count(3)? } else { window.as_ref().unwrap_or(&signal).extent(-1)? };
    if window.as_ref().is_some_and(|window| window.shape.size() != Some(len)) {
        bail!("its window must have the frame's length, {len}");
    }
    let is_one_sided = n.get_or("onesided", true)?;
    let frames = Frames { len, hop: n.count(1)?, window, centring: None, norm: Norm::Backward, is_one_sided };
    to_parts(&fourier::stft(&signal, &frames)?.swap_axes(-1, -2)?, parts.dtype)
}

fn output_dtype(n: &Node) -> Result<DType> {
    Ok(n.dtype("output_datatype")?.unwrap_or(DType::F32))
}

fn cosine_window(n: &Node, [a0, a1, a2]: [f64; 3]) -> Result<Tensor> {
    let len = n.count(0)?;
    let period = len as f64 - if n.get_or("periodic", true)? { 0.0 } else { 1.0 };
    tabulate(n.graph(), len, Some(output_dtype(n)?), |index| {
        let angle = TAU * index as f64 / period;
        Scalar::Float(a0 - a1 * angle.cos() + a2 * (2.0 * angle).cos())
    })
}

/// Triangles whose corners lie on bins of the spectrum, evenly on the mel scale.
fn mel_weights(n: &Node) -> Result<Tensor> {
    let filters = n.count(0)?;
    let points = n.count(1)?;
    let rate = n.number(2)?;
    // The scale's constant factor cancels.
    let [low, high] = [n.number(3)?, n.number(4)?].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |index: usize| {
        let hertz = 700.0 * (low + (high - low) * index as f64 / (filters + 2) as f64).exp_m1();
        ((points + 1) as f64 * hertz / rate).floor()
    };
    let weight = |index: usize| {
        let bin = (index / filters) as f64;
        let [left, peak, right] = [0, 1, 2].map(|offset| corner(index % filters + offset));
        Scalar::Float(match bin {
            _ if bin == peak => 1.0,
            _ if bin <= left || bin >= right => 0.0,
            _ if bin < peak => (bin - left) / (peak - left),
            _ => (right - bin) / (right - peak),
        })
    };
    let bins = points / 2 + 1;
    let weights = (0..bins.saturating_mul(filters)).map(weight);
    Ok(n.graph().constant(Array::from_scalars(output_dtype(n)?, &[bins, filters], weights)?))
}
