//! Gives a plan's inputs their values at the start of a run. It takes a script's feed, computes whatever in it is
//! lazy, and checks each value against its placeholder.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::keeping::Purpose;
use super::{Effects, Session};
use crate::array::{Array, DType, Scalar, Value};
use crate::console::Console;
use crate::error::{Error, Result, bail, invalid};
use crate::graph::{Op, Tensor, Volatility};

const MAX_SEARCHED_ENTRIES: usize = 16;

pub enum FeedKey {
    Name(String),
    Placeholder(Tensor),
}

/// What a [`FeedKey`] is looked up by.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Name(&'a str),
    Id(u64),
}

impl FeedKey {
    fn key(&self) -> Key<'_> {
        match self {
            FeedKey::Name(name) => Key::Name(name),
            FeedKey::Placeholder(tensor) => Key::Id(tensor.id),
        }
    }

    fn name(&self) -> &str {
        match self {
            FeedKey::Name(name) => name,
            FeedKey::Placeholder(tensor) => tensor.name(),
        }
    }
}

pub type Feed = Vec<(FeedKey, Tensor)>;

enum Fed<'a> {
    /// A script's numbers, which take the placeholder's dtype.
    Plain(&'a Array),
    Value(Value),
}

/// A feed whose entries are all computed.
#[derive(Default)]
pub(super) struct FedValues<'a> {
    entries: Vec<(&'a FeedKey, Fed<'a>)>,
    /// Each key's position. It is empty for a short feed, which is quicker to search.
    positions: FxHashMap<Key<'a>, usize>,
    /// In a loop's round, the values of its stand-ins by id.
    bound: RefCell<FxHashMap<u64, Value>>,
}

fn variable_names(inputs: &[Tensor]) -> impl Iterator<Item = &str> {
    inputs.iter().filter(|input| input.op == Op::Variable).filter_map(|variable| variable.given_name())
}

impl Session {
    pub(super) fn evaluate_feed<'a>(&self, feed: &'a Feed) -> Result<FedValues<'a>> {
        // In one run, so that two feeds that share a random draw get the same one.
        let lazy: Vec<Tensor> = feed
            .iter()
            .map(|(_, tensor)| tensor)
            .filter(|tensor| tensor.stored().is_none())
            .cloned()
            .collect();
        let computed = if lazy.is_empty() {
            Vec::new()
        } else {
            let purpose = Purpose::of(&lazy, Volatility::is_settled);
            self.run_fed(&lazy, &FedValues::default(), purpose, Effects::Apply)?
        };

        let mut computed = lazy.iter().zip(computed).peekable();
        let mut entries = Vec::with_capacity(feed.len());
        for (key, tensor) in feed {
            if let Some(plain) = tensor.plain() {
                entries.push((key, Fed::Plain(plain)));
                continue;
            }
            let value = match computed.next_if(|(lazy, _)| lazy.id == tensor.id) {
                Some((_, value)) => value,
                None => tensor.stored(),
            };
            let Some(value) = value else { bail!("`{}` has no value to feed", tensor.name()) };
            entries.push((key, Fed::Value(value)));
        }
        let mut positions = FxHashMap::default();
        if feed.len() > MAX_SEARCHED_ENTRIES {
            positions.extend(feed.iter().map(|(key, _)| key.key()).zip(0..));
        }
        Ok(FedValues { entries, positions, bound: RefCell::default() })
    }
}

impl FedValues<'_> {
    pub fn values_of(&self, inputs: &[Tensor], console: &Console) -> Result<Vec<Value>> {
        self.check_keys(inputs, console)?;
        // Collecting results would grow the vector in steps.
        let mut values = Vec::with_capacity(inputs.len());
        for input in inputs {
            values.push(self.value_of(input)?);
        }
        Ok(values)
    }

    pub fn bind(&self, stand_in: &Tensor, value: Value) {
        self.bound.borrow_mut().insert(stand_in.id, value);
    }

    /// Lets go of a stand-in's value.
    pub fn unbind(&self, input: &Tensor) {
        self.bound.borrow_mut().remove(&input.id);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Refuses an entry that fits two placeholders, and warns of one that names a variable.
    pub fn check_keys(&self, inputs: &[Tensor], console: &Console) -> Result<()> {
        let mut takers: SmallVec<[Option<&Tensor>; 4]> = self.entries.iter().map(|_| None).collect();
        for input in inputs.iter().filter(|input| input.op == Op::Placeholder) {
            let Some(position) = self.position(input) else { continue };
            if let Some(other) = takers[position].replace(input) {
                let [first, second] = [other.name(), input.name()];
                bail!(
                    "one entry of the feed fits both placeholders `{first}` and `{second}`; name them apart"
                );
            }
        }
        let unused = self.entries.iter().zip(&takers).filter(|(_, taker)| taker.is_none());
        let mut variables: Option<FxHashSet<&str>> = None;
        for name in unused.map(|((key, _), _)| key.name()) {
            let is_variable = if self.positions.is_empty() {
                variable_names(inputs).any(|variable| variable == name)
            } else {
                variables.get_or_insert_with(|| variable_names(inputs).collect()).contains(name)
            };
            if is_variable {
                let advice = "only placeholders are fed, and `assign` sets a variable";
                console
                    .warn_once(name, format_args!("the feed for the variable `{name}` is unused: {advice}"));
            }
        }
        Ok(())
    }

    /// The value of a constant, variable, kept tensor, random key or placeholder in this run.
    pub fn value_of(&self, input: &Tensor) -> Result<Value> {
        if let Some(value) = input.stored().or_else(|| self.bound.borrow().get(&input.id).cloned()) {
            return Ok(value);
        }
        if let Some(kept) = input.kept() {
            return Ok(kept.value.clone());
        }
        if let Some(stream) = input.stream() {
            return Ok(Array::scalar(DType::U64, Scalar::Int(stream.current_key().into()))?.into());
        }
        let Some(position) = self.position(input) else {
            input.refuse_stand_in()?;
            return Err(self.missing(input));
        };
        self.entries[position].1.value_for(input)
    }

    pub fn has(&self, placeholder: &Tensor) -> bool {
        self.position(placeholder).is_some()
    }

    fn position(&self, placeholder: &Tensor) -> Option<usize> {
        let find = |wanted: Key| {
            if self.positions.is_empty() {
                self.entries.iter().position(|(key, _)| key.key() == wanted)
            } else {
                self.positions.get(&wanted).copied()
            }
        };
        find(Key::Name(placeholder.name()))
            .or_else(|| find(Key::Id(placeholder.id)))
            .or_else(|| find(Key::Name(placeholder.given_name()?)))
    }

    fn missing(&self, placeholder: &Tensor) -> Error {
        let name = placeholder.given_name().unwrap_or(placeholder.name());
        let keys: Vec<&str> = self.entries.iter().map(|(key, _)| key.name()).collect();
        let hint = match keys[..] {
            [] => String::new(),
            _ => format!(", and the feed has only `{}`", keys.join("`, `")),
        };
        invalid!(
            "the placeholder `{name}` ({}, shape {}) needs a value{hint}; feed it as in `t.eval(#{{{name}: …}})`",
            placeholder.dtype,
            placeholder.shape
        )
    }
}

impl Fed<'_> {
    fn value_for(&self, placeholder: &Tensor) -> Result<Value> {
        let name = placeholder.name();
        let dtype = placeholder.dtype;
        let value: Value = match self {
            Fed::Value(value) if value.dtype().widens_to(dtype) => value.to_host()?.convert(dtype)?.into(),
            Fed::Value(value) => value.clone(),
            Fed::Plain(plain) if plain.dtype().kind() <= dtype.kind() || plain.len() == 0 => {
                let converted = plain.convert(dtype);
                converted.map_err(|error| invalid!("the feed for the placeholder `{name}`: {error}"))?.into()
            }
            Fed::Plain(plain) => {
                plain.convert(plain.detected_dtype(placeholder.graph.defaults.get()))?.into()
            }
        };
        if value.dtype() != dtype {
            bail!(
                "the placeholder `{name}` takes {dtype}, but was fed {}; cast the value first",
                value.dtype()
            );
        }
        if !placeholder.shape.may_equal(&value.shape()) {
            bail!(
                "the placeholder `{name}` has the shape {}, but was fed {}",
                placeholder.shape,
                value.shape()
            );
        }
        Ok(value)
    }
}
