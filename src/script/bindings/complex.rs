//! Makes complex tensors, and takes them apart.

use num_complex::Complex64;
use rhai::Dynamic;

use super::strings;
use crate::array::{Array, DType, Kind, Scalar};
use crate::error::Result;
use crate::graph::Tensor;
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, maths, op, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("complex(re, im, #{name})",
        "`re + i * im`. Made of plain numbers, it takes the precision of the tensor that it meets.",
        "abs(complex([3, 0], 4)) => [5.0, 4.0]",
        complex),
    maths("real(t)", "The real part.", "real(complex([1, 2], 3)) => [1.0, 2.0]", |c| c.tensor("t")?.real()),
    maths("imag(t)",
        "The imaginary part, which is 0 for a real tensor.",
        "imag(complex([1, 2], 3)) => [3.0, 3.0]",
        |c| c.tensor("t")?.imag()),
    op("Tensor.real", "The same as `real(t)`.", "complex(1, 2).real => 1.0", |c| c.tensor("self")?.real()),
    op("Tensor.imag", "The same as `imag(t)`.", "complex(1, 2).imag => 2.0", |c| c.tensor("self")?.imag()),
    maths("conj|conjugate(t)",
        "The complex conjugate.",
        "imag(conj(complex(1, 2))) => -2.0",
        |c| c.tensor("t")?.conj()),
    maths("angle(t)",
        "The phase in radians, from -pi to pi.",
        "angle(complex(0, 1)) => 1.570796",
        |c| c.tensor("t")?.angle()),
];

fn complex(c: &Call) -> Result<Dynamic> {
    let real = c.tensor("re")?;
    let imaginary = c.tensor("im")?;
    let typed = Tensor::complex(&real, &imaginary)?;
    let weak = match (real.plain(), imaginary.plain(), c.raw("name")) {
        (Some(real), Some(imaginary), None) => pair_up(real, imaginary)?,
        _ => None,
    };
    weak.map_or_else(|| c.label(typed), |weak| c.graph().plain(weak)).map(Dynamic::from)
}

/// At full precision, if the parts have one shape or one of them is a scalar.
fn pair_up(real: &Array, imaginary: &Array) -> Result<Option<Array>> {
    let dims = match (real.dims(), imaginary.dims()) {
        ([], dims) | (dims, []) => dims,
        (dims, other) if dims == other => dims,
        _ => return Ok(None),
    };
    let part = |part: &Array, at: usize| part.get(at % part.len()).as_f64();
    let values = (0..).map(|at| Scalar::Complex(Complex64::new(part(real, at), part(imaginary, at))));
    Array::from_scalars(DType::C128, dims, values).map(Some)
}

/// A cast that a script asks for by name. Only that may drop an imaginary part, or parse strings.
pub fn explicit_cast(c: &Call, t: &Tensor, dtype: DType) -> Result<Tensor> {
    let is_real = matches!(dtype.kind(), Kind::Int | Kind::Float);
    if is_real && strings::is_fixed_text(t) {
        return strings::parse(c.runtime(), t, dtype);
    }
    if !t.dtype.is_complex() || !is_real {
        return t.cast(dtype);
    }
    let warning = format!(
        "a cast of {} to {dtype} drops the imaginary part; write `real(t)` if that is meant",
        t.dtype
    );
    c.runtime().warn_of_line(&warning, &warning);
    t.real()?.cast(dtype)
}
