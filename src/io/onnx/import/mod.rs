//! The table from ONNX's operators to our ops. Each family of operators has a file with its rows.

mod classical;
mod control_flow;
mod creation;
mod elementwise;
mod indexed;
mod layers;
mod reductions;
mod sequences;
mod shapes;
mod signals;
mod slices;
mod suppression;
mod trees;

use super::node::Node;
use super::program::Value;
use crate::error::Result;
use crate::graph::Tensor;

/// In the order of the reference page.
#[rustfmt::skip]
const FAMILIES: &[(&str, &[Operator])] = &[
    ("Elementwise", elementwise::OPERATORS),
    ("Activations", elementwise::ACTIVATIONS),
    ("Constants and random numbers", creation::OPERATORS),
    ("Shapes", shapes::OPERATORS),
    ("Slices and padding", slices::OPERATORS),
    ("Gathers and scatters", indexed::OPERATORS),
    ("Reductions and order", reductions::OPERATORS),
    ("Signals", signals::OPERATORS),
    ("Detection", suppression::OPERATORS),
    ("Branches and loops", control_flow::OPERATORS),
    ("Sequences and optionals", sequences::OPERATORS),
    ("Linear models and features", classical::OPERATORS),
    ("Trees", trees::OPERATORS),
    ("Convolutions, pools and resampling", layers::IMAGES),
    ("Normalisation and losses", layers::NORMALISATION),
    ("Products, attention and recurrent layers", layers::PRODUCTS),
    ("Quantised", layers::QUANTISED),
];

pub struct Operator {
    /// After its domain and a dot, unless that is the default one.
    pub name: &'static str,
    /// Those of all opsets that the rule knows, between spaces. A node with any other is refused.
    attributes: &'static str,
    pub rule: Rule,
}

#[derive(Clone, Copy)]
pub enum Rule {
    One(fn(&Node) -> Result<Tensor>),
    Several(fn(&Node) -> Result<Vec<Tensor>>),
    /// Its outputs may be sequences or optionals.
    Values(fn(&Node) -> Result<Vec<Value>>),
}

macro_rules! constructors {
    ($($name:ident $variant:ident $result:ty),*) => {$(
        const fn $name(name: &'static str, attributes: &'static str, rule: fn(&Node) -> Result<$result>) -> Operator {
            Operator { name, attributes, rule: Rule::$variant(rule) }
        }
    )*};
}
constructors!(op One Tensor, ops Several Vec<Tensor>, values Values Vec<Value>);

impl Operator {
    pub fn attributes(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.attributes.split_ascii_whitespace()
    }
}

pub fn operators() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().flat_map(|(_, operators)| *operators)
}

/// Each family's title, and its operators' names in alphabetical order.
pub fn operator_families() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.iter().map(|(title, operators)| {
        let mut names = Vec::from_iter(operators.iter().map(|operator| operator.name));
        names.sort_unstable();
        (*title, names)
    })
}

/// The last version of a domain that the rules were checked against.
pub fn newest_opset(domain: &str) -> i64 {
    match domain {
        "" => 29,
        "ai.onnx.ml" => 5,
        _ => 1,
    }
}
