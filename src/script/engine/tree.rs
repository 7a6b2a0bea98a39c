//! A *state* is what loops and transforms take and give: a tensor or a number, `()`, or an array or a map of
//! states. A `Tree` holds one as a flat list of tensors, which is all that the graph needs, and its `Structure`.

use std::fmt;

use rhai::{Array, Dynamic, ImmutableString, Map};

use super::convert::{FromScript, MAX_NESTING, describe};
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::runtime::Runtime;

/// An error message shows no more items of one array or map.
const MAX_SHOWN_ITEMS: usize = 8;

/// How a state's tensors are nested.
#[derive(Clone, PartialEq)]
pub enum Structure {
    Leaf,
    Unit,
    Array(Vec<Structure>),
    /// In the order of the keys.
    Map(Vec<(ImmutableString, Structure)>),
}

#[derive(Clone)]
pub struct Tree {
    pub structure: Structure,
    /// Depth first. A plain number stays weakly typed.
    pub leaves: Vec<Tensor>,
}

/// What an array of nothing but plain numbers, such as `[0.0, 1.0]`, stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum PlainArrays {
    /// An array of scalars, as a loop's state or a closure's result is.
    AreStates,
    /// One tensor, as data that is cut along an axis is.
    AreTensors,
}

impl Tree {
    /// `name` is what an error calls the value.
    pub fn flatten(value: &Dynamic, name: &str, arrays: PlainArrays, runtime: &Runtime) -> Result<Tree> {
        let mut flattener = Flattener { runtime, arrays, name, path: Vec::new(), leaves: Vec::new() };
        let structure = flattener.visit(value)?;
        Ok(Tree { structure, leaves: flattener.leaves })
    }
}

impl Structure {
    /// The script's value. It takes as many leaves as it has places for.
    pub fn rebuild(&self, leaves: &mut impl Iterator<Item = Tensor>) -> Dynamic {
        match self {
            Structure::Leaf => Dynamic::from(leaves.next().expect("each leaf has a tensor")),
            Structure::Unit => Dynamic::UNIT,
            Structure::Array(items) => items.iter().map(|item| item.rebuild(leaves)).collect(),
            Structure::Map(entries) => {
                let entries = entries.iter().map(|(key, item)| (key.as_str().into(), item.rebuild(leaves)));
                Dynamic::from_map(entries.collect())
            }
        }
    }

    /// This structure with another in the place of each leaf.
    pub fn with_leaves(&self, inner: &Structure) -> Structure {
        match self {
            Structure::Leaf => inner.clone(),
            Structure::Unit => Structure::Unit,
            Structure::Array(items) => {
                Structure::Array(items.iter().map(|item| item.with_leaves(inner)).collect())
            }
            Structure::Map(entries) => Structure::Map(
                entries.iter().map(|(key, item)| (key.clone(), item.with_leaves(inner))).collect(),
            ),
        }
    }

    /// What a value that is nested like this has at each leaf. A `()` stands for one at each leaf below it.
    pub fn parts_of(&self, value: &Dynamic) -> Option<Vec<Dynamic>> {
        let parts: Option<Vec<Vec<Dynamic>>> = match self {
            _ if value.is_unit() => return Some(vec![Dynamic::UNIT; self.paths("").len()]),
            Structure::Leaf => return Some(vec![value.clone()]),
            Structure::Unit => None,
            Structure::Array(items) => {
                let given = value.read_lock::<Array>().filter(|given| given.len() == items.len())?;
                items.iter().zip(given.iter()).map(|(item, given)| item.parts_of(given)).collect()
            }
            Structure::Map(entries) => {
                let given = value.read_lock::<Map>().filter(|given| given.len() == entries.len())?;
                entries.iter().map(|(key, item)| item.parts_of(given.get(key.as_str())?)).collect()
            }
        };
        parts.map(|parts| parts.concat())
    }

    /// How a script reaches each leaf from a state called `name`, such as `state.layers[0]`.
    pub fn paths(&self, name: &str) -> Vec<String> {
        match self {
            Structure::Leaf => vec![name.into()],
            Structure::Unit => Vec::new(),
            Structure::Array(items) => items
                .iter()
                .enumerate()
                .flat_map(|(index, item)| item.paths(&format!("{name}[{index}]")))
                .collect(),
            Structure::Map(entries) => {
                entries.iter().flat_map(|(key, item)| item.paths(&format!("{name}.{key}"))).collect()
            }
        }
    }

    fn show(&self, leaves: &mut std::slice::Iter<Tensor>) -> String {
        let join = |mut items: Vec<String>| {
            if items.len() > MAX_SHOWN_ITEMS {
                let rest = items.split_off(MAX_SHOWN_ITEMS);
                items.push(format!("and {} more", rest.len()));
            }
            items.join(", ")
        };
        match self {
            Structure::Leaf => leaves.next().expect("each leaf has a tensor").type_name(),
            Structure::Unit => "()".into(),
            Structure::Array(items) => {
                format!("[{}]", join(items.iter().map(|item| item.show(leaves)).collect()))
            }
            Structure::Map(entries) => {
                let entries = entries.iter().map(|(key, item)| format!("{key}: {}", item.show(leaves)));
                format!("#{{{}}}", join(entries.collect()))
            }
        }
    }
}

/// A leaf as errors show it, such as `float32[4, 8]`.
/// Such as `#{h: float32[4, 8], n: int32[]}`.
impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.structure.show(&mut self.leaves.iter()))
    }
}

struct Flattener<'a> {
    runtime: &'a Runtime,
    arrays: PlainArrays,
    name: &'a str,
    /// The indices and keys that lead to the value being visited.
    path: Vec<String>,
    leaves: Vec<Tensor>,
}

impl Flattener<'_> {
    fn visit(&mut self, value: &Dynamic) -> Result<Structure> {
        if self.path.len() > MAX_NESTING {
            bail!("{} may be nested {MAX_NESTING} deep at most", self.name);
        }
        if value.is_unit() {
            return Ok(Structure::Unit);
        }
        if let Some(entries) = value.read_lock::<Map>() {
            let mut visited = Vec::new();
            for (key, item) in entries.iter() {
                visited.push((key.as_str().into(), self.visit_within(format!(".{key}"), item)?));
            }
            return Ok(Structure::Map(visited));
        }
        let is_tensor = self.arrays == PlainArrays::AreTensors && is_plain_data(value, 0);
        if let Some(items) = value.read_lock::<Array>().filter(|_| !is_tensor) {
            let visited =
                items.iter().enumerate().map(|(index, item)| self.visit_within(format!("[{index}]"), item));
            return visited.collect::<Result<_>>().map(Structure::Array);
        }
        let Some(leaf) = Tensor::from_script(value, self.runtime)? else {
            let place =
                if self.path.is_empty() { String::new() } else { format!(" at {}", self.path.concat()) };
            bail!(
                "{} must be a tensor, a number, or an array or a map of those, but it has {}{place}",
                self.name,
                describe(value)
            );
        };
        self.leaves.push(leaf);
        Ok(Structure::Leaf)
    }

    fn visit_within(&mut self, step: String, item: &Dynamic) -> Result<Structure> {
        self.path.push(step);
        let structure = self.visit(item)?;
        self.path.pop();
        Ok(structure)
    }
}

/// Whether a value is a number, a boolean or a string, or arrays of those with something in them.
fn is_plain_data(value: &Dynamic, depth: usize) -> bool {
    match value.read_lock::<Array>() {
        Some(items) => {
            !items.is_empty()
                && depth < MAX_NESTING
                && items.iter().all(|item| is_plain_data(item, depth + 1))
        }
        None => value.is_float() || value.is_int() || value.is_bool() || value.is_string(),
    }
}
