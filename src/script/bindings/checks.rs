//! Assertions that are checked at once.

use rhai::Dynamic;

use crate::array::{Array, Kind, Scalar};
use crate::error::{Result, bail};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("assert(condition, message?)", "An error unless the condition holds; for a tensor, in every element.", "assert(arange(3) < 3) => ()", assert),
    plain("assert_close(actual, expected, #{rtol, atol})",
        "An error unless the shapes match and each element is within `atol + rtol * abs(expected)`; by default 1e-6 and 1e-5. A scalar is compared with every element, and NaN matches NaN.",
        "assert_close(sqrt([2]), [1.41421], #{rtol: 1e-4}) => ()", assert_close),
];

fn assert(c: &Call) -> Result<Dynamic> {
    let condition = c.evaluate("condition")?;
    if condition.dtype().kind() != Kind::Bool {
        bail!("assert: the condition must be true or false, not {}", condition.detected_dtype());
    }
    if condition.bytes().contains(&0) {
        bail!("assertion failed{}", c.raw("message").map_or(String::new(), |message| format!(": {message}")));
    }
    Ok(Dynamic::UNIT)
}

fn assert_close(c: &Call) -> Result<Dynamic> {
    let (actual, expected) = (c.evaluate("actual")?, c.evaluate("expected")?);
    let (rtol, atol) = (c.get_or("rtol", 1e-5)?, c.get_or("atol", 1e-6)?);
    if actual.dims() != expected.dims() && !expected.dims().is_empty() {
        bail!("the shape is {:?}, but {:?} was expected", actual.dims(), expected.dims());
    }
    let wanted = |at: usize| expected.get(if expected.dims().is_empty() { 0 } else { at });
    let mut far = (0..actual.len()).filter(|&at| !is_close(&actual.get(at), &wanted(at), rtol, atol));
    let Some(first) = far.next() else { return Ok(Dynamic::UNIT) };
    let (got, want) = (actual.get(first).show(actual.dtype()), wanted(first).show(expected.dtype()));
    match actual.dims() {
        [] => bail!("got {got}, but expected {want}"),
        _ => bail!(
            "got {got} at {:?}, but expected {want}; {} of {} values differ",
            coordinates(&actual, first),
            1 + far.count(),
            actual.len()
        ),
    }
}

fn is_close(actual: &Scalar, expected: &Scalar, rtol: f64, atol: f64) -> bool {
    let (a, b) = (actual.as_f64(), expected.as_f64());
    match (actual, expected) {
        (Scalar::Text(_), _) | (_, Scalar::Text(_)) => actual == expected,
        (Scalar::Int(x), Scalar::Int(y)) => x.abs_diff(*y) as f64 <= atol + rtol * b.abs(),
        _ if a.is_finite() && b.is_finite() => (a - b).abs() <= atol + rtol * b.abs(),
        _ => a == b || (a.is_nan() && b.is_nan()),
    }
}

fn coordinates(array: &Array, position: usize) -> Vec<usize> {
    let dims = array.dims();
    (0..dims.len()).map(|axis| position / dims[axis + 1..].iter().product::<usize>() % dims[axis]).collect()
}
