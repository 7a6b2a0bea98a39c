//! A depthwise convolution in float32, with its bias and activation, in one pass. The sums of a few pixels stay in
//! registers, and share each vector of weights. Any other form is a fused kernel.

use std::ops::Range;
use std::ptr::null_mut;

use pulp::Arch;

use super::activation::{Activation, MAX_ROWS, View, combine, in_vectors, load};
use super::cache_hints::prefetch_for_now;
use super::fused::MAX_PIECE_LEN;
use super::launch::{Address, HostTask};
use super::simd::vectorised;
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::{Binary, Reduction};
use crate::plan::{Kernel, Level, Opcode, Reg};

/// As many sums as hide the latency of an addition.
const PIXELS: usize = 4;
const MIN_CHANNELS: usize = 8;

pub struct Depthwise {
    pixels: usize,
    channels: usize,
    images: View,
    weights: View,
    /// Each tap's offset in the images, and in the weights.
    taps: Vec<[isize; 2]>,
    /// From a window to those taps of the next group's which no earlier window has.
    ahead: Vec<isize>,
    activation: Activation,
    arch: Arch,
}

impl Depthwise {
    /// `None` unless the kernel sums the products of windows with weights that vary only with its last other axis.
    pub fn recognise(kernel: &Kernel, dtypes: &[DType]) -> Option<Depthwise> {
        let insts = kernel.insts();
        let sums = insts.iter().position(|inst| inst.opcode == Opcode::Reduce(Reduction::Sum))?;
        let loads = kernel.factors(sums)?;
        let channel_axis = kernel.axes(false).last()?;
        let channels = kernel.dims[channel_axis];
        let fits = channels >= MIN_CHANNELS && kernel.row_len() <= MAX_PIECE_LEN && kernel.segment.is_none();
        if !fits || kernel.rows() < PIXELS * channels {
            return None;
        }

        // The same kernel at one tap, with a row for each pixel.
        let mut by_pixels = kernel.clone();
        for axis in 0..kernel.dims.len() {
            by_pixels.dims[axis] = if kernel.reduced[axis] { 1 } else { kernel.dims[axis] };
            by_pixels.reduced[axis] = axis == channel_axis;
        }
        let factor = |reg: Reg| {
            let Opcode::Load(buffer, layout) = &insts[reg].opcode else { return None };
            Some((View::new(&by_pixels, dtypes, *buffer, layout)?, kernel.strided_axes(layout, true)))
        };
        let mut factors = [factor(loads[0])?, factor(loads[1])?];
        factors.sort_by_key(|(view, _)| view.is_same_in_all_rows());
        let [(images, image_taps), (weights, weight_taps)] = factors;
        let moves_with_taps =
            |reg: Reg| insts[reg].layout().is_some_and(|layout| kernel.level_of(layout) == Level::Element);
        let has_other_windows = (0..insts.len()).any(|reg| !loads.contains(&reg) && moves_with_taps(reg));
        let stores_results = kernel.row_stores().count() == kernel.stores.len();
        if !weights.is_same_in_all_rows() || has_other_windows || !stores_results {
            return None;
        }
        let offsets_of = |tap| [image_taps.offset_of(tap), weight_taps.offset_of(tap)];
        let taps: Vec<[isize; 2]> = (0..kernel.row_len()).map(offsets_of).collect();
        let in_images = || taps.iter().map(|&[tap, _]| tap);
        let steps = images.steps();
        let is_new = |&tap: &isize| !steps.iter().any(|step| in_images().any(|own| own == tap + step));
        let to_next_group = PIXELS as isize * steps.last()?;
        let ahead = in_images().filter(is_new).map(|tap| tap + to_next_group).collect();
        Some(Depthwise {
            ahead,
            pixels: by_pixels.rows(),
            channels,
            images,
            weights,
            taps,
            activation: Activation::recognise(&by_pixels, dtypes, sums)?,
            arch: Arch::new(),
        })
    }

    /// # Safety
    /// As for [`HostTask::run`]. There are at most [`MAX_ROWS`] pixels, which no other thread has.
    unsafe fn convolve(&self, buffers: &[Address], params: &[u64], pixels: Range<usize>) {
        let count = pixels.len();
        let mut windows = [null_mut(); MAX_ROWS];
        self.images.locate(buffers, params, pixels.clone(), &mut windows);
        let mut weights = [null_mut()];
        self.weights.locate(buffers, params, 0..1, &mut weights);
        let activation = self.activation.locate(buffers, params, pixels);
        vectorised!(self.arch, {
            for first in (0..count).step_by(PIXELS) {
                // The last pixel fills up the last group.
                let pixel = |number: usize| (first + number).min(count - 1);
                let group = [windows[pixel(0)], windows[pixel(1)], windows[pixel(2)], windows[pixel(3)]];
                // SAFETY: the caller's promise, and these are the kernel's pixels and channels.
                in_vectors!(0..self.channels, |channel, LANES| unsafe {
                    self.prefetch_next(group, channel);
                    let [a, b, c, d] = self.sums::<LANES>(group, weights[0], channel);
                    activation.row(pixel(0)).store(channel, a);
                    activation.row(pixel(1)).store(channel, b);
                    activation.row(pixel(2)).store(channel, c);
                    activation.row(pixel(3)).store(channel, d);
                });
            }
        });
    }

    /// Asks for what the next group will be the first to read, if that goes on along the same row of pixels.
    #[inline(always)]
    fn prefetch_next(&self, windows: [*mut f32; PIXELS], channel: usize) {
        for &offset in &self.ahead {
            for window in windows {
                prefetch_for_now(window.wrapping_offset(offset + channel as isize).cast());
            }
        }
    }

    /// # Safety
    /// Each pointer is readable at each of its taps, for that many channels from `channel`.
    #[inline(always)]
    unsafe fn sums<const LANES: usize>(
        &self,
        windows: [*mut f32; PIXELS],
        weights: *const f32,
        channel: usize,
    ) -> [[f32; LANES]; PIXELS] {
        let mut sums = [[0.0; LANES]; PIXELS];
        for &[image_tap, weight_tap] in &self.taps {
            // SAFETY: the caller's promise.
            let weights = unsafe { load(weights.offset(weight_tap + channel as isize)) };
            for (sums, window) in sums.iter_mut().zip(windows) {
                // SAFETY: as above.
                let values = unsafe { load(window.offset(image_tap + channel as isize)) };
                *sums = combine(Binary::Add, *sums, combine(Binary::Mul, values, weights));
            }
        }
        sums
    }
}

impl HostTask for Depthwise {
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        let interrupt = &host.threads.interrupt;
        let work = self.pixels * self.channels * self.taps.len();
        host.threads.share(self.pixels.div_ceil(PIXELS), work, |groups| {
            let end = self.pixels.min(groups.end * PIXELS);
            for first in (groups.start * PIXELS..end).step_by(MAX_ROWS).take_while(|_| !interrupt.is_raised())
            {
                // SAFETY: the caller's promise, and `share` gives each group to one thread.
                unsafe { self.convolve(buffers, params, first..end.min(first + MAX_ROWS)) };
            }
        });
        interrupt.check()
    }
}
