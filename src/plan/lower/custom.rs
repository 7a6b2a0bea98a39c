//! Lowers a user's op: to a launch of its kernel, or on the host to its fallback.

use std::rc::Rc;

use super::Lowering;
use crate::array::{Scalar, Shape};
use crate::error::{Result, bail};
use crate::graph::{CustomCall, LocalMemory, Parameter, Range};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, CustomTask, Param, ParamId, Task};

impl Lowering<'_> {
    pub(super) fn custom(&mut self, call: &Rc<CustomCall>, output: usize) -> Result<Expr> {
        if !self.target().has_custom_kernels {
            if !call.has_fallback {
                bail!("the op has no `fallback`, and there is no OpenCL device that can run its kernel");
            }
            return Ok(self.operand(call.inputs.len()));
        }
        // All outputs of a call come from one launch.
        let inputs = self.trace.nodes[self.node].inputs[..call.inputs.len()].to_vec();
        let key = (call.clone(), inputs);
        let outputs = match self.custom_outputs.get(&key) {
            Some(outputs) => outputs.clone(),
            None => self.launch_custom(call)?,
        };
        let result = Expr::load(self.result_dims(), outputs[output], self.dtype());
        self.custom_outputs.insert(key, outputs);
        Ok(result)
    }

    /// Gives the buffers of the outputs.
    fn launch_custom(&mut self, call: &Rc<CustomCall>) -> Result<Vec<BufferId>> {
        let op = &call.op;
        let shapes = (0..call.inputs.len()).map(|position| Shape::known(self.input_dims(position)));
        let arguments = call.arguments(shapes);
        let (mut buffers, mut params) = self.custom_inputs(call);

        let mut outputs = Vec::new();
        for (dtype, shape) in op.rules.outputs(&arguments)? {
            let Some(dims) = shape.dims() else { bail!("the output's shape {shape} must be known") };
            outputs.push(self.new_buffer(dtype, &dims));
        }
        buffers.extend(&outputs);

        let scalars = op.rules.scalars(&arguments)?;
        params.extend(self.custom_scalars(&scalars, &op.parameters[call.inputs.len() + outputs.len()..])?);

        let ranges: Vec<Range> =
            op.settings.iter().map(|setting| op.rules.range(&arguments, setting)).collect::<Result<_>>()?;
        if !op.is_padded {
            ranges.iter().try_for_each(check_local_size)?;
        }
        let settings = op.settings.iter().zip(&ranges);
        let local_memory = settings
            .map(|(setting, range)| LocalMemory::of(op, &arguments, setting, range))
            .collect::<Result<_>>()?;
        let task = CustomTask { call: call.clone(), ranges, local_memory, outputs: outputs.len(), params };
        self.add_draft(Task::Custom(Box::new(task)), WriteMode::Exclusive, &buffers);
        Ok(outputs)
    }

    /// The inputs that the kernel takes by pointer, and those that it takes by value.
    fn custom_inputs(&mut self, call: &CustomCall) -> (Vec<BufferId>, Vec<ParamId>) {
        let mut buffers = Vec::new();
        let mut params = Vec::new();
        for (position, &(dtype, _)) in call.inputs.iter().enumerate() {
            let parameter = &call.op.parameters[position];
            if !parameter.is_pointer {
                params.push(self.new_param(Param::Input(self.host_scalar(position))));
                continue;
            }
            let operand = self.operand(position);
            if parameter.is_const {
                buffers.push(self.materialise(operand, dtype));
            } else {
                // Values never change, so a kernel that may write to an input gets a copy.
                buffers.push(self.materialise_copy(operand, dtype));
            }
        }
        (buffers, params)
    }

    /// The scalars that the kernel takes after its outputs.
    fn custom_scalars(&mut self, scalars: &[Scalar], parameters: &[Parameter]) -> Result<Vec<ParamId>> {
        if scalars.len() != parameters.len() {
            bail!(
                "`args` gives {} values, but the kernel takes {} after its outputs",
                scalars.len(),
                parameters.len()
            );
        }
        let mut params = Vec::new();
        for (scalar, parameter) in scalars.iter().zip(parameters) {
            let dtype = parameter.dtype.expect("a parameter that is passed by value has a known type");
            let bits = scalar.convert(dtype)?.bits(dtype.compute_type());
            params.push(self.new_param(Param::Fixed(bits as i64)));
        }
        Ok(params)
    }
}

fn check_local_size((global, local): &Range) -> Result<()> {
    let Some(local) = local else { return Ok(()) };
    if global.iter().zip(local).any(|(global, local)| global % local != 0) {
        bail!("the local size {local:?} must divide the global size {global:?}, unless the op is `padded`");
    }
    Ok(())
}
