//! Gives a plan's inputs their values, and checks those that are fed.

use smallvec::SmallVec;

use super::Session;
use crate::array::{Array, DType, Scalar, Value};
use crate::console::Console;
use crate::error::{Result, bail, invalid};
use crate::graph::{Op, Tensor};

pub enum FeedKey {
    Name(String),
    Placeholder(Tensor),
}

impl FeedKey {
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

#[derive(Default)]
pub(super) struct FedValues<'a>(Vec<(&'a FeedKey, Fed<'a>)>);

impl Session {
    pub(super) fn evaluate_feed<'a>(&self, feed: &'a Feed) -> Result<FedValues<'a>> {
        let at_hand = |tensor: &Tensor| tensor.stored().or_else(|| tensor.folded.get().cloned());
        // In one run, so that two feeds that share a random draw get the same one.
        let lazy: Vec<Tensor> =
            feed.iter().map(|(_, tensor)| tensor).filter(|t| at_hand(t).is_none()).cloned().collect();
        let computed =
            if lazy.is_empty() { Vec::new() } else { self.run_fed(&lazy, &FedValues::default(), true)? };
        let mut entries = Vec::with_capacity(feed.len());
        for (key, tensor) in feed {
            let fed = match (tensor.plain(), lazy.iter().position(|lazy| lazy.id == tensor.id)) {
                (Some(plain), _) => Some(Fed::Plain(plain)),
                (None, None) => at_hand(tensor).map(Fed::Value),
                (None, Some(position)) => computed[position].clone().map(Fed::Value),
            };
            if let (Some(Fed::Value(value)), true) = (&fed, tensor.is_const && tensor.stored().is_none()) {
                tensor.folded.get_or_init(|| value.clone());
            }
            entries.push((key, fed.ok_or_else(|| invalid!("`{}` has no value to feed", tensor.name()))?));
        }
        Ok(FedValues(entries))
    }
}

impl FedValues<'_> {
    pub fn values_of(&self, inputs: &[Tensor], console: &Console) -> Result<Vec<Value>> {
        let mut takers: SmallVec<[Option<&Tensor>; 4]> = self.0.iter().map(|_| None).collect();
        for input in inputs.iter().filter(|input| input.op == Op::Placeholder) {
            if let Some(rival) = self.position(input).and_then(|position| takers[position].replace(input)) {
                let (first, second) = (rival.name(), input.name());
                bail!(
                    "one entry of the feed fits both placeholders `{first}` and `{second}`; name them apart"
                );
            }
        }
        for ((key, _), _) in self.0.iter().zip(&takers).filter(|(_, taker)| taker.is_none()) {
            let name = key.name();
            if inputs.iter().any(|input| input.op == Op::Variable && input.given_name() == Some(name)) {
                let advice = "only placeholders are fed, and `assign` sets a variable";
                console
                    .warn_once(name, format_args!("the feed for the variable `{name}` is unused: {advice}"));
            }
        }
        // Collecting results would grow the vector in steps.
        let mut values = Vec::with_capacity(inputs.len());
        for input in inputs {
            values.push(self.value_of(input)?);
        }
        Ok(values)
    }

    /// The value of a constant, variable, random key or placeholder in this run.
    pub fn value_of(&self, input: &Tensor) -> Result<Value> {
        if let Some(value) = input.stored() {
            return Ok(value);
        }
        if let Some(key) = input.current_key() {
            return Ok(Array::scalar(DType::U64, Scalar::Int(key.into()))?.into());
        }
        let (name, dtype) = (input.name(), input.dtype);
        let value = match self.position(input).map(|position| &self.0[position].1) {
            Some(Fed::Plain(plain)) if plain.dtype().kind() <= dtype.kind() || plain.len() == 0 => plain
                .convert(dtype)
                .map_err(|error| invalid!("the feed for the placeholder `{name}`: {error}"))?
                .into(),
            Some(Fed::Plain(plain)) => plain.convert(plain.detected_dtype())?.into(),
            Some(Fed::Value(value)) => value.clone(),
            None => bail!("{}", self.describe_missing(input)),
        };
        if value.dtype() != dtype {
            bail!(
                "the placeholder `{name}` takes {dtype}, but was fed {}; cast the value first",
                value.dtype()
            );
        }
        if !input.shape.may_equal(&value.shape()) {
            bail!("the placeholder `{name}` has the shape {}, but was fed {}", input.shape, value.shape());
        }
        Ok(value)
    }

    pub fn has(&self, placeholder: &Tensor) -> bool {
        self.position(placeholder).is_some()
    }

    fn position(&self, placeholder: &Tensor) -> Option<usize> {
        let by_name = |wanted: Option<&str>| {
            self.0.iter().position(|(key, _)| match key {
                FeedKey::Name(name) => Some(name.as_str()) == wanted,
                FeedKey::Placeholder(tensor) => tensor.id == placeholder.id,
            })
        };
        by_name(Some(placeholder.name())).or_else(|| by_name(placeholder.given_name()))
    }

    fn describe_missing(&self, placeholder: &Tensor) -> String {
        let name = placeholder.given_name().unwrap_or(placeholder.name());
        let keys: Vec<&str> = self.0.iter().map(|(key, _)| key.name()).collect();
        let hint = if keys.is_empty() {
            String::new()
        } else {
            format!(", and the feed has only `{}`", keys.join("`, `"))
        };
        let (dtype, shape) = (placeholder.dtype, &placeholder.shape);
        format!(
            "the placeholder `{name}` ({dtype}, shape {shape}) needs a value{hint}; feed it as in `t.eval(#{{{name}: …}})`"
        )
    }
}
