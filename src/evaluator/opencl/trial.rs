//! Runs a kernel for the tuner: on its real inputs, but into scratch outputs. It gives the time of each candidate,
//! and whether its results agree with the incumbent's.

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

pub struct DryRun<'a> {
    launch: &'a Launch,
    buffers: Vec<cl_mem>,
    params: &'a [u64],
    scratch: Vec<Memory>,
    /// Of the inputs that a user's kernel may write to.
    _copies: Vec<Memory>,
    reference: Option<Vec<Block>>,
    /// Results agree only if their bits do.
    is_exact: bool,
}

impl<'a> DryRun<'a> {
    pub fn new(
        launch: &'a Launch,
        buffers: &[cl_mem],
        params: &'a [u64],
        is_exact: bool,
    ) -> Result<DryRun<'a>> {
        let Launch { device, step, .. } = launch;
        let (inputs, outputs) = step.buffers.split_at(step.reads);
        let scratch: Vec<Memory> =
            outputs.iter().map(|(_, spec)| device.take_memory(spec.byte_len())).collect::<Result<_>>()?;
        let mut buffers = buffers[..step.reads].to_vec();
        let mut copies = Vec::new();
        if let Task::Custom(custom) = &*step.task {
            let pointers = custom.call.op.parameters.iter().filter(|parameter| parameter.is_pointer);
            for ((handle, (_, spec)), pointer) in buffers.iter_mut().zip(inputs).zip(pointers) {
                if !pointer.is_const {
                    let copy = device.take_memory(spec.byte_len())?;
                    device.queue.copy(*handle, copy.handle(), copy.len())?;
                    *handle = copy.handle();
                    copies.push(copy);
                }
            }
        }
        buffers.extend(scratch.iter().map(Memory::handle));
        Ok(DryRun { launch, buffers, params, scratch, _copies: copies, reference: None, is_exact })
    }

    fn gives(&mut self, config: Config, expected: &[Block]) -> Result<bool> {
        let results = self.results(config)?;
        let step = &self.launch.step;
        let dtypes = step.buffers[step.reads..].iter().map(|(_, spec)| spec.dtype);
        Ok(results.iter().zip(expected).zip(dtypes).all(|((got, expected), dtype)| match dtype {
            _ if got.bytes() == expected.bytes() => true,
            _ if self.is_exact => false,
            DType::F16 => are_close::<f16>(got, expected, dtype.tolerance()),
            DType::BF16 => are_close::<bf16>(got, expected, dtype.tolerance()),
            DType::F32 => are_close::<f32>(got, expected, dtype.tolerance()),
            DType::F64 => are_close::<f64>(got, expected, dtype.tolerance()),
            _ => false,
        }))
    }

    /// The real data may be all zeros, on which a wrong kernel looks right. Integers are kept, since they
    /// may be indices.
    fn agree_on_other_data(&self, config: Config, reference: Config) -> Result<bool> {
        let launch = self.launch;
        let mut buffers = self.buffers.clone();
        let mut substitutes = Vec::new();
        let inputs = buffers.iter_mut().zip(&launch.step.buffers).take(launch.step.reads);
        for (handle, (_, spec)) in inputs.filter(|(_, (_, spec))| spec.dtype.is_float() && spec.len > 0) {
            let quasi_random =
                (1..).map(|at: u32| Scalar::Float((f64::from(at) * std::f64::consts::SQRT_2).fract()));
            let substitute = Value::from(Array::from_scalars(spec.dtype, &[spec.len], quasi_random)?).buffer;
            launch.device.upload(&substitute)?;
            *handle = launch.device.handle_of(&substitute);
            substitutes.push(substitute);
        }
        let expected = DryRun::new(launch, &buffers, self.params, self.is_exact)?.results(reference)?;
        DryRun::new(launch, &buffers, self.params, self.is_exact)?.gives(config, &expected)
    }

    fn results(&mut self, config: Config) -> Result<Vec<Block>> {
        self.launch.fill_outputs(&self.buffers, POISON)?;
        self.time(config)?;
        self.scratch.iter().map(Memory::read).collect()
    }
}

impl Trial for DryRun<'_> {
    fn variants(&self) -> &[String] {
        &self.launch.tuning.variant_names
    }

    fn space(&mut self, variant: usize) -> Result<Space> {
        self.launch.space_as_built(variant)
    }

    fn time(&mut self, config: Config) -> Result<Duration> {
        let form = self.launch.specialised(config.variant);
        self.launch.enqueue_as(form, config, &self.buffers, self.params, true)
    }

    fn agree(&mut self, config: Config, reference: Config) -> Result<bool> {
        let expected = self.reference.take().map_or_else(|| self.results(reference), Ok)?;
        let agree = self.gives(config, &expected);
        self.reference = Some(expected);
        // Nothing is known of what a user's kernel does with its macros, or with its local size.
        let may_differ = self.is_exact || config.variant != reference.variant;
        let needs_other_data = may_differ && matches!(*self.launch.step.task, Task::Custom(_));
        Ok(agree? && (!needs_other_data || self.agree_on_other_data(config, reference)?))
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
