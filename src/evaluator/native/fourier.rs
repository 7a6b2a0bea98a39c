//! Fourier transforms of a buffer's lines, by rustfft and realfft.

use std::cell::OnceCell;
use std::ops::MulAssign;

use bytemuck::Pod;
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftNum, FftPlanner};

use super::launch::{Address, HostTask};
use crate::array::{Block, DType};
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::{Fourier, FourierKind};
use crate::plan::AxisView;

/// Strided lines that are gathered together, so that each cache line is read once.
const BLOCK: usize = 16;
/// The copy of a line, the twiddle factors and the scratch space, at a length with small factors.
const WORKING_FLOATS_PER_POINT: usize = 6;

/// Transforms one line, and may spoil it. The last argument is scratch space.
type LineTransform<T, Input, Output> = Box<dyn Fn(&mut [Input], &mut [Output], &mut [Complex<T>]) + Sync>;

struct Transform<T, Input, Output> {
    lines: AxisView,
    output_len: usize,
    factor: T,
    scratch_len: usize,
    transform: LineTransform<T, Input, Output>,
}

pub struct FourierTask {
    fourier: Fourier,
    lines: AxisView,
    dtype: DType,
    /// Made at the first launch, where a lack of memory for its tables can be reported.
    planned: OnceCell<Box<dyn HostTask>>,
}

impl FourierTask {
    pub fn new(fourier: Fourier, lines: AxisView, dtype: DType) -> FourierTask {
        FourierTask { fourier, lines, dtype, planned: OnceCell::new() }
    }
}

impl HostTask for FourierTask {
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        if self.planned.get().is_none() {
            let points = self.fourier.points(self.lines.len);
            Block::check_room_for(points * WORKING_FLOATS_PER_POINT * self.dtype.width())?;
        }
        let planned = self.planned.get_or_init(|| match self.dtype {
            DType::F32 => plan::<f32>(self.fourier, self.lines),
            _ => plan::<f64>(self.fourier, self.lines),
        });
        // SAFETY: the caller's promise.
        unsafe { planned.run(host, buffers, params) }
    }
}

fn plan<T: FftNum + Pod + MulAssign>(fourier: Fourier, lines: AxisView) -> Box<dyn HostTask>
where
    Complex<T>: MulAssign<T>,
{
    let points = fourier.points(lines.len);
    match fourier.kind {
        FourierKind::Forward | FourierKind::Inverse => {
            let is_forward = fourier.kind == FourierKind::Forward;
            let direction = if is_forward { FftDirection::Forward } else { FftDirection::Inverse };
            let fft = FftPlanner::<T>::new().plan_fft(points, direction);
            let scratch_len = fft.get_outofplace_scratch_len();
            let transform: LineTransform<T, Complex<T>, Complex<T>> =
                Box::new(move |line, output, scratch| {
                    fft.process_outofplace_with_scratch(line, output, scratch)
                });
            Box::new(Transform::new(fourier, lines, scratch_len, transform))
        }
        FourierKind::FromReal | FourierKind::WholeFromReal => {
            let fft = RealFftPlanner::<T>::new().plan_fft_forward(points);
            let scratch_len = fft.get_scratch_len();
            let transform: LineTransform<T, T, Complex<T>> = Box::new(move |line, output, scratch| {
                let (half, negatives) = output.split_at_mut(fft.complex_len());
                fft.process_with_scratch(line, half, scratch).expect("the lengths are the plan's");
                for (negative, positive) in negatives.iter_mut().rev().zip(&half[1..]) {
                    *negative = positive.conj();
                }
            });
            Box::new(Transform::new(fourier, lines, scratch_len, transform))
        }
        FourierKind::ToReal(_) => {
            let fft = RealFftPlanner::<T>::new().plan_fft_inverse(points);
            let scratch_len = fft.get_scratch_len();
            let transform: LineTransform<T, Complex<T>, T> = Box::new(move |line, output, scratch| {
                // A real signal has no imaginary part at these frequencies, and NumPy ignores any.
                line[0].im = T::zero();
                if points.is_multiple_of(2) {
                    line[points / 2].im = T::zero();
                }
                fft.process_with_scratch(line, output, scratch).expect("the lengths are the plan's");
            });
            Box::new(Transform::new(fourier, lines, scratch_len, transform))
        }
    }
}

impl<T: FftNum, Input: Pod + Sync, Output: Pod + MulAssign<T>> Transform<T, Input, Output> {
    fn new(
        fourier: Fourier,
        lines: AxisView,
        scratch_len: usize,
        transform: LineTransform<T, Input, Output>,
    ) -> Self {
        let output_len = fourier.output_len(lines.len).expect("its shape was checked");
        let factor = T::from_f64(fourier.factor(lines.len)).expect("it is a float");
        Transform { lines, output_len, factor, scratch_len, transform }
    }

    fn transform_line(&self, line: &mut [Input], output: &mut [Output], scratch: &mut [Complex<T>]) {
        (self.transform)(line, output, scratch);
        if self.factor != T::one() {
            output.iter_mut().for_each(|element| *element *= self.factor);
        }
    }
}

impl<T: FftNum + Pod, Input: Pod + Sync, Output: Pod + MulAssign<T>> HostTask
    for Transform<T, Input, Output>
{
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        let AxisView { outer, len, inner } = self.lines;
        let output_len = self.output_len;
        // SAFETY: this is all of the step's input.
        let input: &[Input] = unsafe { buffers[0].slice(0, outer * len * inner) };
        let output = buffers[1];
        let width = inner.min(BLOCK);
        let blocks = inner.div_ceil(width);
        let interrupt = &host.threads.interrupt;

        host.threads.share(outer * blocks, input.len() * (len + 1).ilog2() as usize, |tasks| {
            let mut lines: Vec<Input> = bytemuck::zeroed_vec(width * len);
            let mut results: Vec<Output> =
                bytemuck::zeroed_vec(if inner > 1 { width * output_len } else { 0 });
            let mut scratch: Vec<Complex<T>> = bytemuck::zeroed_vec(self.scratch_len);
            for task in tasks.take_while(|_| !interrupt.is_raised()) {
                let matrix = task / blocks;
                let rows = &input[matrix * len * inner..][..len * inner];
                if inner == 1 {
                    lines.copy_from_slice(rows);
                    // SAFETY: `share` gives each line to one thread.
                    let result = unsafe { output.slice_mut(matrix * output_len, output_len) };
                    self.transform_line(&mut lines, result, &mut scratch);
                    continue;
                }

                let first = task % blocks * width;
                let count = width.min(inner - first);
                for (at, row) in rows.chunks_exact(inner).enumerate() {
                    for (line, &element) in lines.chunks_exact_mut(len).zip(&row[first..first + count]) {
                        line[at] = element;
                    }
                }
                for (line, result) in
                    lines.chunks_exact_mut(len).zip(results.chunks_exact_mut(output_len)).take(count)
                {
                    self.transform_line(line, result, &mut scratch);
                }
                for at in 0..output_len {
                    // SAFETY: `share` gives each block of columns to one thread.
                    let row: &mut [Output] =
                        unsafe { output.slice_mut((matrix * output_len + at) * inner + first, count) };
                    for (element, result) in row.iter_mut().zip(results.chunks_exact(output_len)) {
                        *element = result[at];
                    }
                }
            }
        });
        interrupt.check()
    }
}
