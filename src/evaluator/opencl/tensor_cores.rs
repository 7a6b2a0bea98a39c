//! Decides whether a device's tensor cores are used. NVIDIA promises none of that through OpenCL, so before a
//! dtype's first matmul or attention, a small one on them must agree with the portable kernel's.

use std::rc::Rc;

use super::OpenCl;
use super::attention_check::AttentionCheck;
use super::build::Priority;
use super::codegen::{self, CoreUse, Variant};
use super::launch::Launch;
use crate::array::{Array, DType, Scalar, Value};
use crate::error::{Cause, Error, Result, Unfit};
use crate::evaluator::{Evaluator, KernelForm, Limits};
use crate::plan::{Step, Task};

/// `[m, k, n]`: several tiles with ragged edges, and more k-iterations than the pipeline has stages.
const CHECK_SIZE: [usize; 3] = [136, 520, 264];

/// A longer plan is a model, whose first run should not wait for kernels that it may never need.
const MAX_LAUNCHES_WITH_SPARES: usize = 4;
/// A user of smaller products should not wait for the check of the tensor cores.
const MIN_MULTIPLY_ADDS_WITH_SPARE: usize = 1 << 21;

fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-14,
        // Above the portable kernel's own error, and below that of a lost term of its split into bfloat16.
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
    /// Large products run on tensor cores and small ones off them, in different orders of sums. So that no size of a
    /// short formula waits for a build, each of its matmuls has a spare launch of the other kind.
    pub(super) fn spare_matmuls(self: &Rc<Self>, launches: &[&Launch]) -> Vec<Launch> {
        let spare = |launch: &&Launch| {
            let Task::Matmul(matmul, _) = &*launch.step.task else { return None };
            let is_on_cores = !matches!(launch.variants[launch.chosen_variant()], Variant::Matmul(_));
            let variant = codegen::simplest_matmul(&launch.step, &launch.limits, !is_on_cores)?;
            let dtype = launch.step.buffers[matmul.operands[0].buffer].1.dtype;
            let is_wanted = matmul.multiply_adds() >= MIN_MULTIPLY_ADDS_WITH_SPARE
                && self.assume_tensor_cores(CoreUse::Matmul(dtype));
            is_wanted.then(|| {
                let mut spare = Launch::of_variants(self, &launch.step, vec![variant], &launch.limits);
                spare.is_spare = true;
                spare
            })
        };
        let has_spares = self.limits.has_mma && launches.len() <= MAX_LAUNCHES_WITH_SPARES;
        launches.iter().filter(|_| has_spares).filter_map(spare).collect()
    }

    /// Its limits, as far as the checks have borne them out.
    pub(super) fn known_limits(&self) -> Limits {
        /// NVIDIA's compiler adds a few bytes of its own to a kernel's.
        const RESERVED_BYTES: usize = 1024;

        let mut limits = self.limits.clone();
        if self.keeps_to_reported_memory.get() {
            limits.max_static_local_size = limits.local_mem_size - RESERVED_BYTES;
        }
        limits
    }

    /// It is true of a use that is not checked yet, until [`OpenCl::check_assumed_tensor_cores`].
    pub(super) fn assume_tensor_cores(&self, core_use: CoreUse) -> bool {
        let is_taken = match core_use {
            CoreUse::Matmul(dtype) => self.limits.is_hopper || (self.limits.has_mma && dtype.width() == 2),
            CoreUse::PersistentMatmul { .. } | CoreUse::Attention { .. } => true,
        };
        is_taken && self.tensor_cores.borrow_mut().entry(core_use).or_default().unwrap_or(true)
    }

    /// Whether all that was assumed holds.
    pub(super) fn check_assumed_tensor_cores(self: &Rc<Self>) -> Result<bool> {
        let mut assumed = self.tensor_cores.borrow().clone();
        assumed.retain(|_, verdict| verdict.is_none());
        // The checks are none of the user's work.
        let stats = *self.resources.stats.borrow();
        let checks: Vec<_> =
            assumed.into_keys().map(|core_use| (core_use, self.start_check(core_use))).collect();
        let mut outcomes = checks.into_iter().map(|(core_use, agrees)| self.record_check(core_use, agrees()));
        let all_hold = outcomes.try_fold(true, |all, holds| Ok(holds? && all));
        self.resources.stats.replace(stats);
        all_hold
    }

    /// Kernels take long to build, so those of all checks are asked for at once.
    fn start_check<'a>(self: &'a Rc<Self>, core_use: CoreUse) -> Box<dyn FnOnce() -> Result<bool> + 'a> {
        match core_use {
            CoreUse::Matmul(dtype) | CoreUse::PersistentMatmul { dtype, .. } => {
                let launches = self.request_products(dtype, core_use);
                Box::new(move || self.products_agree(dtype, launches))
            }
            CoreUse::Attention { dtype, method, is_backward } => {
                let check = AttentionCheck::start(self, dtype, method, is_backward);
                Box::new(move || check.agrees())
            }
        }
    }

    fn record_check(&self, core_use: CoreUse, agrees: Result<bool>) -> Result<bool> {
        let problem = match agrees {
            Ok(true) => None,
            Ok(false) => Some("they gave other results".into()),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            // It stays unchecked, and is tried again with smaller tiles.
            Err(Error::Unfit(Unfit { cause: Cause::Build | Cause::Launch, .. }))
                if matches!(core_use, CoreUse::Matmul(_))
                    && !self.limits.is_hopper
                    && !self.keeps_to_reported_memory.replace(true) =>
            {
                return Ok(false);
            }
            Err(error) => Some(error.to_string()),
        };
        if let Some(problem) = &problem {
            let why = problem.lines().next().unwrap_or("");
            let name = &self.name;
            let work = match core_use {
                CoreUse::Matmul(dtype) => dtype.to_string(),
                CoreUse::PersistentMatmul { dtype, uses_tma } => {
                    format!(
                        "persistent matmuls in {dtype}{}",
                        if uses_tma { " with bulk copies" } else { "" }
                    )
                }
                CoreUse::Attention { dtype, method, is_backward } => {
                    let pass = if is_backward { "the gradient of attention" } else { "attention" };
                    format!("{pass} in {dtype} by {}", if method.uses_wgmma() { "wgmma" } else { "mma.sync" })
                }
            };
            self.resources
                .console
                .warn(format_args!("the tensor cores of {name} are not used for {work}: {why}"));
        }
        self.tensor_cores.borrow_mut().insert(core_use, Some(problem.is_none()));
        Ok(problem.is_none())
    }

    /// The check's product in the portable kernel, and on the tensor cores.
    fn request_products(self: &Rc<Self>, dtype: DType, core_use: CoreUse) -> [Launch; 2] {
        let step = Rc::new(Step::plain_matmul(self.id, dtype, CHECK_SIZE));
        let variants = [
            codegen::simplest_matmul(&step, &self.limits, false),
            codegen::matmul_to_check(&step, core_use, &self.known_limits()),
        ];
        // With so few compute units, each group of a persistent kernel takes several tiles.
        let limits = Rc::new(Limits { compute_units: 2, ..self.limits.clone() });
        let launches = variants.map(|variant| {
            let variant = variant.expect("each family has a tiling for plain matrices");
            Launch::of_variants(self, &step, vec![variant], &limits)
        });
        self.request(
            &launches.each_ref().map(|launch| launch.specialised(0).kernel.clone()),
            Priority::Needed,
        );
        launches
    }

    fn products_agree(self: &Rc<Self>, dtype: DType, launches: [Launch; 2]) -> Result<bool> {
        let [m, k, n] = CHECK_SIZE;
        let a = operand(dtype, [m, k], true)?;
        let b = operand(dtype, [k, n], false)?;
        self.upload(&a.buffer)?;
        self.upload(&b.buffer)?;
        let [expected, got] = launches.map(|launch| -> Result<Array> {
            launch.forms.only.set(Some(KernelForm::Specialised));
            let spec = launch.step.buffers[2].1;
            let product = self.allocate(spec)?;
            self.queue.fill(self.handle_of(&product), 0, product.byte_len())?;
            let handles = [&*a.buffer, &b.buffer, &product].map(|buffer| self.handle_of(buffer));
            launch.enqueue(&handles, &[], true)?;
            Array::filled_by(spec.dtype, &[m, n], |bytes| self.queue.read(self.handle_of(&product), bytes))
        });
        let agrees = |(got, expected): (Scalar, Scalar)| {
            let [got, expected] = [got, expected].map(|scalar| scalar.as_f64());
            got == expected
                || (got.is_nan() && expected.is_nan())
                || (got / expected - 1.0).abs() <= tolerance(dtype)
        };
        Ok(got?.scalars().zip(expected?.scalars()).all(agrees))
    }
}
