//! Ops that users write in OpenCL C.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::{Graph, Op, Tensor};
use crate::array::{DType, Scalar, Shape};
use crate::error::{Origin, Result, bail};

pub struct CustomOp {
    pub name: &'static str,
    pub source: String,
    /// Where the source's first line stands in the user's file.
    pub origin: Origin,
    /// The kernel function, and what it takes: the inputs, the outputs, then [`Rules::scalars`].
    pub entry: String,
    pub parameters: Vec<Parameter>,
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
        if let Some(position) =
            self.scalar_inputs().find(|&position| inputs[position].size().is_some_and(|size| size != 1))
        {
            bail!(
                "`{}` takes one value, not a tensor of shape {}",
                self.op.parameters[position].text,
                inputs[position]
            );
        }
        let outputs = self.op.rules.outputs(&self.arguments(inputs.iter().copied().cloned()))?;
        let Some((_, shape)) = outputs.into_iter().nth(output) else {
            bail!("the number of outputs changed")
        };
        if inputs[..self.inputs.len()].iter().all(|input| input.dims().is_some()) && shape.dims().is_none() {
            bail!("the output's shape {shape} must be known once the inputs' are");
        }
        if let Some(fallback) = inputs.get(self.inputs.len()).filter(|fallback| !fallback.may_equal(&shape)) {
            bail!("the fallback gives the shape {fallback}, but the kernel gives {shape}");
        }
        Ok(shape)
    }
}

impl Parameter {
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
        let keeps_fractions = |own: &DType| input.dtype.kind() <= own.kind();
        let converted =
            self.dtype.filter(|own| (input.plain().is_some() || !self.is_pointer) && keeps_fractions(own));
        let adapted = input.cast(converted.unwrap_or(input.dtype))?;
        self.check(adapted.dtype, "input").map(|()| adapted)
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
        let listed =
            || self.parameters.iter().map(|parameter| parameter.text.as_str()).collect::<Vec<_>>().join(", ");
        if given.len() >= self.parameters.len() {
            bail!("{} inputs leave no room for an output in the kernel's ({})", given.len(), listed());
        }
        let inputs: Vec<Tensor> = self
            .parameters
            .iter()
            .zip(given)
            .map(|(parameter, input)| parameter.adapt(input))
            .collect::<Result<_>>()?;
        let integer = |given: &Tensor| {
            given
                .plain()
                .filter(|plain| plain.dims().is_empty() && plain.dtype() == DType::I64)
                .map(|plain| plain.elements()[0])
        };
        let types = inputs.iter().zip(given).map(|(input, given)| (input.dtype, integer(given))).collect();
        let call = Rc::new(CustomCall { op: self.clone(), inputs: types, has_fallback: fallback.is_some() });

        let arguments = call.arguments(inputs.iter().map(|input| input.shape.clone()));
        let outputs = self.rules.outputs(&arguments)?;
        let (for_outputs, for_scalars) =
            self.parameters[inputs.len()..].split_at_checked(outputs.len()).unwrap_or_default();
        let is_known = inputs.iter().all(|input| input.shape.dims().is_some());
        let scalars = if is_known { self.rules.scalars(&arguments)?.len() } else { for_scalars.len() };
        let is_writable = |parameter: &Parameter| parameter.is_pointer && !parameter.is_const;
        if for_outputs.is_empty()
            || !for_outputs.iter().all(is_writable)
            || scalars != for_scalars.len()
            || for_scalars.iter().any(|p| p.is_pointer)
        {
            bail!(
                "the kernel takes ({}), but would get {} inputs, {} outputs and {scalars} from `args`",
                listed(),
                inputs.len(),
                outputs.len()
            );
        }
        if let Some(fallback) = fallback.as_ref().filter(|fallback| fallback.len() != outputs.len()) {
            bail!("the fallback gives {} tensors, but the kernel gives {}", fallback.len(), outputs.len());
        }
        let build = |(position, ((dtype, _), parameter)): (usize, (&(DType, Shape), &Parameter))| {
            parameter.check(*dtype, "output")?;
            let fallback = fallback.as_ref().map(|fallback| fallback[position].cast(*dtype)).transpose()?;
            graph.build(Op::Custom(call.clone(), position), *dtype, inputs.iter().cloned().chain(fallback))
        };
        outputs.iter().zip(for_outputs).enumerate().map(build).collect()
    }
}

/// By the op's own rule, or else through its fallback.
pub(super) fn input_gradients(
    call: &CustomCall,
    output: usize,
    y: &Tensor,
    g: &Tensor,
) -> Result<Vec<(usize, Tensor)>> {
    let inputs = &y.inputs[..call.inputs.len()];
    let outputs = call.op.rules.outputs(&call.arguments(inputs.iter().map(|input| input.shape.clone())))?;
    let upstream = |(position, (dtype, _)): (usize, &(DType, Shape))| match &y.op {
        Op::Custom(call, _) if position != output => {
            // Only its shape is used, so it needs no fallback.
            let unchecked =
                CustomCall { op: call.op.clone(), inputs: call.inputs.clone(), has_fallback: false };
            y.graph.build(Op::Custom(Rc::new(unchecked), position), *dtype, inputs.iter().cloned())?.filled(0)
        }
        _ => Ok(g.clone()),
    };
    let upstream: Vec<Tensor> = outputs.iter().enumerate().map(upstream).collect::<Result<_>>()?;
    let gradients = match call.op.rules.gradients(call, &upstream, inputs) {
        Some(gradients) => gradients?,
        None if call.has_fallback => return Ok(vec![(inputs.len(), g.clone())]),
        None => {
            bail!("the op `{}` has no gradient; register it with a `gradient` or a `fallback`", call.op.name)
        }
    };
    if gradients.len() != inputs.len() {
        bail!(
            "the gradient of `{}` gives {} values for {} inputs; use () for none",
            call.op.name,
            gradients.len(),
            inputs.len()
        );
    }
    let checked =
        |(position, gradient): (usize, Tensor)| match gradient.shape.may_equal(&inputs[position].shape) {
            true => Ok((position, gradient.cast(inputs[position].dtype)?)),
            false => bail!(
                "the gradient of `{}` has the shape {} for an input of shape {}",
                call.op.name,
                gradient.shape,
                inputs[position].shape
            ),
        };
    gradients
        .into_iter()
        .enumerate()
        .filter_map(|(position, gradient)| Some((position, gradient?)))
        .map(checked)
        .collect()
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
