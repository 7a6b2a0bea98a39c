//! Ops that users write in OpenCL C. A call is checked against the kernel's parameters here, and becomes one
//! node for each output.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use super::{Graph, KernelText, LocalParameter, Op, Tensor};
use crate::array::{DType, Scalar, Shape};
use crate::error::{Result, bail};

pub struct CustomOp {
    pub name: &'static str,
    pub source: Arc<KernelText>,
    /// For the driver's compiler, on one line.
    pub options: String,
    /// The kernel function, and what it takes: the inputs, the outputs, then [`Rules::scalars`].
    pub entry: String,
    pub parameters: Vec<Parameter>,
    /// They may stand anywhere among the others.
    pub local_parameters: Vec<LocalParameter>,
    /// Each way to set the macros that the tuner searches. The first is the usual one.
    pub settings: Vec<Setting>,
    pub is_tunable: bool,
    /// The kernel ignores items past its range, which may therefore be rounded up.
    pub is_padded: bool,
    /// The outputs start as zeros.
    pub is_zeroed: bool,
    pub rules: Box<dyn Rules>,
}

pub type Setting = Vec<(String, i64)>;

pub struct Parameter {
    /// Its declaration, for errors.
    pub text: String,
    pub is_pointer: bool,
    pub is_const: bool,
    /// `None` for a type that is not one of OpenCL's own.
    pub dtype: Option<DType>,
}

/// What the rules may know of an input.
pub struct Argument {
    pub dtype: DType,
    pub shape: Shape,
    pub integer: Option<i64>,
}

/// A launch's global size, and its local size if the kernel needs a certain one.
pub type Range = ([usize; 3], Option<[usize; 3]>);

/// The parts of an op that its author gives as functions.
pub trait Rules {
    fn outputs(&self, arguments: &[Argument]) -> Result<Vec<(DType, Shape)>>;
    fn range(&self, arguments: &[Argument], setting: &Setting) -> Result<Range>;
    fn scalars(&self, arguments: &[Argument]) -> Result<Vec<Scalar>>;

    /// The elements of each `__local` argument. `local` is given if [`Rules::local_lengths_take_size`].
    fn local_lengths(
        &self,
        arguments: &[Argument],
        setting: &Setting,
        local: Option<[usize; 3]>,
    ) -> Result<Vec<usize>>;
    fn local_lengths_take_size(&self, arguments: &[Argument], setting: &Setting) -> bool;

    /// One for each input, from one for each output. `None` if the op has no gradient of its own.
    fn gradients(
        &self,
        call: &CustomCall,
        upstream: &[Tensor],
        inputs: &[Tensor],
    ) -> Option<Result<Vec<Option<Tensor>>>>;
}

/// An op with the types of its inputs. Each output is a node, whose inputs are the op's, and then the
/// fallback's result if there is one.
pub struct CustomCall {
    pub op: Rc<CustomOp>,
    /// Each input's dtype, and its value if it is a plain integer.
    pub inputs: Vec<(DType, Option<i64>)>,
    pub has_fallback: bool,
}

impl CustomCall {
    pub fn arguments(&self, shapes: impl IntoIterator<Item = Shape>) -> Vec<Argument> {
        self.inputs
            .iter()
            .zip(shapes)
            .map(|(&(dtype, integer), shape)| Argument { dtype, shape, integer })
            .collect()
    }

    /// The inputs that the kernel takes by value.
    pub fn scalar_inputs(&self) -> impl Iterator<Item = usize> {
        (0..self.inputs.len()).filter(|&position| !self.op.parameters[position].is_pointer)
    }

    pub fn output_shape(&self, output: usize, inputs: &[&Shape]) -> Result<Shape> {
        for index in self.scalar_inputs() {
            let shape = inputs[index];
            if shape.size().is_some_and(|size| size != 1) {
                bail!("`{}` takes one value, not a tensor of shape {shape}", self.op.parameters[index].text);
            }
        }
        let outputs = self.op.rules.outputs(&self.arguments(inputs.iter().copied().cloned()))?;
        let Some((_, shape)) = outputs.into_iter().nth(output) else {
            bail!("the number of outputs changed")
        };
        let (operands, fallback) = inputs.split_at(self.inputs.len());
        if operands.iter().all(|operand| operand.dims().is_some()) && shape.dims().is_none() {
            bail!("the output's shape {shape} must be known once the inputs' are");
        }
        if let Some(fallback) = fallback.first()
            && !fallback.may_equal(&shape)
        {
            bail!("the fallback gives the shape {fallback}, but the kernel gives {shape}");
        }
        Ok(shape)
    }
}

impl Parameter {
    pub fn name(&self) -> &str {
        self.text.rsplit([' ', '*']).next().unwrap_or(&self.text)
    }

    fn check(&self, dtype: DType, role: &str) -> Result<()> {
        let stored = match dtype {
            DType::Bool => DType::U8,
            DType::BF16 => DType::U16,
            other => other,
        };
        if dtype == DType::Text || self.dtype.is_some_and(|own| own != stored) {
            bail!("the kernel takes `{}`, but that {role} is {dtype}", self.text);
        }
        Ok(())
    }

    /// The tensor as this parameter takes it. A plain value, or any that is passed by value, is converted.
    fn adapt(&self, input: &Tensor) -> Result<Tensor> {
        let may_convert = input.plain().is_some() || !self.is_pointer;
        let dtype = match self.dtype {
            // A lower kind would drop fractions.
            Some(declared) if may_convert && input.dtype.kind() <= declared.kind() => declared,
            _ => input.dtype,
        };
        let adapted = input.cast(dtype)?;
        self.check(adapted.dtype, "input")?;
        Ok(adapted)
    }
}

impl CustomOp {
    /// Builds a node for each output, after checking all against the kernel's parameters.
    pub fn call(
        self: &Rc<Self>,
        graph: &Graph,
        given: &[Tensor],
        fallback: Option<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if given.len() >= self.parameters.len() {
            bail!(
                "{} inputs leave no room for an output in the kernel's ({})",
                given.len(),
                self.signature()
            );
        }
        let mut inputs = Vec::new();
        let mut types = Vec::new();
        for (parameter, given) in self.parameters.iter().zip(given) {
            let input = parameter.adapt(given)?;
            types.push((input.dtype, given.plain_integer()));
            inputs.push(input);
        }
        let call = Rc::new(CustomCall { op: self.clone(), inputs: types, has_fallback: fallback.is_some() });

        let arguments = call.arguments(inputs.iter().map(|input| Shape::clone(&input.shape)));
        let outputs = self.rules.outputs(&arguments)?;
        let parameters = self.output_parameters(&arguments, outputs.len())?;
        if let Some(fallback) = &fallback
            && fallback.len() != outputs.len()
        {
            bail!("the fallback gives {} tensors, but the kernel gives {}", fallback.len(), outputs.len());
        }
        let mut nodes = Vec::new();
        for (index, &(dtype, _)) in outputs.iter().enumerate() {
            parameters[index].check(dtype, "output")?;
            let mut inputs = inputs.clone();
            if let Some(fallback) = &fallback {
                inputs.push(fallback[index].cast(dtype)?);
            }
            nodes.push(graph.build(Op::Custom(call.clone(), index), dtype, inputs)?);
        }
        Ok(nodes)
    }

    /// The parameters that take the outputs, after a check that those which follow take the scalars.
    fn output_parameters(&self, arguments: &[Argument], outputs: usize) -> Result<&[Parameter]> {
        let inputs = arguments.len();
        let (for_outputs, for_scalars) =
            self.parameters[inputs..].split_at_checked(outputs).unwrap_or_default();
        let is_known = arguments.iter().all(|argument| argument.shape.dims().is_some());
        let scalars = if is_known { self.rules.scalars(arguments)?.len() } else { for_scalars.len() };

        let is_writable = |parameter: &Parameter| parameter.is_pointer && !parameter.is_const;
        let outputs_fit = !for_outputs.is_empty() && for_outputs.iter().all(is_writable);
        let scalars_fit = scalars == for_scalars.len() && !for_scalars.iter().any(|scalar| scalar.is_pointer);
        if !outputs_fit || !scalars_fit {
            bail!(
                "the kernel takes ({}), but would get {inputs} inputs, {outputs} outputs and {scalars} \
                 from `args`, in that order; a number that is an input stands before the outputs",
                self.signature()
            );
        }
        Ok(for_outputs)
    }

    fn signature(&self) -> String {
        let declarations: Vec<&str> = self.parameters.iter().map(|parameter| &*parameter.text).collect();
        declarations.join(", ")
    }
}

impl Tensor {
    pub fn plain_integer(&self) -> Option<i64> {
        let plain = self.plain()?;
        (plain.dims().is_empty() && plain.dtype() == DType::I64).then(|| plain.elements()[0])
    }
}

/// The cotangents of the inputs of `y`, each with its index: by the op's own rule, or else through its
/// fallback.
pub(super) fn vjp(call: &CustomCall, output: usize, y: &Tensor, g: &Tensor) -> Result<Vec<(usize, Tensor)>> {
    let name = call.op.name;
    let inputs = &y.inputs[..call.inputs.len()];
    let upstream = output_cotangents(call, inputs, output, g)?;
    let gradients = match call.op.rules.gradients(call, &upstream, inputs) {
        Some(gradients) => gradients?,
        None if call.has_fallback => return Ok(vec![(inputs.len(), g.clone())]),
        None => bail!("the op `{name}` has no gradient; register it with a `gradient` or a `fallback`"),
    };
    if gradients.len() != inputs.len() {
        bail!(
            "the gradient of `{name}` gives {} values for {} inputs; use () for none",
            gradients.len(),
            inputs.len()
        );
    }
    let mut cotangents = Vec::new();
    for (index, (gradient, input)) in gradients.iter().zip(inputs).enumerate() {
        let Some(gradient) = gradient else { continue };
        if !gradient.shape.may_equal(&input.shape) {
            bail!(
                "the gradient of `{name}` has the shape {} for an input of shape {}",
                gradient.shape,
                input.shape
            );
        }
        cotangents.push((index, gradient.cast(input.dtype)?));
    }
    Ok(cotangents)
}

/// `g` for one output, and zeros for the others.
fn output_cotangents(call: &CustomCall, inputs: &[Tensor], output: usize, g: &Tensor) -> Result<Vec<Tensor>> {
    let outputs =
        call.op.rules.outputs(&call.arguments(inputs.iter().map(|input| Shape::clone(&input.shape))))?;
    let mut cotangents = Vec::new();
    for (index, &(dtype, _)) in outputs.iter().enumerate() {
        if index == output {
            cotangents.push(g.clone());
            continue;
        }
        // Only this node's shape is used, so it needs no fallback.
        let call = CustomCall { op: call.op.clone(), inputs: call.inputs.clone(), has_fallback: false };
        let sibling = g.graph.build(Op::Custom(Rc::new(call), index), dtype, inputs.iter().cloned())?;
        cotangents.push(sibling.full_like(0)?);
    }
    Ok(cotangents)
}

impl PartialEq for CustomCall {
    fn eq(&self, other: &CustomCall) -> bool {
        Rc::ptr_eq(&self.op, &other.op)
            && (&self.inputs, self.has_fallback) == (&other.inputs, other.has_fallback)
    }
}

impl Eq for CustomCall {}

impl Hash for CustomCall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Rc::as_ptr(&self.op), &self.inputs).hash(state);
    }
}

impl fmt::Debug for CustomCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.op.name)
    }
}
