//! Assertions, which evaluate their arguments and fail at once. Those that are nodes of a graph, and fail
//! when it runs, are in `state`.

use rhai::Dynamic;

use crate::array::{Kind, Scalar};
use crate::error::{Result, bail};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("assert(condition, message?)",
        "An error unless the condition holds; for a tensor, in every element.",
        "assert(arange(3) < 3) => ()",
        assert),
    plain("assert_close(actual, expected, #{rtol, atol})",
        "An error unless the shapes match and each element is within `atol + rtol * abs(expected)`; by \
         default 1e-6 and 1e-5. A scalar is compared with every element, and NaN matches NaN.",
        "assert_close(sqrt([2]), [1.41421], #{rtol: 1e-4}) => ()",
        assert_close),
];

fn assert(c: &Call) -> Result<Dynamic> {
    let condition = c.evaluate("condition")?;
    if condition.dtype().kind() != Kind::Bool {
        bail!(
            "assert: the condition must be true or false, not {}",
            condition.detected_dtype(c.graph().defaults.get())
        );
    }
    if condition.bytes().contains(&0) {
        let detail = c.raw("message").map_or(String::new(), |message| format!(": {message}"));
        bail!("assertion failed{detail}");
    }
    Ok(Dynamic::UNIT)
}

fn assert_close(c: &Call) -> Result<Dynamic> {
    let actual = c.evaluate("actual")?;
    let expected = c.evaluate("expected")?;
    let rtol = c.get_or("rtol", 1e-5)?;
    let atol = c.get_or("atol", 1e-6)?;
    let expects_scalar = expected.dims().is_empty();
    if actual.dims() != expected.dims() && !expects_scalar {
        bail!("the shape is {:?}, but {:?} was expected", actual.dims(), expected.dims());
    }
    let expected_at = |at: usize| expected.get(if expects_scalar { 0 } else { at });
    let differs = |&at: &usize| !is_close(&actual.get(at), &expected_at(at), rtol, atol);
    let mut mismatches = (0..actual.len()).filter(differs);
    let Some(first) = mismatches.next() else { return Ok(Dynamic::UNIT) };
    let got = actual.get(first).show(actual.dtype());
    let want = expected_at(first).show(expected.dtype());
    if actual.dims().is_empty() {
        bail!("got {got}, but expected {want}");
    }
    let index = actual.index_of(first);
    let count = 1 + mismatches.count();
    bail!("got {got} at {index:?}, but expected {want}; {count} of {} values differ", actual.len())
}

fn is_close(actual: &Scalar, expected: &Scalar, rtol: f64, atol: f64) -> bool {
    let a = actual.as_f64();
    let b = expected.as_f64();
    match (actual, expected) {
        (Scalar::Text(_), _) | (_, Scalar::Text(_)) => actual == expected,
        (Scalar::Int(x), Scalar::Int(y)) => x.abs_diff(*y) as f64 <= atol + rtol * b.abs(),
        (Scalar::Complex(_), _) | (_, Scalar::Complex(_)) => {
            let [a, b] = [actual, expected].map(Scalar::as_complex);
            (b.is_finite() && (a - b).norm() <= atol + rtol * b.norm())
                || a == b
                || (a.is_nan() && b.is_nan())
        }
        _ if a.is_finite() && b.is_finite() => (a - b).abs() <= atol + rtol * b.abs(),
        _ => a == b || (a.is_nan() && b.is_nan()),
    }
}
