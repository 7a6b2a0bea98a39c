//! Lowers a Fourier transform: to one call of a library on the host, and else to passes.

use super::Lowering;
use crate::array::resolve_axis;
use crate::error::Result;
use crate::graph::{Fourier, FourierKind};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::fft::{padded_len, pass_radices};
use crate::plan::{AxisView, BufferId, FftInput, FftPass, Samples, Task};

impl Lowering<'_> {
    pub(super) fn fourier(&mut self, transform: Fourier) -> Result<Expr> {
        let dims = self.element_dims(0);
        let lines = AxisView::of(dims, resolve_axis(transform.axis, dims.len())?);
        let Some(max_points) = self.target().max_fft_points(self.dtype()) else {
            return Ok(self.library_call(Task::Fourier(transform, lines), 1));
        };

        let (from, to) = match transform.kind {
            FourierKind::Forward | FourierKind::Inverse => (Samples::Complex, Samples::Complex),
            FourierKind::WholeFromReal => (Samples::Real, Samples::Complex),
            FourierKind::FromReal => (Samples::Real, Samples::HalfSpectrum),
            FourierKind::ToReal(_) => (Samples::HalfSpectrum, Samples::Real),
        };
        let len = transform.points(lines.len);
        let points = padded_len(len);
        // Bluestein's convolution has an inverse transform in it.
        let scale = transform.factor(lines.len) / if points == len { 1.0 } else { points as f64 };
        let whole = FftPass {
            lines: AxisView { len: points, ..lines },
            radix: points,
            done: 1,
            len,
            input: FftInput::Signal(from),
            output: Some(to),
            is_inverse: matches!(transform.kind, FourierKind::Inverse | FourierKind::ToReal(_)),
            scale_bits: scale.to_bits(),
        };

        let signal = self.whole_operand(0);
        let result = if points == len {
            self.fft_passes(whole, vec![signal], max_points)
        } else {
            let spectra = FftPass { output: None, ..whole };
            let one_line = AxisView { outer: 1, len: points, inner: 1 };
            let filter = FftPass { lines: one_line, input: FftInput::Chirp, ..spectra };
            let factors = vec![
                self.fft_passes(spectra, vec![signal], max_points),
                self.fft_passes(filter, Vec::new(), max_points),
            ];
            self.fft_passes(FftPass { input: FftInput::Product, ..whole }, factors, max_points)
        };
        Ok(Expr::load(self.result_dims(), result, self.dtype()))
    }

    /// Splits a pass over whole lines into those that fit the device, and gives the last one's output.
    fn fft_passes(&mut self, whole: FftPass, mut buffers: Vec<BufferId>, max_points: usize) -> BufferId {
        let mut done = 1;
        for radix in pass_radices(&whole.lines, max_points) {
            let input = if done == 1 { whole.input } else { FftInput::PreviousPass };
            let output = whole.output.filter(|_| done * radix == whole.lines.len);
            let pass = FftPass { radix, done, input, output, ..whole };
            let result = self.new_buffer(self.dtype(), &[pass.output_len()]);
            buffers.push(result);
            self.add_draft(Task::FftPass(pass), WriteMode::Exclusive, &buffers);
            buffers = vec![result];
            done *= radix;
        }
        buffers[0]
    }
}
