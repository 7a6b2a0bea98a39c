//! Checks a model's graphs, resolves their names, inlines its functions, and finds each node's rule.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::import::{Operator, newest_opset, operators};
use super::order::sorted;
use super::program::{Attribute, Body, Slot, Step};
use super::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto};
use super::stored::Stored;
use crate::error::{Result, bail, invalid};

/// Names and attributes of nodes, once functions are inlined.
const MAX_PARTS: usize = 1 << 22;
/// Of functions and graphs together.
const MAX_DEPTH: usize = 64;
/// Stands for an input of a function that its call leaves out.
const LEFT_OUT: Slot = Slot::MAX;

/// What a name means at one place of a model.
struct Scope<'a> {
    /// Those of each graph that encloses the place, the innermost last.
    names: Vec<FxHashMap<&'a str, Slot>>,
    opsets: &'a [OperatorSetIdProto],
    /// Within a function, the attributes of its call.
    arguments: FxHashMap<&'a str, &'a AttributeProto>,
    depth: usize,
}

pub struct Reader<'a> {
    model: &'a ModelProto,
    pub stored: Stored<'a>,
    operators: FxHashMap<&'static str, &'static Operator>,
    functions: FxHashMap<[&'a str; 3], &'a FunctionProto>,
    unsupported: BTreeSet<String>,
    parts: usize,
    pub slots: usize,
}

fn domain_of(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// A long name counts as several parts, since it is copied for each call of its function.
fn parts_of(node: &NodeProto) -> usize {
    let names =
        node.input.iter().chain(&node.output).chain(&node.name).chain(&node.op_type).chain(&node.domain);
    let attributes =
        node.attribute.iter().map(|attribute| attribute.name().len() + attribute.ref_attr_name().len());
    names.map(String::len).chain(attributes).map(|len| 1 + len / 256).sum::<usize>().max(1)
}

impl<'a> Scope<'a> {
    fn slot_of(&self, name: &str) -> Result<Slot> {
        let found = self.names.iter().rev().find_map(|names| names.get(name).copied());
        found.ok_or_else(|| invalid!("it uses the value `{name}`, which nothing gives"))
    }

    fn own_names(&mut self) -> &mut FxHashMap<&'a str, Slot> {
        self.names.last_mut().expect("a scope is within a graph or a function")
    }

    fn opset_of(&self, domain: &str) -> Result<i64> {
        let Some(opset) = self.opsets.iter().find(|opset| domain_of(opset.domain()) == domain) else {
            bail!("it gives no opset for the domain \"{domain}\"");
        };
        match (opset.version(), newest_opset(domain)) {
            (version, newest) if version > newest => {
                bail!("its opset is {version}, and the newest known is {newest}")
            }
            (version, _) => Ok(version),
        }
    }

    /// A node's attributes by name. A reference to one that the function's call lacks is left out.
    fn attributes_of(&self, node: &'a NodeProto) -> Vec<(&'a str, &'a AttributeProto)> {
        let resolve = |attribute: &'a AttributeProto| match attribute.ref_attr_name() {
            "" => Some((attribute.name(), attribute)),
            argument => Some((attribute.name(), *self.arguments.get(argument)?)),
        };
        node.attribute.iter().filter_map(resolve).collect()
    }
}

impl<'a> Reader<'a> {
    pub fn new(model: &'a ModelProto, stored: Stored<'a>) -> Self {
        let key = |function: &'a FunctionProto| {
            [domain_of(function.domain()), function.name(), function.overload()]
        };
        Reader {
            model,
            stored,
            operators: operators().map(|operator| (operator.name, operator)).collect(),
            functions: model.functions.iter().map(|function| (key(function), function)).collect(),
            unsupported: BTreeSet::new(),
            parts: 0,
            slots: 0,
        }
    }

    pub fn main_body(&mut self, graph: &'a GraphProto) -> Result<Body> {
        let opsets = &self.model.opset_import;
        let mut scope = Scope { names: Vec::new(), opsets, arguments: FxHashMap::default(), depth: 0 };
        let body = self.body(graph, &mut scope)?;
        if !self.unsupported.is_empty() {
            let names = Vec::from_iter(self.unsupported.iter().map(String::as_str));
            bail!("it uses operators that are not supported: {}", names.join(", "));
        }
        Ok(body)
    }

    fn define(&mut self, name: &'a str, scope: &mut Scope<'a>) -> Slot {
        scope.own_names().insert(name, self.slots);
        self.slots += 1;
        self.slots - 1
    }

    fn body(&mut self, graph: &'a GraphProto, scope: &mut Scope<'a>) -> Result<Body> {
        scope.names.push(FxHashMap::default());
        self.count_parts(graph.input.len() + graph.initializer.len() + graph.output.len())?;
        let inputs = graph.input.iter().map(|input| self.define(input.name(), scope)).collect();
        let mut weights = Vec::new();
        for (name, value) in self.stored.weights_of(graph)? {
            let of_input = scope.own_names().get(name).copied();
            weights.push((of_input.unwrap_or_else(|| self.define(name, scope)), value));
        }
        let mut steps = Vec::new();
        self.add_steps(&graph.node, scope, &mut steps)?;
        let outputs =
            graph.output.iter().map(|output| scope.slot_of(output.name())).collect::<Result<_>>()?;
        scope.names.pop();
        Ok(Body { inputs, weights, steps, outputs })
    }

    fn count_parts(&mut self, count: usize) -> Result<()> {
        self.parts += count;
        if self.parts > MAX_PARTS {
            bail!("with its functions inlined, it has more than {MAX_PARTS} names and attributes");
        }
        Ok(())
    }

    fn add_steps(
        &mut self,
        nodes: &'a [NodeProto],
        scope: &mut Scope<'a>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        if scope.depth + scope.names.len() > MAX_DEPTH {
            bail!(
                "its functions and graphs are nested more than {MAX_DEPTH} deep, or a function calls itself"
            );
        }
        for node in sorted(nodes)? {
            self.count_parts(parts_of(node))?;
            if let Some(name) = node.output.iter().find(|name| scope.own_names().contains_key(name.as_str()))
            {
                bail!("a node gives `{name}`, which is an input or a weight already");
            }
            let slot_of = |name: &String| (!name.is_empty()).then(|| scope.slot_of(name)).transpose();
            let inputs: Vec<Option<Slot>> = node.input.iter().map(slot_of).collect::<Result<_>>()?;
            let inputs = inputs.into_iter().map(|slot| slot.filter(|&slot| slot != LEFT_OUT)).collect();
            match self.functions.get(&[domain_of(node.domain()), node.op_type(), node.overload()]) {
                Some(function) => self.inline(function, node, inputs, scope, steps)?,
                None => steps.extend(self.step(node, inputs, scope)?),
            }
        }
        Ok(())
    }

    fn inline(
        &mut self,
        function: &'a FunctionProto,
        call: &'a NodeProto,
        inputs: Vec<Option<Slot>>,
        scope: &mut Scope<'a>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        if inputs.len() > function.input.len() || call.output.len() > function.output.len() {
            bail!("a call of its function `{}` has too many inputs or outputs", function.name());
        }
        if call.attribute.iter().any(|attribute| attribute.g.is_some()) {
            self.unsupported.insert(format!("{} with a graph as an attribute", function.name()));
        }
        self.count_parts(function.input.len() + function.attribute_proto.len())?;
        let slots = inputs.into_iter().chain(std::iter::repeat(None)).map(|slot| slot.unwrap_or(LEFT_OUT));
        let defaults = function.attribute_proto.iter().map(|default| (default.name(), default));
        let mut inner = Scope {
            names: vec![function.input.iter().map(String::as_str).zip(slots).collect()],
            opsets: if function.opset_import.is_empty() { scope.opsets } else { &function.opset_import },
            arguments: defaults.chain(scope.attributes_of(call)).collect(),
            depth: scope.depth + scope.names.len(),
        };
        self.add_steps(&function.node, &mut inner, steps)?;
        for (name, own_name) in call.output.iter().zip(&function.output).filter(|(name, _)| !name.is_empty())
        {
            scope.own_names().insert(name, inner.slot_of(own_name)?);
        }
        Ok(())
    }

    /// `None` if the operator is not supported.
    fn step(
        &mut self,
        node: &'a NodeProto,
        inputs: Vec<Option<Slot>>,
        scope: &mut Scope<'a>,
    ) -> Result<Option<Step>> {
        let domain = domain_of(node.domain());
        let kind =
            if domain.is_empty() { node.op_type().into() } else { format!("{domain}.{}", node.op_type()) };
        let subject = match (node.name(), node.output.first()) {
            ("", Some(output)) => format!("the {kind} node that gives `{output}`"),
            (name, _) => format!("the {kind} node `{name}`"),
        };
        let operator = self.operators.get(kind.as_str()).copied();
        let mut attributes = Vec::new();
        for (name, attribute) in scope.attributes_of(node) {
            let known = operator.and_then(|operator| operator.attributes().find(|known| *known == name));
            if operator.is_some() && known.is_none() {
                self.unsupported.insert(format!("{kind} with the attribute `{name}`"));
            }
            // The graphs of an unsupported operator may have others.
            let value = match &attribute.g {
                Some(graph) => Rc::new(Attribute::Graph(self.body(graph, scope)?)),
                None if known.is_none() => continue,
                None => self
                    .stored
                    .attribute(attribute)
                    .map_err(|error| invalid!("`{name}` of {subject}: {error}"))?,
            };
            attributes.extend(known.map(|known| (known, value)));
        }
        let outputs =
            node.output.iter().map(|name| (!name.is_empty()).then(|| self.define(name, scope))).collect();
        let Some(operator) = operator else {
            self.unsupported.insert(kind);
            return Ok(None);
        };
        Ok(Some(Step {
            name: node.name().into(),
            subject: subject.into(),
            operator,
            opset: scope.opset_of(domain)?,
            inputs,
            outputs,
            attributes,
            constants: RefCell::default(),
            prepared: OnceCell::new(),
            precomputed: Default::default(),
        }))
    }
}
