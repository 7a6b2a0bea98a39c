//! Opens a model, and checks the values that it is applied to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use prost::Message;

use super::apply::Application;
use super::census::check_limits;
use super::external::ExternalData;
use super::program::{Body, Input, Slot, Value};
use super::proto::tensor_shape_proto::{Dimension, dimension};
use super::proto::{ModelProto, ValueInfoProto, type_proto};
use super::reader::Reader;
use super::stored::{Stored, Trainable};
use super::tensor::dtype_of;
use crate::array::Shape;
use crate::error::{Error, Result, bail, invalid, near_name};
use crate::graph::{Extent, Graph, Tensor};
use crate::io::source::map_file;
use crate::runtime::Runtime;

pub struct Model {
    body: Body,
    slots: usize,
    /// Those of the nodes that reading it made.
    ids: Range<u64>,
    inputs: Vec<Input>,
    pub outputs: Vec<String>,
    pub weights: BTreeMap<String, Tensor>,
}

impl Model {
    pub fn open(path: &Path, graph: &Graph, trainable: &Trainable) -> Result<Model> {
        Model::read(path, graph, trainable).map_err(|error| Error::file(path, error))
    }

    fn read(path: &Path, graph: &Graph, trainable: &Trainable) -> Result<Model> {
        let file = map_file(path)?;
        if file.starts_with(b"version https://git-lfs") {
            bail!("it is a Git LFS pointer and not the data; fetch that with `git lfs pull`");
        }
        check_limits(&file)?;
        let model = ModelProto::decode(file).map_err(|error| {
            invalid!("it is no ONNX model, or is damaged or only partly copied ({error})")
        })?;
        let Some(main) = &model.graph else {
            bail!("it is no ONNX model, or is only partly copied: it has no graph")
        };
        if model.opset_import.is_empty() {
            bail!("it names no opset; it may be only partly copied");
        }
        let first_id = graph.next_id();
        let mut reader = Reader::new(&model, Stored::new(graph, trainable, ExternalData::beside(path)?));
        let body = reader.main_body(main)?;
        let Reader { slots, stored: Stored { weights, used_names, .. }, .. } = reader;

        let mut has_weight = vec![false; slots];
        body.weights.iter().for_each(|(slot, _)| has_weight[*slot] = true);
        let mut inputs = Vec::new();
        for (info, &slot) in main.input.iter().zip(&body.inputs) {
            match Input::new(info, slot, has_weight[slot]) {
                Ok(input) => inputs.push(input),
                Err(_) if has_weight[slot] => {}
                Err(error) => bail!("the input `{}`: {error}", info.name()),
            }
        }
        if let Trainable::Named(names) = trainable
            && let Some(name) = names.iter().find(|name| !used_names.contains(name.as_str()))
        {
            bail!(
                "it has no float weight `{name}` to train, and no layer of that name with one{}",
                near_name(name, weights.keys().map(String::as_str))
            );
        }
        let outputs = main.output.iter().map(|output| output.name().into()).collect();
        Ok(Model { body, slots, ids: first_id..graph.next_id(), inputs, outputs, weights })
    }

    /// Those without a default.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().filter(|input| !input.has_default).map(|input| input.name.as_str())
    }

    /// Whether this input takes a list of tensors.
    pub fn takes_sequence(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| input.name == name && input.is_sequence)
    }

    /// Builds the model's graph on these inputs, and gives its outputs in their order.
    pub fn apply(&self, runtime: &Runtime, mut given: BTreeMap<String, Value>) -> Result<Vec<Value>> {
        let all_names = || Vec::from_iter(self.input_names()).join("`, `");
        if let Some(name) = given.keys().find(|name| self.inputs.iter().all(|input| input.name != **name)) {
            bail!(
                "the model has no input `{name}` (it takes `{}`){}",
                all_names(),
                near_name(name, self.input_names())
            );
        }
        let mut arguments = Vec::new();
        for input in &self.inputs {
            let name = &input.name;
            let fit =
                |tensor: &Tensor| input.fit(tensor).map_err(|error| invalid!("the input `{name}` {error}"));
            let value = match given.remove(name) {
                Some(Value::Tensor(tensor)) => Value::Tensor(fit(&tensor)?),
                Some(Value::Sequence(items)) => {
                    Value::Sequence(items.iter().map(fit).collect::<Result<_>>()?)
                }
                _ if input.has_default => continue,
                _ if input.is_optional => Value::Nothing,
                _ => bail!("the input `{name}` is missing (the model takes `{}`)", all_names()),
            };
            arguments.push((input.slot, value));
        }
        let is_open = |(_, value): &(Slot, Value)| matches!(value, Value::Tensor(tensor) if tensor.shape.size().is_none());
        let has_open_shape = arguments.iter().any(is_open);
        let application = Application::new(runtime, self.slots, self.ids.clone());
        application.run(&self.body, arguments).map_err(|error| match error {
            Error::Invalid(message) if has_open_shape && message.contains("known") => {
                invalid!(
                    "{message}. This model needs inputs of known shapes; give their placeholders all extents"
                )
            }
            other => other,
        })
    }
}

impl Input {
    fn new(info: &ValueInfoProto, slot: Slot, has_default: bool) -> Result<Input> {
        let mut is_sequence = false;
        let mut is_optional = false;
        let mut declared = info.r#type.as_ref();
        let tensor = loop {
            declared = match declared.and_then(|declared| declared.value.as_ref()) {
                Some(type_proto::Value::TensorType(tensor)) => break tensor,
                Some(type_proto::Value::OptionalType(optional)) if !is_sequence => {
                    is_optional = true;
                    optional.elem_type.as_deref()
                }
                Some(type_proto::Value::SequenceType(sequence)) if !is_sequence => {
                    is_sequence = true;
                    sequence.elem_type.as_deref()
                }
                _ => bail!("its type is not supported; it must be a tensor or a sequence of them"),
            };
        };
        let extent = |dim: &Dimension| match dim.value {
            Some(dimension::Value::DimValue(extent)) => usize::try_from(extent).ok(),
            _ => None,
        };
        let shape =
            tensor.shape.as_ref().map_or(Shape::UNKNOWN, |shape| shape.dim.iter().map(extent).collect());
        let dtype = dtype_of(tensor.elem_type().into())?;
        Ok(Input {
            name: info.name().into(),
            slot,
            dtype,
            shape: shape.checked()?,
            is_sequence,
            is_optional,
            has_default,
        })
    }

    /// The tensor with this input's dtype, and with all that is declared of its shape.
    fn fit(&self, given: &Tensor) -> Result<Tensor> {
        let Input { dtype, shape, .. } = self;
        let is_convertible = match given.plain() {
            Some(plain) => plain.len() == 0 || given.dtype.kind() <= dtype.kind(),
            None => given.dtype.widens_to(*dtype),
        };
        if given.dtype != *dtype && !is_convertible {
            bail!("must be {dtype}, not {}; cast it first", given.dtype);
        }
        if !given.shape.may_equal(shape) {
            bail!("must have the shape {shape}, not {}", given.shape);
        }
        let mut fitted = given.cast(*dtype).map_err(|error| invalid!("must be {dtype}: {error}"))?;
        let Some(declared) = shape.extents() else { return Ok(fitted) };
        fitted = fitted.assuming_rank(declared.len())?;
        // One axis at a time, so that a run finds each wrong extent.
        for (axis, extent) in declared.iter().enumerate() {
            if let (Some(extent), None) = (extent, fitted.shape.extent(axis as isize)?) {
                let mut extents = fitted.extents();
                extents[axis] = Extent::Fixed(*extent);
                fitted = fitted.reshape(&extents)?;
            }
        }
        Ok(fitted)
    }
}
