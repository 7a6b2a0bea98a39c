//! The check of attention on tensor cores: a small pass there must agree with the portable kernel's.

use std::rc::Rc;

use super::OpenCl;
use super::build::Priority;
use super::codegen::Variant;
use super::codegen::attention::{Method, tilings};
use super::launch::Launch;
use super::trial::DryRun;
use crate::array::{Array, DType, Scalar, Value};
use crate::error::Result;
use crate::evaluator::Evaluator;
use crate::plan::{Step, Task};
use crate::tuner::{Config, Trial};

/// `[queries, keys, depth]`: ragged edges, and more tiles than the pipeline has stages.
const SIZE: [usize; 3] = [264, 328, 64];

/// Its variants are the portable kernel and the one to check.
pub struct AttentionCheck(Launch);

impl AttentionCheck {
    /// Starts to build its kernels.
    pub fn start(device: &Rc<OpenCl>, dtype: DType, method: Method, is_backward: bool) -> AttentionCheck {
        let step = Rc::new(Step::plain_attention(device.id, dtype, SIZE, is_backward));
        let Task::Attention(attention) = &*step.task else { unreachable!("it was just made") };
        let limits = Rc::new(device.limits.clone());
        // The smallest is the quickest to build.
        let portable = tilings(&step, attention, Method::Tiles, &limits).pop();
        let on_cores = tilings(&step, attention, method, &limits).first().copied();
        let variants: Vec<Variant> =
            [portable, on_cores].into_iter().flatten().map(Variant::Attention).collect();

        let launch = Launch::of_variants(device, &step, variants, &limits);
        let kernels: Vec<_> =
            (0..launch.variants.len()).map(|variant| launch.specialised(variant).kernel.clone()).collect();
        device.request(&kernels, Priority::Needed);
        AttentionCheck(launch)
    }

    pub fn agrees(&self) -> Result<bool> {
        let launch @ Launch { device, step, variants, .. } = &self.0;
        if variants.len() < 2 {
            return Ok(false);
        }
        let mut inputs = Vec::new();
        for (position, (_, spec)) in step.buffers[..step.reads].iter().enumerate() {
            // A query's statistics must be positive.
            let lowest = if spec.len == SIZE[0] { 0.0 } else { -0.5 };
            let scattered =
                |at: usize| ((at * (at + position + 1)) as f64 * std::f64::consts::SQRT_2).fract();
            let elements = (0..).map(|at| Scalar::Float(lowest + scattered(at)));
            let input = Value::from(Array::from_scalars(spec.dtype, &[spec.len], elements)?).buffer;
            device.upload(&input)?;
            inputs.push(input);
        }
        let handles: Vec<_> = inputs.iter().map(|input| device.handle_of(input)).collect();
        let config =
            |variant| launch.space(variant).map(|space| Config { variant, lws: space.first_guess() });
        DryRun::new(launch, &handles, &[], false)?.agree(config(1)?, config(0)?)
    }
}
