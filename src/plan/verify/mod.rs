//! Checks that a plan keeps the promises on which the evaluators' unsafe code and the kernels rest.
//!
//! It runs on every plan in tests and debug builds, and is not compiled into a release build. It checks that
//! every access lies within its buffer for all values of the parameters, that a step writes only its outputs
//! and each of their elements at most once, that types agree, and that no register or buffer is used before
//! it has a value.
//!
//! It cannot see what depends on data, or what lies outside the plan:
//! - A gather's addresses and a scatter's indices. A user's indices pass a guard first. Those that lowering
//!   makes, for a convolution's padding or for `fold`, are clamped by the kernel's own instructions.
//! - What a user's own kernel does with its buffers.
//! - Whether an evaluator keeps to the step, as when it loads a whole vector at the edge of a matrix.
//! - Whether each element that is read was ever written.

mod attention;
mod kernel;
mod library;
mod matmul;
mod region;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use region::Region;

use super::{
    AxisView, BufferId, BufferSpec, CustomTask, Layout, Param, Plan, Scatter, ScatterPass, Sort, Step, Task,
    TopK,
};
use crate::array::{BlockType, DType};

/// The error says what is wrong.
type Verdict<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
use ensure;

/// Elements that a step stores to, in a buffer of the plan.
type Written = (BufferId, Region);

impl Plan {
    /// Verifies each step, and that it finds its buffers live. The first `input_count` buffers are inputs.
    pub(super) fn verify(&self, input_count: usize) -> Verdict {
        if self.params.iter().filter_map(values_of).any(|values| values.is_empty()) {
            // A slice fits nowhere, so every run fails before its first step.
            return Ok(());
        }
        let mut liveness = Liveness { plan: self, states: vec![State::Unwritten; self.buffers.len()] };
        liveness.states[..input_count].fill(State::Input);
        for (position, step) in self.steps.iter().flat_map(Step::stages).enumerate() {
            let verdict = step.verify(&self.params).and_then(|()| liveness.advance(step));
            verdict.map_err(|fault| format!("{fault}, in step {position}:\n{step:?}"))?;
        }
        let outputs = self.outputs.iter().flatten().map(|&(buffer, _)| buffer);
        let updates = self.updates.iter().map(|&(_, buffer)| buffer);
        outputs.chain(updates).try_for_each(|buffer| liveness.check_readable(buffer))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Input,
    Unwritten,
    /// Other writers may still follow.
    Written,
    Read,
    Freed,
}

struct Liveness<'a> {
    plan: &'a Plan,
    states: Vec<State>,
}

impl Liveness<'_> {
    fn check_readable(&self, buffer: BufferId) -> Verdict {
        // No step writes an empty buffer.
        let is_empty = self.plan.buffers[buffer].len == 0;
        let is_live = !matches!(self.states[buffer], State::Unwritten | State::Freed);
        ensure!(is_live || is_empty, "the buffer {buffer} is read while it is not live");
        Ok(())
    }

    fn advance(&mut self, step: &Step) -> Verdict {
        for &(buffer, spec) in &step.buffers {
            ensure!(
                self.plan.buffers.get(buffer) == Some(&spec),
                "the plan has no buffer {buffer} of {spec:?}"
            );
        }
        for &(buffer, _) in step.inputs() {
            self.check_readable(buffer)?;
            self.states[buffer] = State::Read;
        }
        for &(buffer, _) in step.outputs() {
            let is_writable = matches!(self.states[buffer], State::Unwritten | State::Written);
            ensure!(is_writable, "the buffer {buffer} is written once its value is final");
            self.states[buffer] = State::Written;
        }
        for &buffer in &step.frees {
            self.states[buffer] = State::Freed;
        }
        Ok(())
    }
}

/// The values that a parameter can have once a run has checked it. `None` if it can have any.
fn values_of(param: &Param) -> Option<RangeInclusive<i128>> {
    match *param {
        Param::Input(_) | Param::Site { .. } => None,
        Param::Fixed(value) => Some(value.into()..=value.into()),
        Param::Begin { extent, reach, .. } => {
            let reach = reach as i128;
            let last = extent as i128 - 1;
            Some((-reach).max(0)..=last - reach.max(0))
        }
    }
}

impl Step {
    /// Checks every access against its buffer. `params` are the plan's. The module says what is out of sight.
    pub(super) fn verify(&self, params: &[Param]) -> Verdict {
        let written = Verifier { step: self, params }.verify()?;
        for (position, (buffer, region)) in written.iter().enumerate() {
            let collides = |(other_buffer, other): &Written| buffer == other_buffer && region.overlaps(other);
            ensure!(!written[..position].iter().any(collides), "two stores overlap in the buffer {buffer}");
        }
        Ok(())
    }
}

struct Verifier<'a> {
    step: &'a Step,
    params: &'a [Param],
}

impl Verifier<'_> {
    /// What an input holds once it is unpacked, if it has a block type.
    fn elements_of(&self, buffer: BufferId, block_type: Option<BlockType>) -> Verdict<BufferSpec> {
        let spec = self.input(buffer)?;
        let Some(block_type) = block_type else { return Ok(spec) };
        ensure!(spec.dtype == DType::U8, "b{buffer} holds no blocks");
        Ok(BufferSpec { dtype: DType::F32, len: block_type.elements_in(spec.len) })
    }

    /// Gives what the stores of the step's kernels write.
    fn verify(&self) -> Verdict<Vec<Written>> {
        self.arguments()?;
        match &*self.step.task {
            Task::Fused(kernel) => return self.kernel(kernel, None),
            Task::Matmul(matmul, epilogue) => return self.matmul(matmul, epilogue),
            Task::Attention(attention) => return self.attention(attention),
            Task::Bundle(members) => return self.bundle(members),
            Task::Sequence(_) => return Err("a sequence lies within another step".into()),
            Task::Custom(custom) => self.custom(custom)?,
            Task::Scan { lines, segment, .. } => self.scan(lines, *segment)?,
            Task::Sort(sort) => self.sort(sort)?,
            Task::TopK(top_k) => self.top_k(top_k)?,
            Task::Scatter(scatter) => self.scatter(scatter)?,
            Task::Linalg(task) => self.linalg(task)?,
            Task::Fourier(transform, lines) => self.fourier(transform, lines)?,
            Task::FftPass(pass) => self.fft_pass(pass)?,
            Task::SumOverRanks(_) => {
                let values = BufferSpec { dtype: self.wide_dtype(0)?, ..self.input(0)? };
                self.expect_buffers(&[values], values)?;
            }
        }
        Ok(Vec::new())
    }

    fn arguments(&self) -> Verdict {
        let step = self.step;
        ensure!(step.reads < step.buffers.len(), "the step has no output");
        ensure!(step.params.iter().all(|&param| param < self.params.len()), "the plan lacks a parameter");
        for (position, &(buffer, _)) in step.buffers.iter().enumerate().skip(step.reads) {
            let is_aliased = step.buffers[..position].iter().any(|&(other, _)| other == buffer);
            ensure!(!is_aliased, "the output b{position} is another of the step's buffers too");
        }
        if step.can_donate {
            self.expect_buffers(&[self.input(0)?], self.input(0)?)?;
        }
        Ok(())
    }

    fn input(&self, buffer: BufferId) -> Verdict<BufferSpec> {
        ensure!(buffer < self.step.reads, "b{buffer} is read, but is no input");
        Ok(self.step.buffers[buffer].1)
    }

    fn output(&self, buffer: BufferId) -> Verdict<BufferSpec> {
        let outputs = self.step.reads..self.step.buffers.len();
        ensure!(outputs.contains(&buffer), "b{buffer} is written, but is no output");
        Ok(self.step.buffers[buffer].1)
    }

    /// The dtype that a task without a kernel takes an input to have: that of its compute type.
    fn wide_dtype(&self, buffer: BufferId) -> Verdict<DType> {
        Ok(self.input(buffer)?.dtype.compute_type().dtype())
    }

    /// The addresses at which a layout can start.
    fn starts(&self, layout: &Layout) -> Verdict<Region> {
        let mut starts = Region::point(layout.offset as i128);
        for &(param, step) in &layout.dynamic_offsets {
            let param = self.step.params.get(param).ok_or(format!("the step has no p{param}"))?;
            let values = values_of(&self.params[*param]).ok_or("nothing bounds a dynamic offset")?;
            starts.add_term(values, step as i128);
        }
        Ok(starts)
    }

    fn expect_buffers(&self, inputs: &[BufferSpec], output: BufferSpec) -> Verdict {
        let wanted = [inputs, &[output]].concat();
        let given: Vec<BufferSpec> = self.step.buffers.iter().map(|&(_, spec)| spec).collect();
        ensure!(given == wanted && self.step.reads == inputs.len(), "the task needs the buffers {wanted:?}");
        Ok(())
    }

    /// Members run in any order. None reads what another writes, since no output of a step is an input.
    fn bundle(&self, members: &[Step]) -> Verdict<Vec<Written>> {
        let bundle = self.step;
        let mut written = Vec::new();
        for member in members {
            ensure!(member.task.kernel().is_some(), "a bundle cannot hold a {}", member.task.kind());
            ensure!(member.device == bundle.device, "a member is for another device");
            written.extend(Verifier { step: member, ..*self }.verify()?);
            let has_arguments = member.inputs().iter().all(|input| bundle.inputs().contains(input))
                && member.outputs().iter().all(|output| bundle.outputs().contains(output))
                && member.params.iter().all(|param| bundle.params.contains(param));
            ensure!(has_arguments, "the bundle lacks an argument of a member");
        }
        Ok(written)
    }

    fn custom(&self, custom: &CustomTask) -> Verdict {
        let op = &custom.call.op;
        let pointers = op.parameters.iter().filter(|parameter| parameter.is_pointer).count();
        let scalars = op.parameters.len() - pointers;
        ensure!(self.step.buffers.len() == pointers, "the kernel takes {pointers} buffers");
        ensure!(self.step.params.len() == scalars, "the kernel takes {scalars} scalars");
        ensure!(self.step.outputs().len() == custom.outputs, "the kernel has {} outputs", custom.outputs);
        ensure!(custom.ranges.len() == op.settings.len(), "each setting needs a range");
        Ok(())
    }

    fn scan(&self, lines: &AxisView, segment: usize) -> Verdict {
        ensure!(segment > 0, "a segment is empty");
        let dtype = self.wide_dtype(0)?;
        let elements = BufferSpec { dtype, len: lines.size() };
        let mut inputs = vec![elements];
        if segment < lines.len {
            inputs.push(BufferSpec { dtype, len: lines.len.div_ceil(segment) * lines.count() });
        }
        self.expect_buffers(&inputs, elements)
    }

    fn sort(&self, sort: &Sort) -> Verdict {
        let keys = BufferSpec { dtype: self.wide_dtype(0)?, len: sort.lines * sort.len };
        self.expect_buffers(&[keys], if sort.gives_keys { keys } else { indices(keys.len) })
    }

    fn top_k(&self, &TopK { lines, len, segments, count }: &TopK) -> Verdict {
        let shortest = len / segments;
        ensure!((1..=shortest).contains(&count), "a segment of {shortest} has no {count} positions");
        let keys = BufferSpec { dtype: self.wide_dtype(0)?, len: lines * len };
        self.expect_buffers(&[keys], indices(lines * segments * count))
    }

    fn scatter(&self, scatter: &Scatter) -> Verdict {
        let Scatter { target, count, pass, .. } = *scatter;
        ensure!(target.len > 0, "even the index 0, which a failed guard gives, is out of range");
        let limbs = || BufferSpec { dtype: DType::I64, len: scatter.fixed_point().limbs() * target.size() };
        let index_dtype = if self.input(0)?.dtype == DType::I32 { DType::I32 } else { DType::I64 };
        let at = BufferSpec { dtype: index_dtype, len: scatter.indices() };
        let dtype = if pass == ScatterPass::Round { DType::F32 } else { self.wide_dtype(1)? };
        let lines_of = |len| BufferSpec { dtype, len: target.count() * len };
        let updates = lines_of(count);
        match pass {
            ScatterPass::InOrder { chunk_len } => {
                self.expect_buffers(&[at, updates], lines_of(count.div_ceil(chunk_len) * target.len))
            }
            ScatterPass::ChunkSums { chunk_len } => {
                self.expect_buffers(&[at, updates, indices(at.len)], lines_of(count / chunk_len))
            }
            ScatterPass::Sorted { chunk_len } => {
                ensure!(at.len == count, "a sorted scatter has one list of indices");
                let inputs = [at, updates, indices(count), lines_of(count / chunk_len)];
                self.expect_buffers(&inputs, lines_of(target.len))
            }
            ScatterPass::Atomic if dtype == DType::F32 => self.expect_buffers(&[at, updates], limbs()),
            ScatterPass::Atomic => self.expect_buffers(&[at, updates], lines_of(target.len)),
            ScatterPass::Round => self.expect_buffers(&[limbs()], lines_of(target.len)),
        }
    }
}

fn indices(len: usize) -> BufferSpec {
    BufferSpec { dtype: DType::I64, len }
}

fn check_within(addresses: RangeInclusive<i128>, buffer: BufferId, spec: BufferSpec) -> Verdict {
    let is_within = *addresses.start() >= 0 && *addresses.end() < spec.len as i128;
    ensure!(is_within, "the addresses {addresses:?} leave b{buffer}, which has {} elements", spec.len);
    Ok(())
}
