//! Joins a launch to the tuner. It looks the kernel up in the tuner's tables, counts how much a kernel without a
//! row has run, and starts a search once the tuner says that one would pay.

use std::cell::{Cell, RefMut};
use std::time::{Duration, Instant};

use opencl3::types::cl_mem;
use rustc_hash::FxHashMap;

use super::OpenCl;
use super::codegen::{self, Variant};
use super::launch::Launch;
use super::trial::DryRun;
use crate::error::{Error, Result};
use crate::graph::Reduction;
use crate::plan::{Inst, Opcode, Step, Task};
use crate::tuner::{Config, Effort, Freedom, Id, Tuner, Tuning, Usage};

/// The launch at which a kernel is timed, to know when tuning it would pay. The first few are cold.
const TIMED_LAUNCH: usize = 4;
/// Timing waits for the device, so a kernel that has its size is spared that until it has been in use this long.
const TIMED_AFTER: Duration = Duration::from_secs(2);
/// With this many bytes of scratch outputs, a search among one size would do nothing but raise the peak of memory.
const MIN_COSTLY_SCRATCH: usize = 128 << 20;

pub struct TuningState {
    /// What the tuner knows the kernel by.
    id: Id,
    pub variant_names: Vec<String>,
    /// The edition of the tuner's tables that was last consulted, and what it gave.
    choice: Cell<Option<(u64, Config)>>,
    has_row: Cell<bool>,
    /// What it keeps to, whatever the tables say.
    pub fixed: Option<Config>,
    usage: Cell<Usage>,
    /// Which of the step's repeats in a run comes next. Only the first counts as a use.
    next_repeat: Cell<usize>,
    /// Zero until a launch has been timed.
    time_per_launch: Cell<Duration>,
    created: Instant,
}

/// How the ids of a device's kernels end.
pub fn tuning_name(model: &str, compute_units: usize) -> String {
    let model = model.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    format!("{model}_MP{compute_units}")
}

impl TuningState {
    pub fn new(device: &OpenCl, step: &Step, variants: &[Variant]) -> TuningState {
        let variant_names: Vec<String> = variants.iter().map(Variant::to_string).collect();
        let key = codegen::tuning_key(step, &variant_names);
        TuningState {
            id: Id::new(&key, &device.tuning_name),
            variant_names,
            choice: Cell::new(None),
            has_row: Cell::new(false),
            fixed: None,
            usage: Cell::default(),
            next_repeat: Cell::new(0),
            time_per_launch: Cell::default(),
            created: Instant::now(),
        }
    }

    /// Whether the table had a size for it when it was last consulted.
    pub fn has_row(&self) -> bool {
        self.has_row.get()
    }
}

impl Launch {
    fn tuner(&self) -> RefMut<'_, Tuner> {
        self.device.resources.tuner.borrow_mut()
    }

    /// Tells each of a plan's launches how many others share its row in the tuner's table.
    pub fn count_duplicates(launches: &[&Launch]) {
        let mut counts: FxHashMap<&str, usize> = FxHashMap::default();
        for launch in launches {
            *counts.entry(&launch.tuning.id.text).or_default() += launch.step.repeats;
        }
        for Launch { tuning, .. } in launches {
            tuning.usage.update(|usage| Usage { duplicates: counts[tuning.id.text.as_str()] - 1, ..usage });
        }
    }

    /// The variant that the tuner's table names for this kernel, or else for nearby sizes, or else the first.
    pub fn chosen_variant(&self) -> usize {
        let TuningState { id, variant_names, fixed, .. } = &self.tuning;
        if let Some(config) = fixed {
            return config.variant;
        }
        let mut tuner = self.tuner();
        let own = tuner.usable_variant(&id.text, variant_names);
        own.or_else(|| tuner.nearby_variant(id, variant_names)).unwrap_or(0)
    }

    /// How to launch. The tables are read again only when they have changed.
    pub fn config(&self) -> Result<Config> {
        let state = &self.tuning;
        if let Some(config) = state.fixed {
            return Ok(config);
        }
        let edition = self.tuner().edition();
        if let Some((_, config)) = state.choice.get().filter(|(seen, _)| *seen == edition) {
            return Ok(config);
        }
        let variant = self.chosen_variant();
        let space = &self.space(variant)?;
        let row = match (&*self.step.task, space.freedom) {
            // The shapes that share a scan's row, or a matmul's, may be written for groups of different sizes.
            (Task::Scan { .. } | Task::Matmul(..), Freedom::Only(own)) => {
                self.tuner().table().get(&state.id.text).map(|_| own)
            }
            _ => self.tuner().usable_row(&state.id.text, space),
        };
        state.has_row.set(row.is_some());
        let has_variant = self.tuner().variant(&state.id.text).is_some() || state.variant_names.len() == 1;
        // Unless the user asked for tuning, it must not change the order of a sum.
        let may_reorder = self.tuner().is_eager;
        let is_tiled = matches!(*self.step.task, Task::Matmul(..) | Task::Attention(_));
        // A tiled kernel's variant fixes its size. A row would hand a borrowed variant on to yet other shapes.
        let row_may_reorder = self.sums_floats() || (is_tiled && variant > 0);
        let is_wasteful =
            matches!(space.freedom, Freedom::Only(_)) && self.step.output_bytes() >= MIN_COSTLY_SCRATCH;
        let lacks_size = row.is_none() && (may_reorder || !(row_may_reorder || is_wasteful));
        let lacks_variant = !has_variant && (may_reorder || !(self.sums_floats() || is_tiled));
        state.usage.update(|usage| Usage { lacks_size, lacks_variant, ..usage });
        let lws = row.or_else(|| self.tuner().nearby_row(&state.id, &state.variant_names, variant, space));
        let config = Config { variant, lws: lws.unwrap_or_else(|| space.first_guess()) };
        state.choice.set(Some((edition, config)));
        Ok(config)
    }

    /// Keeps to a configuration that the driver took, after one that it refused.
    pub fn fall_back(&self, refused: Config, taken: Config) {
        if refused.variant == taken.variant {
            self.tuner().warn_of_row(&self.tuning.id.text, refused.lws);
        }
        self.tuning.choice.update(|choice| choice.map(|(edition, _)| (edition, taken)));
    }

    /// Its local size then decides how the terms are dealt among the work-items.
    fn sums_floats(&self) -> bool {
        let Task::Fused(kernel) = &*self.step.task else { return false };
        let rounds = |inst: &Inst| {
            matches!(inst.opcode, Opcode::Reduce(Reduction::Sum | Reduction::Prod))
                && inst.compute_type.is_float()
        };
        kernel.insts().iter().any(rounds)
    }

    /// Whether running it again on other outputs gives the same results, and its author allows that.
    fn is_tunable(&self) -> bool {
        match &*self.step.task {
            _ if self.tuning.fixed.is_some() => false,
            Task::Scatter(_) | Task::Sort(_) | Task::TopK(_) | Task::FftPass(_) | Task::Linalg(_) => false,
            // It reads some of its outputs.
            Task::Sequence(_) => false,
            Task::Custom(custom) => custom.call.op.is_tunable,
            _ => true,
        }
    }

    /// Enqueues the kernel, and first tunes it if it has earned that by now.
    pub fn enqueue_and_learn(&self, buffers: &[cl_mem], params: &[u64]) -> Result<()> {
        let state = &self.tuning;
        let config = self.config()?;
        let mut usage = state.usage.get();
        let is_tuned = !usage.lacks_size && !usage.lacks_variant;
        let repeat = state.next_repeat.replace((state.next_repeat.get() + 1) % self.step.repeats);
        // A general kernel has a local size of its own, and serves many variants.
        if is_tuned || repeat > 0 || !self.is_tunable() || self.ready_specialised(config).is_none() {
            return self.enqueue(buffers, params, false).map(drop);
        }
        usage.launches = self.activity.get().runs + 1;
        usage.time = state.time_per_launch.get().mul_f64(usage.launches as f64);
        state.usage.set(usage);
        let due = self.tuner().due(usage);
        if let Some(effort) = due {
            match self.search(effort, buffers, params) {
                // The kernel itself may fit where the search's scratch outputs do not.
                Err(Error::Unfit(_)) => {
                    state.usage.set(Usage { lacks_size: false, lacks_variant: false, ..usage })
                }
                outcome => drop(outcome?),
            }
        }
        let is_timed = self.tuner().tunes_new_kernels
            && usage.launches >= TIMED_LAUNCH
            && state.time_per_launch.get().is_zero()
            && (usage.lacks_size || state.created.elapsed() > TIMED_AFTER);
        let time = self.enqueue(buffers, params, is_timed)?;
        if is_timed {
            state.time_per_launch.set(time.max(Duration::from_nanos(1)));
        }
        Ok(())
    }

    /// The search that a user asks for. `None` if the kernel cannot be tuned.
    pub fn tune_fully(&self, buffers: &[cl_mem], params: &[u64]) -> Result<Option<Tuning>> {
        let effort = self.tuner().full_effort();
        self.is_tunable().then(|| self.search(effort, buffers, params)).transpose()
    }

    fn search(&self, effort: Effort, buffers: &[cl_mem], params: &[u64]) -> Result<Tuning> {
        let incumbent = self.config()?;
        self.space_as_built(incumbent.variant)?;
        let mut trial = DryRun::new(self, buffers, params, !effort.was_asked_for)?;
        let tuning = self.tuner().tune(&self.tuning.id.text, incumbent, effort, &mut trial);
        let tuning = tuning.map_err(|error| self.explain(error, incumbent))?;
        let mut stats = self.device.resources.stats.borrow_mut();
        stats.kernels_tuned += 1;
        stats.tuning_time += tuning.took;
        Ok(tuning)
    }
}
