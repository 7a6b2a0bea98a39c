//! Makes tensors of the data that a model stores: its weights, and the values of its attributes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::external::ExternalData;
use super::program::{Attribute, Value};
use super::proto::attribute_proto::AttributeType;
use super::proto::{AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto};
use super::tensor::{narrow_type, sparse_to_array, to_array};
use crate::array::{self, Array};
use crate::error::{Result, bail, invalid};
use crate::graph::{Graph, Tensor};

/// Operators whose inputs from this position on are settings or statistics, which training leaves alone.
const SETTINGS: [(&str, usize); 12] = [
    ("BatchNormalization", 3),
    ("Clip", 1),
    ("DequantizeLinear", 1),
    ("NonMaxSuppression", 2),
    ("OneHot", 1),
    ("Pad", 1),
    ("Pow", 1),
    ("QLinearConv", 1),
    ("QLinearMatMul", 1),
    ("QuantizeLinear", 1),
    ("Resize", 1),
    ("Upsample", 1),
];

/// Which weights become variables.
pub enum Trainable {
    /// Floats with an axis, other than settings.
    Usual,
    /// Weights, and layers whose usual weights are meant.
    Named(BTreeSet<String>),
}

pub struct Stored<'a> {
    graph: &'a Graph,
    trainable: &'a Trainable,
    external: ExternalData,
    /// The calls of a function share its attributes.
    attributes: FxHashMap<*const AttributeProto, Rc<Attribute>>,
    pub weights: BTreeMap<String, Tensor>,
    /// Those of `trainable`'s names that have made a weight a variable.
    pub used_names: FxHashSet<&'a str>,
}

fn value_of(tensor: Tensor, stored: &TensorProto) -> Value {
    match narrow_type(stored) {
        Some(narrow) => Value::Widened(tensor, narrow),
        None => Value::Tensor(tensor),
    }
}

fn settings_of(node: &NodeProto) -> &[String] {
    let found = SETTINGS.iter().find(|(operator, _)| *operator == node.op_type());
    found.and_then(|(_, first)| node.input.get(*first..)).unwrap_or_default()
}

/// Whether the path of a weight or a node, such as `/encoder/layer.5/query/MatMul`, passes through a layer, such as
/// `layer.5` or `encoder.layer`.
fn is_in_layer(path: &str, layer: &str) -> bool {
    let [path, layer] = [path, layer].map(|text| format!(".{}.", text.replace('/', ".").trim_matches('.')));
    layer != ".." && path.contains(&layer)
}

/// What a layer's name or the name of a weight selects. PyTorch's exporter calls most matrices `onnx::MatMul_787` or
/// the like, so those are found by the nodes that read them.
fn selected_by<'g>(name: &str, graph: &'g GraphProto, usual: &FxHashSet<&'g str>) -> FxHashSet<&'g str> {
    if let Some((weight, _)) = initializers(graph).find(|(weight, _)| weight.name() == name) {
        return FxHashSet::from_iter([weight.name()]);
    }
    let readers = graph.node.iter().filter(|node| is_in_layer(node.name(), name));
    let read = readers.flat_map(|node| &node.input).map(String::as_str).filter(|input| usual.contains(input));
    usual.iter().copied().filter(|weight| is_in_layer(weight, name)).chain(read).collect()
}

fn initializers(graph: &GraphProto) -> impl Iterator<Item = (&TensorProto, Option<&SparseTensorProto>)> {
    let dense = graph.initializer.iter().map(|dense| (dense, None));
    let sparse =
        graph.sparse_initializer.iter().filter_map(|sparse| Some((sparse.values.as_ref()?, Some(sparse))));
    dense.chain(sparse)
}

impl<'a> Stored<'a> {
    pub fn new(graph: &'a Graph, trainable: &'a Trainable, external: ExternalData) -> Self {
        Stored {
            graph,
            trainable,
            external,
            attributes: FxHashMap::default(),
            weights: BTreeMap::new(),
            used_names: FxHashSet::default(),
        }
    }

    pub fn weights_of<'g>(&mut self, graph: &'g GraphProto) -> Result<Vec<(&'g str, Value)>> {
        let settings: FxHashSet<&str> = graph.node.iter().flat_map(settings_of).map(String::as_str).collect();
        let is_usual = |stored: &&TensorProto| !stored.dims.is_empty() && !settings.contains(stored.name());
        let usual: FxHashSet<&str> =
            initializers(graph).map(|(stored, _)| stored).filter(is_usual).map(TensorProto::name).collect();
        let selections: Vec<(&'a str, FxHashSet<&str>)> = match self.trainable {
            Trainable::Usual => vec![("", usual)],
            Trainable::Named(names) => {
                names.iter().map(|name| (name.as_str(), selected_by(name, graph, &usual))).collect()
            }
        };
        let mut weights = Vec::new();
        for (stored, sparse) in initializers(graph) {
            let name = stored.name();
            let array = match sparse {
                Some(sparse) => sparse_to_array(sparse, &mut self.external),
                None => to_array(stored, &mut self.external),
            };
            let array = array.map_err(|error| invalid!("the weight `{name}`: {error}"))?;
            let is_float = array.dtype().is_float() && narrow_type(stored).is_none();
            let mut is_trained = false;
            for (given, _) in selections.iter().filter(|(_, selected)| is_float && selected.contains(name)) {
                self.used_names.insert(given);
                is_trained = true;
            }
            weights.push((name, value_of(self.weight(name, array, is_trained), stored)));
        }
        Ok(weights)
    }

    fn weight(&mut self, name: &str, array: Array, is_trained: bool) -> Tensor {
        let first_id = self.graph.next_id();
        let data = array::Value::from(array);
        let constant = self.graph.constant(data.clone());
        let tensor = if is_trained { self.graph.variable(data, true, constant) } else { constant };
        // Nested graphs may have weights of one name.
        let suffixed = (self.weights.len()..).map(|number| format!("{name}_{number}"));
        let mut keys = std::iter::once(name.to_owned()).chain(suffixed);
        let key = keys.find(|key| !self.weights.contains_key(key)).expect("the suffixes are endless");
        let tensor = if is_trained {
            tensor.labelled("variable", Some(name), [], first_id)
        } else {
            tensor.with_unclaimed_name(name)
        };
        self.weights.insert(key, tensor.clone());
        tensor
    }

    /// Any attribute but a graph.
    pub fn attribute(&mut self, stored: &AttributeProto) -> Result<Rc<Attribute>> {
        let key = std::ptr::from_ref(stored);
        if let Some(known) = self.attributes.get(&key) {
            return Ok(known.clone());
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let attribute = Rc::new(match (stored.r#type(), &stored.t, &stored.sparse_tensor) {
            (AttributeType::Int, ..) => Attribute::Int(stored.i()),
            (AttributeType::Float, ..) => Attribute::Float(stored.f().into()),
            (AttributeType::String, ..) => Attribute::Text(text(stored.s())),
            (AttributeType::Ints, ..) => Attribute::Ints(stored.ints.clone()),
            (AttributeType::Floats, ..) => {
                Attribute::Floats(stored.floats.iter().map(|&x| x.into()).collect())
            }
            (AttributeType::Strings, ..) => {
                Attribute::Texts(stored.strings.iter().map(|bytes| text(bytes)).collect())
            }
            (AttributeType::TypeProto, ..) => Attribute::Type,
            (AttributeType::Tensor, Some(dense), _) => {
                Attribute::Tensor(value_of(self.graph.constant(to_array(dense, &mut self.external)?), dense))
            }
            (AttributeType::SparseTensor, _, Some(sparse)) => Attribute::Tensor(Value::Tensor(
                self.graph.constant(sparse_to_array(sparse, &mut self.external)?),
            )),
            (other, ..) => bail!("it has no value of a supported type; its type is {other:?}"),
        });
        self.attributes.insert(key, attribute.clone());
        Ok(attribute)
    }
}
