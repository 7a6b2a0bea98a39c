//! Fourier transforms, as ONNX's `DFT`.

use super::builder::Attribute;
use super::translate::Translated;
use super::wire::{Operand, Wire};
use crate::array::{DType, resolve_axis};
use crate::error::Result;
use crate::graph::{Fourier, FourierKind, Scaling};

pub fn transform<'a>(fourier: Fourier, x: &Translated<'a>) -> Result<Wire<'a>> {
    let builder = x.wire.builder;
    let rank = x.dims.len();
    let axis = resolve_axis(fourier.axis, rank)?;
    // ONNX Runtime's float32 transform loses three digits at most lengths.
    let wide = x.wire.cast(DType::F64);
    let (signal, points) = match fourier.kind {
        FourierKind::Forward | FourierKind::Inverse => (wide, x.dims[axis]),
        FourierKind::WholeFromReal | FourierKind::FromReal => (wide.unsqueeze(&[rank as i64]), x.dims[axis]),
        FourierKind::ToReal(points) => {
            let points = builder.int(points as i64);
            (whole_spectrum(wide, axis, points), points)
        }
    };
    // ONNX Runtime's inverse divides by a count that is rounded to float32. So this takes the conjugate of the
    // forward transform of the conjugate.
    let is_inverse = matches!(fourier.kind, FourierKind::Inverse | FourierKind::ToReal(_));
    let mirrored = |z| if is_inverse { conjugate(z) } else { z };
    let onesided = ("onesided", Attribute::Int((fourier.kind == FourierKind::FromReal).into()));
    let sums = mirrored(signal).apply("DFT", &[points, builder.int(axis as i64)], &[onesided]);
    let sums =
        if matches!(fourier.kind, FourierKind::ToReal(_)) { sums.part(0, rank) } else { mirrored(sums) };
    let scaled = match fourier.scaling {
        Scaling::None => sums,
        Scaling::RootOfCount => sums / points.cast(DType::F64).unary("Sqrt"),
        Scaling::Count => sums / points.cast(DType::F64),
    };
    Ok(scaled.cast(x.wire.dtype))
}

fn conjugate(z: Wire) -> Wire {
    z * Wire::complex(1.beside(z), (-1).beside(z), 0)
}

/// Appends the negative frequencies, which are the conjugates of the positive ones.
fn whole_spectrum<'a>(half: Wire<'a>, axis: usize, points: Wire<'a>) -> Wire<'a> {
    let mirrored = half.slice(axis, [(points - 1) / 2, 0.beside(points)], -1);
    Wire::concat(&[half, conjugate(mirrored)], axis)
}
