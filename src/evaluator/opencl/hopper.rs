//! The use of tensor cores. NVIDIA promises none of it through OpenCL, so each dtype must first pass a check
//! against the portable kernel.

use std::rc::Rc;

use super::OpenCl;
use super::codegen;
use super::launch::Launch;
use crate::array::{Array, DType, Scalar, Value};
use crate::error::Result;
use crate::evaluator::Evaluator;
use crate::plan::Step;

/// `[m, k, n]`: several tiles with ragged edges, and more turns than the ring has stages.
const CHECKED: [usize; 3] = [136, 520, 264];

/// A program's PTX, with the instructions that `kernels/hopper.cl` hid in comments and the target that has them.
pub fn opened(ptx: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(ptx)
        .replace("//@@", "")
        .replacen(".target sm_90", ".target sm_90a", 1)
        .into_bytes()
}

fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-14,
        // Above the portable kernel's own error, and below that of a lost piece.
        DType::F32 => 4e-6,
        // These sums stay in the cores, which truncate.
        _ => 4e-5,
    }
}

/// Positive, so that no sum cancels. Some rows lie at the ends of float32's range, or hold special values.
fn operand(dtype: DType, [rows, columns]: [usize; 2], has_extremes: bool) -> Result<Value> {
    let element = |at: usize| {
        let ordinary = 0.5 + (at as f64 * std::f64::consts::SQRT_2).fract().powi(3);
        Scalar::Float(match (at / columns, at % columns) {
            _ if !has_extremes => ordinary,
            (1, 7) => f64::INFINITY,
            (2, 9) => f64::NAN,
            (3, _) if dtype == DType::F32 => ordinary * 1e-38,
            (4, _) if dtype == DType::F32 => ordinary * 1e35,
            (row, _) => ordinary * (1 + row % 7) as f64,
        })
    };
    Ok(Array::from_scalars(dtype, &[rows, columns], (0..).map(element))?.into())
}

impl OpenCl {
    pub(super) fn has_tensor_cores(self: &Rc<Self>, dtype: DType) -> bool {
        if !self.limits.is_hopper {
            return false;
        }
        let known = self.tensor_cores.borrow().get(&dtype).copied();
        known.unwrap_or_else(|| {
            let before = *self.resources.stats.borrow();
            let verdict = self.tensor_cores_agree(dtype);
            // The check is none of the user's work.
            self.resources.stats.replace(before);
            if !matches!(verdict, Ok(true)) {
                let why =
                    verdict.as_ref().map_or_else(ToString::to_string, |_| "they gave other results".into());
                let why = why.lines().next().unwrap_or("");
                self.resources
                    .console
                    .warn(format_args!("the tensor cores of {} are not used for {dtype}: {why}", self.name));
            }
            *self.tensor_cores.borrow_mut().entry(dtype).or_insert(matches!(verdict, Ok(true)))
        })
    }

    fn tensor_cores_agree(self: &Rc<Self>, dtype: DType) -> Result<bool> {
        let (step, [m, k, n]) = (Step::plain_matmul(self.id, dtype, CHECKED), CHECKED);
        let (a, b) = (operand(dtype, [m, k], true)?, operand(dtype, [k, n], false)?);
        [&a, &b].iter().try_for_each(|operand| self.upload(&operand.buffer))?;
        let [expected, got] = [false, true].map(|on_cores| -> Result<Array> {
            let variant = codegen::simplest_matmul(&step, &self.limits, on_cores);
            let product = self.allocate(step.buffers[2].1)?;
            self.queue.fill(self.handle_of(&product), 0, product.byte_len())?;
            let handles = [&*a.buffer, &b.buffer, &product].map(|buffer| self.handle_of(buffer));
            Launch::of_variants(self, &step, vec![variant]).enqueue(&handles, &[], true)?;
            Array::filled_by(step.buffers[2].1.dtype, &[m, n], |bytes| {
                self.queue.read(self.handle_of(&product), bytes)
            })
        });
        let agrees = |(got, expected): (Scalar, Scalar)| {
            let (got, expected) = (got.as_f64(), expected.as_f64());
            got == expected
                || (got.is_nan() && expected.is_nan())
                || (got / expected - 1.0).abs() <= tolerance(dtype)
        };
        Ok(got?.scalars().zip(expected?.scalars()).all(agrees))
    }
}
