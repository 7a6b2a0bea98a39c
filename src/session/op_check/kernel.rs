//! Runs a user's kernel with a guard zone on each side of every buffer, and finds its faults of memory.
//!
//! The outputs and the zones start with one of two fills. A zone that changes was written to, an element that keeps
//! both fills was never written, and a result that changes with one buffer's fill was read from there.

use super::place_in;
use crate::array::{Array, Block, DType, Dims, Scalar};
use crate::error::{Cause, Error, Result, bail, invalid};
use crate::evaluator::{Device, TestBench};
use crate::graph::{CustomOp, Tensor};
use crate::plan::{Staged, Task};
use crate::session::execute::params_of;
use crate::session::{Feed, Session};

/// A guard zone is a multiple of this, which suits any device's alignment.
const MIN_MARGIN: usize = 64 << 10;
const MAX_MARGIN: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    Nans,
    Numbers,
}

impl Fill {
    fn of_output(self) -> u8 {
        if self == Fill::Nans { 0xFF } else { 0 }
    }

    /// One element. An integer may serve as an index, so it is small.
    fn around_input(self, dtype: DType) -> Result<Array> {
        let value = match (self, dtype.is_inexact()) {
            (Fill::Nans, true) => f64::NAN,
            (Fill::Numbers, true) => 12345.0,
            (Fill::Nans, false) => 0.0,
            (Fill::Numbers, false) => 1.0,
        };
        Array::scalar(dtype, Scalar::Float(value))
    }
}

pub struct GuardedKernel<'a> {
    session: &'a Session,
    op: &'a CustomOp,
    device: &'a Device,
    bench: Box<dyn TestBench>,
    input_count: usize,
    /// The positions of the parameters that take buffers: inputs, and then outputs.
    pointers: Vec<usize>,
    outputs: Vec<(DType, Dims)>,
    /// The inputs that are passed by value, and then `args`.
    params: Vec<u64>,
    margin: usize,
}

impl<'a> GuardedKernel<'a> {
    /// `nodes` are the outputs of a call on constants.
    pub fn new(
        session: &'a Session,
        op: &'a CustomOp,
        nodes: &[Tensor],
        inputs: &[Array],
    ) -> Result<GuardedKernel<'a>> {
        let device = session.devices.get(session.device.get().expect("it is set to a device"));
        let dtypes = nodes.iter().chain(&nodes[0].inputs).map(|node| node.dtype.real());
        if !device.runs(&nodes[0].op, dtypes) {
            return Err(Error::Unfit(device.unfit(Cause::Feature, "float64")));
        }
        let feed = Feed::new();
        let fed = session.evaluate_feed(&feed)?;
        let prepared = session.prepare(nodes, session.trace(nodes, &fed, &mut Staged::default())?);
        let values = fed.values_of(&prepared.inputs, &session.devices.resources.console)?;
        let (plan, _) = session.plan(&prepared, &session.plan_key(&prepared, &values))?;
        let Some(step) = plan.steps.iter().find(|step| matches!(*step.task, Task::Custom(_))) else {
            bail!("these inputs need no launch of the kernel, which leaves nothing to check")
        };
        let plan_params = params_of(&plan, &values, &prepared)?;
        let largest = step.buffers.iter().map(|(_, spec)| spec.byte_len()).max().unwrap_or(0);
        Ok(GuardedKernel {
            session,
            op,
            device,
            bench: device.evaluator()?.test_bench(step)?,
            input_count: inputs.len(),
            pointers: (0..op.parameters.len())
                .filter(|&position| op.parameters[position].is_pointer)
                .collect(),
            outputs: nodes
                .iter()
                .map(|node| (node.dtype, node.shape.dims().expect("the inputs' shapes are known")))
                .collect(),
            params: step.params.iter().map(|&param| plan_params[param]).collect(),
            margin: (4 * largest).clamp(MIN_MARGIN, MAX_MARGIN).next_multiple_of(MIN_MARGIN),
        })
    }

    pub fn launches(&self) -> usize {
        self.bench.launches()
    }

    pub fn output_name(&self, output: usize) -> String {
        self.name_of(self.input_count + output)
    }

    fn name_of(&self, parameter: usize) -> String {
        let name = self.op.parameters[parameter].name();
        match parameter.checked_sub(self.input_count) {
            Some(output) => format!("output {output} (`{name}`)"),
            None => format!("input {parameter} (`{name}`)"),
        }
    }

    pub fn fault(&self, launch: usize, problem: &str) -> Error {
        let CustomOp { name, source, .. } = self.op;
        let how = self.bench.describe(launch);
        invalid!("{problem}\n`{name}` ({}) ran on {} with {how}", source.lines[0].origin, self.device.name)
    }

    /// Gives the outputs. A write to a guard zone is an error.
    pub fn run(&self, launch: usize, inputs: &[Array], fill: Fill) -> Result<Vec<Array>> {
        self.run_filled(launch, inputs, |_| fill)
    }

    /// `fill_of` takes a parameter's position.
    fn run_filled(
        &self,
        launch: usize,
        inputs: &[Array],
        fill_of: impl Fn(usize) -> Fill,
    ) -> Result<Vec<Array>> {
        self.session.devices.resources.console.interrupt.check()?;
        let mut params = self.params.clone();
        let by_value = inputs.iter().zip(&self.op.parameters).filter(|(_, parameter)| !parameter.is_pointer);
        for (param, (input, _)) in params.iter_mut().zip(by_value) {
            *param = input.get(0).bits(input.dtype().compute_type());
        }
        let mut zones = Vec::new();
        let mut blocks = Vec::new();
        for &parameter in &self.pointers {
            let block = self.block_for(parameter, inputs, fill_of(parameter))?;
            zones.push(block.bytes()[..self.margin].to_vec());
            blocks.push(block);
        }

        let blocks = self.bench.run(launch, blocks, self.margin, &params)?;
        let mut outputs = Vec::new();
        for ((&parameter, block), zone) in self.pointers.iter().zip(&blocks).zip(zones) {
            let (dtype, dims) = self.type_of(parameter, inputs);
            if let Some(problem) = self.stray_writes(parameter, block.bytes(), &zone, dtype.width()) {
                return Err(self.fault(launch, &problem));
            }
            if parameter >= self.input_count {
                let middle = &block.bytes()[self.margin..block.bytes().len() - self.margin];
                outputs.push(Array::from_slice(dtype, dims, middle)?);
            }
        }
        Ok(outputs)
    }

    fn type_of<'b>(&'b self, parameter: usize, inputs: &'b [Array]) -> (DType, &'b [usize]) {
        match parameter.checked_sub(self.input_count) {
            Some(output) => (self.outputs[output].0, &self.outputs[output].1),
            None => (inputs[parameter].dtype(), inputs[parameter].dims()),
        }
    }

    /// A buffer's bytes at the start of a launch, between two equal zones.
    fn block_for(&self, parameter: usize, inputs: &[Array], fill: Fill) -> Result<Block> {
        let (dtype, dims) = self.type_of(parameter, inputs);
        let len = dims.iter().product::<usize>() * dtype.width();
        let mut block = Block::new(len + 2 * self.margin)?;
        match inputs.get(parameter) {
            Some(input) => {
                let zone = fill.around_input(dtype)?.bytes().repeat(self.margin / dtype.width());
                block.bytes_mut().copy_from_slice(&[&zone, input.bytes(), &zone].concat());
            }
            None => block.bytes_mut().fill(fill.of_output()),
        }
        Ok(block)
    }

    fn stray_writes(&self, parameter: usize, bytes: &[u8], zone: &[u8], width: usize) -> Option<String> {
        let end = bytes.len() - self.margin;
        let (side, start) = [("past the end", end), ("before the start", 0)]
            .into_iter()
            .find(|&(_, start)| bytes[start..][..self.margin] != *zone)?;
        let pairs = bytes[start..].chunks(width).zip(zone.chunks(width)).enumerate();
        let changed: Vec<usize> =
            pairs.filter(|(_, (now, before))| now != before).map(|(at, _)| at).collect();
        let element = |at: usize| (start / width + at) as isize - (self.margin / width) as isize;
        let which = match changed[..] {
            [first, .., last] => {
                format!("{} elements, from {} to {}", changed.len(), element(first), element(last))
            }
            _ => format!("element {}", element(changed[0])),
        };
        let len = (end - self.margin) / width;
        Some(format!(
            "the kernel writes {side} of {}, which has {len} elements: it writes {which}",
            self.name_of(parameter)
        ))
    }

    /// Takes the outputs of one launch with each fill.
    pub fn check_written(&self, launch: usize, with_nans: &[Array], with_numbers: &[Array]) -> Result<()> {
        for (output, (first, second)) in with_nans.iter().zip(with_numbers).enumerate() {
            let keeps = |array: &Array, fill: Fill, at: usize| {
                bytes_at(array, at).iter().all(|&byte| byte == fill.of_output())
            };
            let is_unwritten = |&at: &usize| keeps(first, Fill::Nans, at) && keeps(second, Fill::Numbers, at);
            // A kernel that adds to its output leaves NaN as it is too. That shows as a wrong value.
            let is_added_to = |at: usize| {
                keeps(first, Fill::Nans, at) && !keeps(second, Fill::Nans, at) && !is_unwritten(&at)
            };
            if (0..first.len()).any(is_added_to) {
                continue;
            }
            let mut unwritten = (0..first.len()).filter(is_unwritten);
            let Some(position) = unwritten.next() else { continue };
            let problem = format!(
                "the kernel never writes {}{}; {} of its {} elements are not written, and are not `zeroed`",
                self.output_name(output),
                place_in(first, position),
                1 + unwritten.count(),
                first.len()
            );
            return Err(self.fault(launch, &problem));
        }
        Ok(())
    }

    /// A line that says what else than the inputs a wrong element depends on, or nothing.
    pub fn cause_of(
        &self,
        launch: usize,
        inputs: &[Array],
        output: usize,
        position: usize,
    ) -> Result<String> {
        let element_with = |changed: Option<usize>| {
            let fill_of = |parameter| if Some(parameter) == changed { Fill::Numbers } else { Fill::Nans };
            self.run_filled(launch, inputs, fill_of)
                .map(|outputs| bytes_at(&outputs[output], position).to_vec())
        };
        let usual = element_with(None)?;
        if element_with(None)? != usual || element_with(None)? != usual {
            return Ok(
                "\nit differs from run to run: work-items race, or read memory that was never set".into()
            );
        }
        for &parameter in &self.pointers {
            if element_with(Some(parameter))? != usual {
                let name = self.name_of(parameter);
                return Ok(if parameter < self.input_count {
                    format!("\nthe kernel reads outside {name}")
                } else {
                    format!(
                        "\nthe kernel reads {name} where it has not written it; `zeroed` would start it as zeros"
                    )
                });
            }
        }
        Ok(match launch {
            0 => String::new(),
            _ => format!(
                "\nthe result depends on the launch, since it is right with {}; the tuner may choose any of `params`, \
                 and any local size unless `local` gives one",
                self.bench.describe(0)
            ),
        })
    }
}

fn bytes_at(array: &Array, position: usize) -> &[u8] {
    let width = array.dtype().width();
    &array.bytes()[position * width..][..width]
}
