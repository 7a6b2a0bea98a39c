//! Runs a kernel for the tuner: on its real inputs, but into scratch outputs.

use std::time::Duration;

use half::{bf16, f16};
use opencl3::types::cl_mem;

use super::launch::Launch;
use super::memory::Memory;
use crate::array::{Block, DType};
use crate::error::Result;
use crate::tuner::{Config, Space, Trial};

/// Fills outputs before a check. It is NaN in every float dtype, so that an unwritten element shows.
const POISON: u8 = 0xFF;

pub struct Rehearsal<'a> {
    launch: &'a Launch,
    buffers: Vec<cl_mem>,
    params: &'a [u64],
    scratch: Vec<Memory>,
    reference: Option<Vec<Block>>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(launch: &'a Launch, buffers: &[cl_mem], params: &'a [u64]) -> Result<Rehearsal<'a>> {
        let step = &launch.step;
        let outputs = step.buffers[step.reads..]
            .iter()
            .map(|(_, spec)| launch.owner.take_memory(spec.len * spec.dtype.width()));
        let scratch: Vec<Memory> = outputs.collect::<Result<_>>()?;
        let buffers =
            buffers[..step.reads].iter().copied().chain(scratch.iter().map(Memory::handle)).collect();
        Ok(Rehearsal { launch, buffers, params, scratch, reference: None })
    }

    fn results(&mut self, config: Config) -> Result<Vec<Block>> {
        self.launch.fill_outputs(&self.buffers, POISON)?;
        self.time(config)?;
        let read = |memory: &Memory| {
            let mut block = Block::new(memory.len())?;
            self.launch.owner.queue.read(memory.handle(), block.bytes_mut()).map(|()| block)
        };
        self.scratch.iter().map(read).collect()
    }
}

impl Trial for Rehearsal<'_> {
    fn variants(&self) -> &[String] {
        &self.launch.variant_names
    }

    fn space(&mut self, variant: usize) -> Result<Space> {
        Ok(self.launch.ready(variant)?.space.clone())
    }

    fn time(&mut self, config: Config) -> Result<Duration> {
        let ready = self.launch.bind(config.variant, &self.buffers, self.params)?;
        self.launch.owner.queue.time(&ready.kernel, ready.source.geometry.range(config.lws))
    }

    fn agree(&mut self, config: Config, reference: Config) -> Result<bool> {
        let expected = self.reference.take().map_or_else(|| self.results(reference), Ok)?;
        let (results, step) = (self.results(config)?, &self.launch.step);
        let dtypes = step.buffers[step.reads..].iter().map(|(_, spec)| spec.dtype);
        let agree = results.iter().zip(&expected).zip(dtypes).all(|((got, expected), dtype)| match dtype {
            _ if got.bytes() == expected.bytes() => true,
            DType::F16 => are_close::<f16>(got, expected, 4e-3),
            DType::BF16 => are_close::<bf16>(got, expected, 2e-2),
            DType::F32 => are_close::<f32>(got, expected, 1e-4),
            DType::F64 => are_close::<f64>(got, expected, 1e-11),
            _ => false,
        });
        self.reference = Some(expected);
        Ok(agree)
    }
}

/// Sums in another order differ in proportion to their terms, for which the typical result stands in.
fn are_close<T: bytemuck::Pod + Into<f64>>(got: &Block, expected: &Block, tolerance: f64) -> bool {
    let [got, expected] =
        [got, expected].map(|block| bytemuck::cast_slice::<u8, T>(block.bytes()).iter().map(|&x| x.into()));
    let finite = expected.clone().filter(|x| x.is_finite());
    let (total, count) = finite.fold((0.0, 0.0f64), |(total, count), x| (total + x.abs(), count + 1.0));
    let typical = total / count.max(1.0);
    got.zip(expected).all(|(a, b)| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= tolerance * (b.abs() + typical))
    })
}
