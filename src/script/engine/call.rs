//! One call of a declared function: its arguments by name, and the labelling of its result.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rhai::{Dynamic, FnPtr, FuncArgs, Map, NativeCallContext};

use super::convert::{FromScript, describe, to_dynamic};
use super::env::Env;
use super::limits;
use super::signature::Signature;
use crate::array::{Array, DType, Kind};
use crate::error::{Result, bail, invalid, near_name};
use crate::graph::{Graph, Tensor};
use crate::runtime::Runtime;

pub struct Call<'a> {
    pub env: &'a Rc<Env>,
    context: &'a NativeCallContext<'a>,
    signature: &'a Signature,
    args: &'a [&'a mut Dynamic],
    options: Map,
    /// The tensors that were read from the arguments, which formulas show.
    operands: RefCell<Vec<Tensor>>,
    /// While plain numbers alone are computed with: the dtype that integers are read as.
    integers_as: Cell<Option<DType>>,
    first_id: u64,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        env: &'a Rc<Env>,
        context: &'a NativeCallContext<'a>,
        signature: &'a Signature,
        mut args: &'a [&'a mut Dynamic],
    ) -> Result<Call<'a>> {
        let mut options = Map::new();
        if let [rest @ .., last] = args
            && rest.len() >= signature.required
            && !signature.options.is_empty()
        {
            match last.read_lock::<Map>() {
                Some(map) => (options, args) = (map.clone(), rest),
                None if rest.len() < signature.params.len() => {}
                None if rest.len() > 1
                    && args[1..].iter().all(|arg| arg.is_int())
                    && matches!(signature.params[..], [_, "shape" | "perm" | "reps"]) =>
                {
                    let items: Vec<String> = args[1..].iter().map(|arg| arg.to_string()).collect();
                    bail!("`{}` is one array: [{}]", signature.params[1], items.join(", "))
                }
                None => bail!(
                    "too many arguments; options come last, in a map such as #{{{}: …}}",
                    signature.options[0]
                ),
            }
        }
        for key in options.keys().map(|key| key.as_str()) {
            if !signature.options.contains(&key) {
                let hint = near_name(key, signature.options.iter().copied());
                bail!("unknown option `{key}` (it takes {}){hint}", signature.options.join(", "));
            }
            if signature.params[..args.len()].contains(&key) {
                bail!("`{key}` is given twice");
            }
        }
        Ok(Call {
            env,
            context,
            signature,
            args,
            options,
            operands: RefCell::default(),
            integers_as: Cell::new(None),
            first_id: env.runtime.graph.next_id(),
        })
    }

    pub fn runtime(&self) -> &Runtime {
        &self.env.runtime
    }

    pub fn graph(&self) -> &Graph {
        &self.env.runtime.graph
    }

    pub(super) fn has_only_numbers(&self) -> bool {
        self.args.iter().all(|arg| arg.is_int() || arg.is_float() || arg.is_bool())
    }

    pub(super) fn check_growth(&self, result: &Tensor) -> Result<()> {
        limits::check_growth(result, &self.operands.borrow())
    }

    /// At the full precision of Rhai's own numbers.
    pub(super) fn calculate(&self, build: fn(&Call) -> Result<Tensor>) -> Result<Dynamic> {
        let build_with = |integers| {
            self.integers_as.set(Some(integers));
            build(self)
        };
        let mut result = build_with(DType::I64)?;
        if result.dtype == DType::F32 {
            result = build_with(DType::F64)?;
        }
        to_dynamic(&self.runtime().calculator.value_of(&result)?.to_host()?)
    }

    /// Makes a node the user-level result of this call.
    pub fn label(&self, tensor: Tensor) -> Result<Tensor> {
        let given = self.options.get("name").map(|name| self.convert::<String>("name", name)).transpose()?;
        Ok(tensor.labelled(
            self.signature.names[0],
            given.as_deref(),
            self.operands.borrow().clone(),
            self.first_id,
        ))
    }

    pub fn label_all(&self, tensors: Vec<Tensor>) -> Result<Dynamic> {
        tensors
            .into_iter()
            .map(|tensor| self.label(tensor).map(Dynamic::from))
            .collect::<Result<Vec<_>>>()
            .map(Dynamic::from)
    }

    /// An argument or option as it was given.
    pub fn raw(&self, name: &str) -> Option<&Dynamic> {
        let position = self.signature.params.iter().position(|param| *param == name);
        debug_assert!(position.is_some() || self.signature.options.contains(&name), "{name} is not declared");
        position
            .and_then(|position| self.args.get(position))
            .map(|arg| &**arg)
            .or_else(|| self.options.get(name))
    }

    /// Any value of the script's as a `T`, or `None` if it is of another type.
    pub fn read<T: FromScript>(&self, value: &Dynamic) -> Result<Option<T>> {
        T::from_script(value, self.runtime())
    }

    /// The values of a tensor argument, computed now.
    pub fn evaluate(&self, name: &str) -> Result<Array> {
        self.runtime().evaluate(&self.get(name)?)
    }

    fn convert<T: FromScript>(&self, name: &str, value: &Dynamic) -> Result<T> {
        self.read(value)?
            .ok_or_else(|| invalid!("`{name}` must be {}, not {}", T::expected(), describe(value)))
    }

    pub fn get<T: FromScript>(&self, name: &str) -> Result<T> {
        self.convert(name, self.raw(name).unwrap_or(&Dynamic::UNIT))
    }

    /// `()` counts as not given.
    pub fn optional<T: FromScript>(&self, name: &str) -> Result<Option<T>> {
        self.raw(name).filter(|value| !value.is_unit()).map(|value| self.convert(name, value)).transpose()
    }

    pub fn get_or<T: FromScript>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// A tensor argument, which becomes one of the result's operands.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let mut tensor: Tensor = self.get(name)?;
        if let Some(integers) = self.integers_as.get() {
            tensor = tensor.cast(if tensor.dtype.kind() == Kind::Float { DType::F64 } else { integers })?;
        }
        self.operands.borrow_mut().push(tensor.clone());
        Ok(tensor)
    }

    pub fn optional_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.raw(name).filter(|value| !value.is_unit()).map(|_| self.tensor(name)).transpose()
    }

    /// A tensor argument that defaults to a plain number.
    pub fn tensor_or(&self, name: &str, default: impl Into<Dynamic>) -> Result<Tensor> {
        self.optional_tensor(name)?.map_or_else(|| self.convert(name, &default.into()), Ok)
    }

    pub fn tensors(&self, name: &str) -> Result<Vec<Tensor>> {
        let tensors: Vec<Tensor> = self.get(name)?;
        self.operands.borrow_mut().extend(tensors.iter().cloned());
        Ok(tensors)
    }

    /// Calls the closure that was passed as `name`.
    pub fn invoke(&self, name: &str, args: impl FuncArgs) -> Result<Dynamic> {
        let result = self.get::<FnPtr>(name)?.call_within_context(self.context, args);
        self.env.note_origin(self.context);
        result.map_err(|error| self.env.errors.wrap(error))
    }

    pub fn context(&self) -> &NativeCallContext<'_> {
        self.context
    }
}
