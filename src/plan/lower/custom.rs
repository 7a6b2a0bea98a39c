//! Lowers a user's op: to its kernel, or on the host to its fallback.

use std::rc::Rc;

use super::Lowering;
use crate::array::{DeviceId, Shape};
use crate::error::{Result, bail, invalid};
use crate::graph::{CustomCall, Range};
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, CustomTask, Param, Task};

impl Lowering<'_> {
    pub(super) fn custom(&mut self, call: &Rc<CustomCall>, output: usize) -> Result<Expr> {
        if self.devices[self.node] == DeviceId::HOST {
            if !call.has_fallback {
                bail!("the op has no `fallback`, and there is no OpenCL device that can run its kernel");
            }
            return Ok(self.operand(call.inputs.len()));
        }
        // All outputs of a call come from one launch.
        let key = (call.clone(), self.trace.nodes[self.node].inputs[..call.inputs.len()].to_vec());
        let outputs = match self.custom_outputs.get(&key) {
            Some(outputs) => outputs.clone(),
            None => self.launch_custom(call)?,
        };
        let result = Expr::load(&self.dims[self.node], outputs[output], self.dtype());
        self.custom_outputs.insert(key, outputs);
        Ok(result)
    }

    fn launch_custom(&mut self, call: &Rc<CustomCall>) -> Result<Vec<BufferId>> {
        let (op, positions) = (&call.op, 0..call.inputs.len());
        let arguments =
            call.arguments(positions.clone().map(|position| Shape::known(self.input_dims(position))));
        let (mut buffers, mut params) = (Vec::new(), Vec::new());
        for position in positions {
            if op.parameters[position].is_pointer {
                let operand = self.operand(position);
                // Values never change, so a kernel that may write to an input gets a copy.
                let (dtype, is_const) = (call.inputs[position].0, op.parameters[position].is_const);
                buffers.push(if is_const {
                    self.store(&operand, dtype)
                } else {
                    self.compute(&operand, dtype)
                });
            } else {
                params.push(self.new_param(Param::Input(self.host_scalar(position))));
            }
        }
        let mut outputs = Vec::new();
        for (dtype, shape) in op.rules.outputs(&arguments)? {
            outputs.push(self.new_buffer(
                dtype,
                &shape.dims().ok_or_else(|| invalid!("the output's shape {shape} must be known"))?,
            ));
        }
        let (scalars, parameters) =
            (op.rules.scalars(&arguments)?, &op.parameters[call.inputs.len() + outputs.len()..]);
        if scalars.len() != parameters.len() {
            bail!(
                "`args` gives {} values, but the kernel takes {} after its outputs",
                scalars.len(),
                parameters.len()
            );
        }
        for (scalar, parameter) in scalars.iter().zip(parameters) {
            let dtype = parameter.dtype.expect("a parameter that is passed by value has a known type");
            params
                .push(self.new_param(Param::Fixed(scalar.convert(dtype)?.bits(dtype.compute_type()) as i64)));
        }
        let ranges: Vec<Range> =
            op.settings.iter().map(|setting| op.rules.range(&arguments, setting)).collect::<Result<_>>()?;
        for (global, local) in ranges
            .iter()
            .filter(|_| !op.is_padded)
            .filter_map(|(global, local)| Some((global, local.as_ref()?)))
        {
            if global.iter().zip(local).any(|(global, local)| global % local != 0) {
                bail!(
                    "the local size {local:?} must divide the global size {global:?}, unless the op is `padded`"
                );
            }
        }
        buffers.extend(&outputs);
        let task = CustomTask { call: call.clone(), ranges, outputs: outputs.len(), params };
        self.add_draft(Task::Custom(Box::new(task)), Role::Whole, &buffers);
        Ok(outputs)
    }
}
