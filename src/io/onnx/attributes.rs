//! How a rule reads its node's attributes. The reader has refused those that the rule does not declare.

use std::any::Any;
use std::rc::Rc;

use super::node::{Node, clamped};
use super::program::{Attribute, Body, Value};
use super::tensor::dtype_of;
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail, invalid};

/// A type that an attribute can be read as.
pub trait FromAttribute<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

/// Each row is a type, what to call it in errors, and how to read it.
macro_rules! from_attribute {
    ($($type:ty, $expected:literal, $pattern:pat => $read:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            const EXPECTED: &'static str = $expected;

            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                match attribute {
                    $pattern => $read,
                    #[allow(unreachable_patterns, reason = "a row may take any attribute")]
                    _ => None,
                }
            }
        }
    )*};
}

from_attribute! {
    i64, "an integer", Attribute::Int(n) => Some(*n);
    isize, "an integer", Attribute::Int(n) => Some(clamped((*n).into()));
    usize, "an integer that is not negative", Attribute::Int(n) => clamped((*n).into()).try_into().ok();
    bool, "0 or 1", Attribute::Int(n) => matches!(n, 0 | 1).then_some(*n == 1);
    f64, "a float", Attribute::Float(x) => Some(*x);
    &'a str, "a string", Attribute::Text(text) => Some(text);
    &'a [i64], "a list of integers", Attribute::Ints(all) => Some(all);
    Vec<isize>, "a list of integers", Attribute::Ints(all) => Some(all.iter().map(|&n| clamped(n.into())).collect());
    Vec<usize>, "a list of integers that are not negative",
        Attribute::Ints(all) => all.iter().map(|&n| clamped(n.into()).try_into().ok()).collect();
    &'a [f64], "a list of floats", Attribute::Floats(all) => Some(all);
    &'a [String], "a list of strings", Attribute::Texts(all) => Some(all);
    &'a Value, "a tensor", Attribute::Tensor(value) => Some(value);
    &'a Attribute, "anything", any => Some(any);
    &'a Body, "a graph", Attribute::Graph(body) => Some(body);
}

impl<'a> Node<'a> {
    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        debug_assert!(self.step.operator.attributes().any(|known| known == name), "{name} is not declared");
        let Some((_, attribute)) = self.step.attributes.iter().find(|(known, _)| *known == name) else {
            return Ok(None);
        };
        T::from_attribute(attribute).map(Some).ok_or_else(|| invalid!("`{name}` must be {}", T::EXPECTED))
    }

    pub fn get<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.attribute(name)?.ok_or_else(|| invalid!("it lacks the attribute `{name}`"))
    }

    pub fn get_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    /// What a string attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.attribute(name)?.unwrap_or(choices[0].0);
        match choices.iter().find(|(known, _)| *known == given) {
            Some((_, meaning)) => Ok(*meaning),
            None => bail!("the `{name}` \"{given}\" is not supported"),
        }
    }

    /// An attribute that is the number of an element type.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.attribute(name)?.map(dtype_of).transpose()
    }

    /// An attribute of numbers or strings, as a scalar or a vector, or one that is a tensor.
    pub fn constant(&self, name: &'static str) -> Result<Value> {
        if let Some(known) = self.step.constants.borrow().get(name) {
            return Ok(known.clone());
        }
        let integer = |value: &i64| Scalar::Int((*value).into());
        let float = |value: &f64| Scalar::Float(*value);
        let text = |text: &String| Scalar::Text(text.as_str().into());
        let array = match self.get::<&Attribute>(name)? {
            Attribute::Tensor(value) => return Ok(value.clone()),
            Attribute::Int(one) => Array::scalar(DType::I64, integer(one)),
            Attribute::Float(one) => Array::scalar(DType::F32, float(one)),
            Attribute::Text(one) => Array::scalar(DType::Text, text(one)),
            Attribute::Ints(all) => Array::from_scalars(DType::I64, &[all.len()], all.iter().map(integer)),
            Attribute::Floats(all) => Array::from_scalars(DType::F32, &[all.len()], all.iter().map(float)),
            Attribute::Texts(all) => Array::from_scalars(DType::Text, &[all.len()], all.iter().map(text)),
            Attribute::Graph(_) | Attribute::Type => bail!("`{name}` must hold data"),
        };
        let value = Value::Tensor(self.graph().constant(array?));
        self.step.constants.borrow_mut().insert(name, value.clone());
        Ok(value)
    }

    /// What follows from the attributes alone, made once for all the times that the model is applied.
    pub fn prepared<T: Any>(&self, make: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        if self.step.prepared.get().is_none() {
            let made = Rc::new(self.graph().detached(make)?);
            self.step.prepared.get_or_init(|| made);
        }
        let prepared = self.step.prepared.get().and_then(|prepared| prepared.clone().downcast().ok());
        Ok(prepared.expect("a rule prepares one type"))
    }
}
