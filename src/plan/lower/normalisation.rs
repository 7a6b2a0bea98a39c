//! Lowers a layer norm or an RMS norm, through its formula in other primitives.
//!
//! The layers of a network have the same norm on other buffers. So the formula is lowered and fused once, to a
//! *template* that numbers its own buffers, and each layer gets a copy.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use crate::array::{DeviceId, Shape};
use crate::error::Result;
use crate::graph::{Graph, Normalisation, Op, PolarPart};
use crate::plan::dead_code::eliminate_dead_code;
use crate::plan::draft::{Draft, WriteMode};
use crate::plan::expr::Expr;
use crate::plan::fuse::fuse;
use crate::plan::{BufferId, BufferSpec, Input, Inst, Kernel, NodeId, Staged, Task, Trace, Tracing};
use crate::plan::{position_or_push, trace};

pub struct Shared {
    templates: FxHashMap<Signature, Rc<Template>>,
    /// The operands whose length is wanted too, as it is for a gradient.
    wants_length: FxHashSet<NodeId>,
    /// Both parts of each of those so far.
    parts: FxHashMap<(Rc<Normalisation>, DeviceId, NodeId), Vec<Expr>>,
}

impl Shared {
    pub fn new(trace: &Trace) -> Shared {
        let lengths =
            trace.nodes.iter().filter(|node| matches!(node.op, Op::Normalise(_, PolarPart::Length)));
        Shared {
            templates: FxHashMap::default(),
            wants_length: lengths.map(|node| node.inputs[0]).collect(),
            parts: FxHashMap::default(),
        }
    }
}

/// All that a template depends on.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    normalisation: Rc<Normalisation>,
    /// The direction alone, or the length too.
    part_count: usize,
    device: DeviceId,
    operand: Expr,
    /// Those that the operand reads, which are the template's first.
    buffers: Vec<BufferSpec>,
}

struct Template {
    /// They follow the operand's.
    new_buffers: Vec<BufferSpec>,
    kernels: Vec<Kernel>,
    recomputable: Vec<BufferId>,
    /// They are left as expressions, for their consumers to inline.
    parts: Vec<Expr>,
}

impl Lowering<'_> {
    pub(super) fn normalise(&mut self, normalisation: &Rc<Normalisation>, part: PolarPart) -> Result<Expr> {
        if !self.normalisations.wants_length.contains(&self.input(0)) {
            return Ok(self.lower_parts(normalisation, 1)?.remove(0));
        }
        let key = (normalisation.clone(), self.devices[self.node], self.input(0));
        if let Some(parts) = self.normalisations.parts.get(&key) {
            return Ok(parts[part as usize].clone());
        }
        let parts = self.lower_parts(normalisation, 2)?;
        let value = parts[part as usize].clone();
        self.normalisations.parts.insert(key, parts);
        Ok(value)
    }

    fn lower_parts(&mut self, normalisation: &Rc<Normalisation>, part_count: usize) -> Result<Vec<Expr>> {
        let mut operand_buffers = Vec::new();
        let operand =
            self.operand(0).with_buffers_renamed(|buffer| position_or_push(&mut operand_buffers, buffer));
        let signature = Signature {
            normalisation: normalisation.clone(),
            part_count,
            device: self.devices[self.node],
            operand,
            buffers: operand_buffers.iter().map(|&buffer| self.plan.buffers[buffer]).collect(),
        };
        let template = match self.normalisations.templates.get(&signature) {
            Some(template) => template.clone(),
            None => {
                let template = Rc::new(self.make_template(&signature)?);
                self.normalisations.templates.insert(signature, template.clone());
                template
            }
        };
        Ok(self.copy_template(&template, operand_buffers))
    }

    fn make_template(&self, signature: &Signature) -> Result<Template> {
        let operand = &signature.operand;
        let x = Graph::scratch().placeholder(self.dtype(), Shape::known(&operand.dims));
        let parts = signature.normalisation.decompose(&x)?;
        let Tracing::Done(traced) = trace(&parts[..signature.part_count], &Staged::default())? else {
            unreachable!("the formula depends on no value")
        };
        let formula = &traced.trace;
        let inputs = [Input { dims: operand.dims.clone(), by_value: false }];
        let dims = formula.infer_dims(&inputs).map_err(|(_, error)| error)?;
        let devices = vec![signature.device; dims.len()];
        let outputs: Vec<NodeId> = formula.outputs.iter().flatten().copied().collect();

        let mut lowering = Lowering::new(formula, &dims, &devices, self.targets, self.fuses, self.sharing);
        lowering.plan.buffers.clone_from(&signature.buffers);
        lowering.first_computed_buffer = signature.buffers.len();
        lowering.values[formula.inputs[0]] = Some(operand.clone());
        lowering.lower_all(&[], &outputs, &mut vec![None; dims.len()]).map_err(|(_, error)| error)?;
        let Lowering { mut plan, mut drafts, mut values, recomputable, .. } = lowering;
        let parts: Vec<Expr> =
            outputs.iter().map(|&node| values[node].take().expect("nothing has consumed it")).collect();

        if self.fuses {
            let needed: Vec<BufferId> = parts.iter().flat_map(Expr::insts).filter_map(Inst::buffer).collect();
            drafts = fuse(drafts, plan.buffers.len(), self.targets);
            eliminate_dead_code(&mut drafts, &needed, plan.buffers.len());
        }
        let kernel_of = |draft: Draft| match draft.task {
            Task::Fused(kernel) => kernel,
            _ => unreachable!("the formula has only elementwise ops and sums"),
        };
        Ok(Template {
            new_buffers: plan.buffers.split_off(signature.buffers.len()),
            kernels: drafts.into_iter().map(kernel_of).collect(),
            recomputable,
            parts,
        })
    }

    /// Adds a template's work to the plan, and gives its parts.
    fn copy_template(&mut self, template: &Template, operand_buffers: Vec<BufferId>) -> Vec<Expr> {
        let first_new = self.plan.buffers.len();
        self.plan.buffers.extend(&template.new_buffers);
        let mut buffers = operand_buffers;
        buffers.extend(first_new..self.plan.buffers.len());
        let in_plan = |buffer: BufferId| buffers[buffer];

        for mut kernel in template.kernels.iter().cloned() {
            kernel.rename_buffers(in_plan);
            self.add_draft(Task::Fused(kernel), WriteMode::Exclusive, &[]);
        }
        self.recomputable.extend(template.recomputable.iter().copied().map(in_plan));
        template.parts.iter().map(|part| part.clone().with_buffers_renamed(in_plan)).collect()
    }
}
