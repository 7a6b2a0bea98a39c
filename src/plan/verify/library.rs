//! Verifies the buffers of linear algebra and of Fourier transforms.

use super::{Verdict, Verifier, ensure};
use crate::array::DType;
use crate::graph::{Fourier, FourierKind};
use crate::plan::{AxisView, BufferSpec, FftInput, FftPass, LinalgTask};

impl Verifier<'_> {
    pub(super) fn linalg(&self, task: &LinalgTask) -> Verdict {
        let dtype = self.float_dtype()?;
        let parts = if task.is_complex { 2 } else { 1 };
        let operand =
            |[rows, columns]: &[usize; 2]| BufferSpec { dtype, len: task.count * rows * columns * parts };
        let output = self.output(task.sides.len())?;
        ensure!(output.len >= task.offset_of(task.result_lens().len()), "the results do not fit");
        self.expect_buffers(&Vec::from_iter(task.sides.iter().map(operand)), BufferSpec { dtype, ..output })
    }

    pub(super) fn fourier(&self, transform: &Fourier, lines: &AxisView) -> Verdict {
        let dtype = self.float_dtype()?;
        let output_len = transform.output_len(lines.len).map_err(|error| error.to_string())?;
        let (input_parts, output_parts) = match transform.kind {
            FourierKind::Forward | FourierKind::Inverse => (2, 2),
            FourierKind::FromReal | FourierKind::WholeFromReal => (1, 2),
            FourierKind::ToReal(points) => {
                ensure!(lines.len == points / 2 + 1, "the frequencies do not match the points");
                (2, 1)
            }
        };
        let input = BufferSpec { dtype, len: lines.size() * input_parts };
        self.expect_buffers(&[input], BufferSpec { dtype, len: lines.count() * output_len * output_parts })
    }

    pub(super) fn fft_pass(&self, pass: &FftPass) -> Verdict {
        let dtype = self.step.outputs()[0].1.dtype;
        ensure!(
            pass.lines.len.is_multiple_of(pass.done * pass.radix),
            "the radices do not divide the length"
        );
        let lines =
            BufferSpec { dtype, len: pass.lines.count() * pass.input_line().iter().product::<usize>() };
        let inputs = match pass.input {
            FftInput::Chirp => vec![],
            FftInput::Product => vec![lines, BufferSpec { dtype, len: 2 * pass.lines.len }],
            FftInput::Signal(_) | FftInput::PreviousPass => vec![lines],
        };
        self.expect_buffers(&inputs, BufferSpec { dtype, len: pass.output_len() })
    }

    fn float_dtype(&self) -> Verdict<DType> {
        let dtype = self.input(0)?.dtype;
        ensure!(matches!(dtype, DType::F32 | DType::F64), "it cannot take {dtype}");
        Ok(dtype)
    }
}
