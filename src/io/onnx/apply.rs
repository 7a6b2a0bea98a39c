//! Applies a model: goes through its steps, and has each one's rule build ordinary nodes.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::channel_order::with_transpose_last;
use super::fold::Folder;
use super::import::Rule;
use super::node::Node;
use super::precomputed::Ids;
use super::program::{Body, Slot, Step, Value};
use crate::array::Array;
use crate::error::{Error, Result, bail, invalid};
use crate::graph::{Context, Extent, Tensor};
use crate::ops::shape::shape_of;
use crate::runtime::Runtime;

/// Loops that are unrolled count once for each round.
const MAX_STEPS: usize = 1 << 21;

pub struct Application<'a> {
    pub runtime: &'a Runtime,
    pub folder: Folder,
    pub ids: Ids,
    values: RefCell<Vec<Option<Value>>>,
    steps: Cell<usize>,
}

impl<'a> Application<'a> {
    pub fn new(runtime: &'a Runtime, slots: usize, model_ids: Range<u64>) -> Self {
        let ids = Ids { of_model: model_ids, first_applied: runtime.graph.next_id() };
        let folder = Folder::new(runtime.graph.next_id());
        Application { runtime, folder, ids, values: vec![None; slots].into(), steps: Cell::new(0) }
    }

    pub fn run(&self, body: &Body, arguments: impl IntoIterator<Item = (Slot, Value)>) -> Result<Vec<Value>> {
        self.count_steps(1 + body.steps.len())?;
        for (slot, weight) in &body.weights {
            // A float with axes may be asked for its gradient, so nothing that follows from it is folded.
            if let Value::Tensor(tensor) = weight
                && (!tensor.dtype.is_float() || tensor.shape.rank() == Some(0))
            {
                self.folder.admit(tensor);
            }
            self.set(*slot, weight.clone());
        }
        arguments.into_iter().for_each(|(slot, value)| self.set(slot, value));
        for (position, step) in body.steps.iter().enumerate() {
            let run_step = || self.run_step(step, body.steps.get(position + 1));
            let about_step = |context: &mut Context| context.subject = Some(step.subject.clone());
            self.runtime.graph.with_context(about_step, run_step).map_err(|error| match error {
                Error::Interrupted => error,
                _ => invalid!("{}: {error}", step.subject),
            })?;
        }
        body.outputs.iter().map(|&slot| self.get(slot)).collect()
    }

    fn count_steps(&self, count: usize) -> Result<()> {
        self.steps.update(|steps| steps + count);
        if self.steps.get() > MAX_STEPS {
            bail!("with its loops unrolled, the model has more than {MAX_STEPS} nodes");
        }
        self.runtime.console.interrupt.check()
    }

    fn set(&self, slot: Slot, value: Value) {
        self.values.borrow_mut()[slot] = Some(value);
    }

    fn get(&self, slot: Slot) -> Result<Value> {
        let value = self.values.borrow().get(slot).cloned().flatten();
        value.ok_or_else(|| invalid!("it uses an input that was left out"))
    }

    fn run_step(&self, step: &Step, next_step: Option<&Step>) -> Result<()> {
        let inputs = step.inputs.iter().map(|slot| slot.map(|slot| self.input(slot)).transpose());
        let node = Node { application: self, step, next_step, inputs: inputs.collect::<Result<_>>()? };
        let first_id = self.runtime.graph.next_id();
        let results = match step.operator.rule {
            Rule::One(rule) => vec![Value::Tensor(rule(&node)?)],
            Rule::Several(rule) => rule(&node)?.into_iter().map(Value::Tensor).collect(),
            Rule::Values(rule) => rule(&node)?,
        };
        if let Some(missing) = (results.len()..step.outputs.len()).find(|&output| node.wants(output)) {
            bail!("its output {missing} is not supported");
        }
        for (slot, mut result) in step.outputs.iter().zip(results) {
            let Some(slot) = slot else { continue };
            if let Value::Tensor(tensor) = &mut result {
                *tensor = with_transpose_last(&self.folder.folded(tensor)?, first_id)?;
                node.label(tensor, first_id);
            }
            self.set(*slot, result);
        }
        Ok(())
    }

    /// A slot's value. Extents that fixed data decides, as after `NonZero`, are computed, since most rules need them.
    fn input(&self, slot: Slot) -> Result<Value> {
        let value = self.get(slot)?;
        let Value::Tensor(tensor) = &value else { return Ok(value) };
        if tensor.shape.size().is_some() || !tensor.volatility.is_fixed() {
            return Ok(value);
        }
        let dims = self.compute(&shape_of(tensor)?)?;
        let extents = Vec::from_iter(dims.scalars().map(|extent| Extent::Fixed(extent.as_int() as usize)));
        let shaped = Value::Tensor(tensor.reshape(&extents)?);
        self.set(slot, shaped.clone());
        Ok(shaped)
    }

    /// A tensor's values, if they are the same in every run. It runs a plan unless they are at hand or fold.
    pub fn fixed_value(&self, tensor: &Tensor) -> Result<Option<Array>> {
        match self.folder.known(tensor)? {
            None if tensor.volatility.is_fixed() => self.compute(tensor).map(Some),
            known => Ok(known),
        }
    }

    fn compute(&self, tensor: &Tensor) -> Result<Array> {
        self.runtime.value_of(tensor)?.to_host()
    }
}
