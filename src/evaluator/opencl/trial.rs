//! Runs a kernel for the tuner: on its real inputs, but into scratch outputs.

use std::time::Duration;

use half::{bf16, f16};
use opencl3::types::cl_mem;

use super::launch::Launch;
use super::memory::Memory;
use crate::array::{Array, Block, DType, Scalar, Value};
use crate::error::Result;
use crate::evaluator::Evaluator;
use crate::plan::Task;
use crate::tuner::{Config, Space, Trial};

/// Fills outputs before a check. It is NaN in every float dtype, so that an unwritten element shows.
const POISON: u8 = 0xFF;

pub struct Rehearsal<'a> {
    launch: &'a Launch,
    buffers: Vec<cl_mem>,
    params: &'a [u64],
    scratch: Vec<Memory>,
    /// Of the inputs that a user's kernel may write to.
    _copies: Vec<Memory>,
    reference: Option<Vec<Block>>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(launch: &'a Launch, buffers: &[cl_mem], params: &'a [u64]) -> Result<Rehearsal<'a>> {
        let step = &launch.step;
        let outputs =
            step.buffers[step.reads..].iter().map(|(_, spec)| launch.owner.take_memory(spec.byte_len()));
        let scratch: Vec<Memory> = outputs.collect::<Result<_>>()?;
        let mut buffers: Vec<cl_mem> =
            buffers[..step.reads].iter().copied().chain(scratch.iter().map(Memory::handle)).collect();
        let mut copies = Vec::new();
        if let Task::Custom(custom) = &step.task {
            let pointers = custom.call.op.parameters.iter().filter(|parameter| parameter.is_pointer);
            for ((handle, (_, spec)), _) in buffers[..step.reads]
                .iter_mut()
                .zip(&step.buffers)
                .zip(pointers)
                .filter(|(_, pointer)| !pointer.is_const)
            {
                let copy = launch.owner.take_memory(spec.byte_len())?;
                launch.owner.queue.copy(*handle, copy.handle(), copy.len())?;
                *handle = copy.handle();
                copies.push(copy);
            }
        }
        Ok(Rehearsal { launch, buffers, params, scratch, _copies: copies, reference: None })
    }

    fn gives(&mut self, config: Config, expected: &[Block]) -> Result<bool> {
        let (results, step) = (self.results(config)?, &self.launch.step);
        let dtypes = step.buffers[step.reads..].iter().map(|(_, spec)| spec.dtype);
        Ok(results.iter().zip(expected).zip(dtypes).all(|((got, expected), dtype)| match dtype {
            _ if got.bytes() == expected.bytes() => true,
            DType::F16 => are_close::<f16>(got, expected, 4e-3),
            DType::BF16 => are_close::<bf16>(got, expected, 2e-2),
            DType::F32 => are_close::<f32>(got, expected, 1e-4),
            DType::F64 => are_close::<f64>(got, expected, 1e-11),
            _ => false,
        }))
    }

    /// The real data may be all zeros, on which a wrong kernel looks right. Integers are kept, since they
    /// may be indices.
    fn agree_on_other_data(&self, config: Config, reference: Config) -> Result<bool> {
        let (launch, mut buffers, mut stand_ins) = (self.launch, self.buffers.clone(), Vec::new());
        let inputs = buffers.iter_mut().zip(&launch.step.buffers).take(launch.step.reads);
        for (handle, (_, spec)) in inputs.filter(|(_, (_, spec))| spec.dtype.is_float() && spec.len > 0) {
            let scattered =
                (1..).map(|at: u32| Scalar::Float((f64::from(at) * std::f64::consts::SQRT_2).fract()));
            let stand_in = Value::from(Array::from_scalars(spec.dtype, &[spec.len], scattered)?).buffer;
            launch.owner.upload(&stand_in)?;
            *handle = launch.owner.handle_of(&stand_in);
            stand_ins.push(stand_in);
        }
        let expected = Rehearsal::new(launch, &buffers, self.params)?.results(reference)?;
        Rehearsal::new(launch, &buffers, self.params)?.gives(config, &expected)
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
        let agree = self.gives(config, &expected);
        self.reference = Some(expected);
        let is_other_code =
            config.variant != reference.variant && matches!(self.launch.step.task, Task::Custom(_));
        Ok(agree? && (!is_other_code || self.agree_on_other_data(config, reference)?))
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
