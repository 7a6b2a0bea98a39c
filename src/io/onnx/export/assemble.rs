//! Turns the builder's list into ONNX's messages: names the values, evaluates the weights, and nests the graphs.

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::builder::{Attribute, Node, Operator, Port, Subgraph, ValueId};
use super::freeze::weight_behind;
use super::scopes::{self, Scope};
use crate::array::{Array, DType};
use crate::error::Result;
use crate::graph::{Op, Tensor};
use crate::io::onnx::proto::attribute_proto::AttributeType;
use crate::io::onnx::proto::tensor_shape_proto::{Dimension, dimension};
use crate::io::onnx::proto::{
    AttributeProto, GraphProto, NodeProto, TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};
use crate::io::onnx::tensor::data_type;
use crate::runtime::Runtime;

/// An input or an output of the model.
pub struct NamedPort {
    pub name: String,
    pub port: Port,
    /// What its first extents are called, where they are unknown.
    pub dim_names: Vec<Option<String>>,
}

pub struct Assembly {
    /// Without its initializers.
    pub graph: GraphProto,
    pub weights: Vec<(String, Array)>,
    pub operators: FxHashSet<&'static str>,
}

#[derive(Default)]
struct Assembler<'a> {
    names: FxHashMap<ValueId, String>,
    taken: FxHashSet<String>,
    /// The operators of each graph, in order.
    members: FxHashMap<Scope, Vec<Member<'a>>>,
}

/// An operator, with its place in the builder's list.
type Member<'a> = (usize, &'a Operator, &'a [Subgraph]);

pub fn assemble(
    mut nodes: Vec<Node>,
    inputs: &[NamedPort],
    outputs: &[NamedPort],
    runtime: &Runtime,
) -> Result<Assembly> {
    let homes = scopes::homes(&nodes, outputs.iter().map(|output| output.port.value));
    let is_refused =
        |(node, home): (&Node, &Option<Scope>)| matches!(node, Node::Refused(_)) && home.is_some();
    if let Some(index) = nodes.iter().zip(&homes).position(is_refused)
        && let Node::Refused(error) = nodes.swap_remove(index)
    {
        return Err(error);
    }
    let needed = || {
        nodes.iter().zip(&homes).enumerate().filter_map(|(index, (node, home))| Some((index, node, (*home)?)))
    };

    let mut assembler = Assembler::default();
    assembler.taken.extend(inputs.iter().chain(outputs).map(|named| named.name.clone()));
    assembler.names.extend(inputs.iter().map(|input| (input.port.value, input.name.clone())));
    let weights = assembler.weights(needed().map(|(index, node, _)| (index, node)).collect(), runtime)?;
    let mut operators = FxHashSet::default();
    for (index, node, home) in needed() {
        if let Node::Operator(operator, subgraphs) = node {
            operators.insert(operator.name);
            assembler.members.entry(home).or_default().push((index, operator, subgraphs));
        }
    }
    let mut graph = assembler.graph(None, "tensorsh".into());
    graph.input = inputs.iter().map(|input| describe(&input.name, &input.port, &input.dim_names)).collect();
    for output in outputs {
        assembler.add_output(&mut graph, &output.name, &output.port, &output.dim_names);
    }
    Ok(Assembly { graph, weights, operators })
}

impl Assembler<'_> {
    fn claim(&mut self, mut name: String) -> String {
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// A value's name. It gets one from the stem when it is first met, which is where it is made.
    fn name(&mut self, value: ValueId, stem: &str) -> String {
        if !self.names.contains_key(&value) {
            let name = self.claim(format!("{stem}_{}", self.names.len()));
            self.names.insert(value, name);
        }
        self.names[&value].clone()
    }

    /// Equal constants are stored once. Named weights keep their names, and stay apart so that they can be trained.
    fn weights(&mut self, nodes: Vec<(usize, &Node)>, runtime: &Runtime) -> Result<Vec<(String, Array)>> {
        let frozen = |(_, node): &(usize, &Node)| {
            if let Node::Frozen(tensor) = node { Some(tensor.clone()) } else { None }
        };
        let tensors: Vec<Tensor> = nodes.iter().filter_map(frozen).collect();
        let mut values = runtime.evaluate_all(&tensors)?.into_iter();

        // A variable has the first claim to its name, which its snapshots and casts share.
        let variables =
            tensors.iter().filter(|tensor| tensor.op == Op::Variable && !tensor.name().is_empty());
        let mut claimed: FxHashMap<u64, String> =
            variables.map(|variable| (variable.id, self.claim(variable.name().into()))).collect();

        let mut weights = Vec::new();
        let mut by_content: FxHashMap<(DType, Vec<usize>, u128), String> = FxHashMap::default();
        for (index, node) in nodes {
            let (array, name) = match node {
                Node::Data(array) => (array.clone(), None),
                Node::Frozen(tensor) => {
                    let value = values.next().expect("each was evaluated").convert(tensor.dtype)?;
                    let name = claimed.remove(&tensor.id);
                    (as_real(value)?, name.or_else(|| Some(self.claim(weight_behind(tensor)?.name().into()))))
                }
                _ => continue,
            };
            let id = ValueId { node: index, output: 0 };
            let name = match name {
                Some(name) => name,
                None => {
                    let content = (array.dtype(), array.dims().to_vec(), xxh3_128(array.bytes()));
                    if let Some(twin) = by_content.get(&content) {
                        self.names.insert(id, twin.clone());
                        continue;
                    }
                    by_content.entry(content).or_insert(self.name(id, "constant")).clone()
                }
            };
            self.names.insert(id, name.clone());
            weights.push((name, array));
        }
        Ok(weights)
    }

    fn graph(&mut self, scope: Scope, name: String) -> GraphProto {
        let mut graph = GraphProto { name: Some(name), ..GraphProto::default() };
        for (index, operator, subgraphs) in self.members.remove(&scope).unwrap_or_default() {
            let inputs = operator.inputs.iter().map(|input| self.names[input].clone()).collect();
            let outputs = (0..operator.output_count).map(|output| ValueId { node: index, output });
            let mut node =
                node(operator.name, inputs, outputs.map(|id| self.name(id, operator.name)).collect());
            node.attribute.extend(operator.attributes.iter().map(|(name, value)| attribute(name, value)));
            for (position, subgraph) in subgraphs.iter().enumerate() {
                let name = format!("{}_{}", node.output[0], subgraph.role);
                node.attribute.push(AttributeProto {
                    g: Some(Box::new(self.subgraph(Some((index, position)), subgraph, name))),
                    ..blank_attribute(subgraph.role, AttributeType::Graph)
                });
            }
            graph.node.push(node);
        }
        graph
    }

    fn subgraph(&mut self, scope: Scope, subgraph: &Subgraph, name: String) -> GraphProto {
        let input =
            subgraph.inputs.iter().map(|port| describe(&self.name(port.value, "state"), port, &[])).collect();
        let mut graph = GraphProto { input, ..self.graph(scope, name.clone()) };
        for (position, port) in subgraph.outputs.iter().enumerate() {
            let name = self.claim(format!("{name}_{position}"));
            self.add_output(&mut graph, &name, port, &[]);
        }
        graph
    }

    /// Through an `Identity`, since the value may be an input, a weight, another output, or of an outer graph.
    fn add_output(&self, graph: &mut GraphProto, name: &str, port: &Port, dim_names: &[Option<String>]) {
        graph.node.push(node("Identity", vec![self.names[&port.value].clone()], vec![name.into()]));
        graph.output.push(describe(name, port, dim_names));
    }
}

fn as_real(array: Array) -> Result<Array> {
    if !array.dtype().is_complex() {
        return Ok(array);
    }
    Array::from_slice(array.dtype().real(), &[array.dims(), &[2]].concat(), array.bytes())
}

fn node(operator: &str, input: Vec<String>, output: Vec<String>) -> NodeProto {
    NodeProto { op_type: Some(operator.into()), input, output, ..NodeProto::default() }
}

fn blank_attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: Some(name.into()), r#type: Some(kind.into()), ..AttributeProto::default() }
}

fn attribute(name: &str, value: &Attribute) -> AttributeProto {
    match value {
        Attribute::Int(number) => {
            AttributeProto { i: Some(*number), ..blank_attribute(name, AttributeType::Int) }
        }
        Attribute::Ints(numbers) => {
            AttributeProto { ints: numbers.clone(), ..blank_attribute(name, AttributeType::Ints) }
        }
        Attribute::Text(text) => {
            AttributeProto { s: Some(text.as_bytes().into()), ..blank_attribute(name, AttributeType::String) }
        }
    }
}

fn describe(name: &str, port: &Port, dim_names: &[Option<String>]) -> ValueInfoProto {
    let dimension = |(axis, extent): (usize, &Option<usize>)| Dimension {
        value: match extent {
            Some(extent) => Some(dimension::Value::DimValue(*extent as i64)),
            None => dim_names.get(axis).cloned().flatten().map(dimension::Value::DimParam),
        },
    };
    let shape = |extents: &[Option<usize>]| TensorShapeProto {
        dim: extents.iter().enumerate().map(dimension).collect(),
    };
    let tensor = type_proto::Tensor {
        elem_type: Some(data_type(port.dtype).into()),
        shape: port.shape.extents().map(shape),
    };
    let value = Some(type_proto::Value::TensorType(tensor));
    ValueInfoProto { name: Some(name.into()), r#type: Some(TypeProto { value }) }
}
