//! A `Call` is what the body of a declared function is handed. It reads the script's arguments by name, as
//! Rust types, and labels the resulting node with the function's name and operands.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rhai::{Dynamic, FnPtr, FuncArgs, Map, NativeCallContext};
use smallvec::SmallVec;

use super::convert::{FromScript, describe, to_dynamic};
use super::env::Env;
use super::limits;
use super::signature::Signature;
use super::sources::Place;
use super::tree::Structure;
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
    /// Whether a map of options follows `args`.
    has_map: bool,
    /// The tensors that were read from the arguments, which formulas show.
    operands: RefCell<SmallVec<[Tensor; 4]>>,
    /// While plain numbers alone are computed with: the dtype that integers are read as.
    integers_as: Cell<Option<DType>>,
    /// Nodes from this id on were built by this call.
    first_id: u64,
}

fn check_options(signature: &Signature, options: &Map, positional_count: usize) -> Result<()> {
    for key in options.keys().map(|key| key.as_str()) {
        if !signature.options.contains(&key) {
            let hint = near_name(key, signature.options.iter().copied());
            bail!("unknown option `{key}` (it takes {}){hint}", signature.options.join(", "));
        }
        if signature.params[..positional_count].contains(&key) {
            bail!("`{key}` is given twice");
        }
    }
    Ok(())
}

impl<'a> Call<'a> {
    pub(super) fn new(
        env: &'a Rc<Env>,
        context: &'a NativeCallContext<'a>,
        signature: &'a Signature,
        mut args: &'a [&'a mut Dynamic],
    ) -> Result<Call<'a>> {
        let mut options = Map::new();
        let argument_count = args.len();
        if let [rest @ .., last] = args
            && rest.len() >= signature.required
            && !signature.options.is_empty()
        {
            if let Some(map) = last.read_lock::<Map>() {
                options = map.clone();
                args = rest;
            }
            if args.len() > signature.params.len() {
                bail!(
                    "too many arguments; options come last, in a map such as #{{{}: …}}",
                    signature.options[0]
                );
            }
            check_options(signature, &options, args.len())?;
        }
        Ok(Call {
            env,
            context,
            signature,
            args,
            options,
            has_map: args.len() < argument_count,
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

    /// Computes on plain numbers, at the full precision of Rhai's own.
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
        let given_name: Option<String> = match self.options.get("name") {
            Some(name) => Some(self.convert("name", name)?),
            None => None,
        };
        let operands = self.operands.borrow();
        Ok(tensor.labelled(self.signature.names[0], given_name.as_deref(), &*operands, self.first_id))
    }

    pub fn label_all(&self, tensors: Vec<Tensor>) -> Result<Dynamic> {
        tensors.into_iter().map(|tensor| self.label(tensor)).collect()
    }

    /// An argument or option as it was given.
    pub fn raw(&self, name: &str) -> Option<&Dynamic> {
        let position = self.signature.params.iter().position(|param| *param == name);
        debug_assert!(position.is_some() || self.signature.options.contains(&name), "{name} is not declared");
        match position.and_then(|position| self.args.get(position)) {
            Some(arg) => Some(arg),
            None => self.options.get(name),
        }
    }

    /// Which of two names for one argument the call uses.
    pub fn either(&self, usual: &'static str, other: &'static str) -> Result<&'static str> {
        match (self.raw(usual), self.raw(other)) {
            (Some(_), Some(_)) => bail!("`{usual}` and `{other}` mean the same, so give only one"),
            (_, None) => Ok(usual),
            (None, Some(_)) => Ok(other),
        }
    }

    /// [`Call::raw`], where `()` counts as not given.
    fn given(&self, name: &str) -> Option<&Dynamic> {
        self.raw(name).filter(|value| !value.is_unit())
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
        self.given(name).map(|value| self.convert(name, value)).transpose()
    }

    pub fn get_or<T: FromScript>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    /// A tensor argument, which becomes one of the result's operands.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let mut tensor: Tensor = self.get(name)?;
        if let Some(integers) = self.integers_as.get() {
            let dtype = if tensor.dtype.kind() == Kind::Float { DType::F64 } else { integers };
            tensor = tensor.cast(dtype)?;
        }
        self.operands.borrow_mut().push(tensor.clone());
        Ok(tensor)
    }

    pub fn optional_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        self.given(name).map(|_| self.tensor(name)).transpose()
    }

    /// Warns, once for its line, of an argument that is `()` without being written so.
    pub fn warn_of_stray_unit(&self, name: &str) {
        if !self.raw(name).is_some_and(Dynamic::is_unit) {
            return;
        }
        let Some(origin) = self.graph().context().origin.clone() else { return };
        let place = match self.signature.params[..self.args.len()].iter().position(|param| *param == name) {
            Some(position) => Place::FromEnd(self.args.len() - 1 - position + usize::from(self.has_map)),
            None => Place::Key(name.into()),
        };
        if !self.env.sources.has_written_unit(&origin.file, self.context.call_position(), place) {
            let function = self.signature.names[0];
            let warning = format_args!(
                "{origin}: {function}: `{name}` is (), as a misspelt map key would be, and so is left out; \
                 write () in the call if that is meant"
            );
            self.runtime().console.warn_once(&format!("{origin} {name}"), warning);
        }
    }

    /// A tensor argument that defaults to a plain number.
    pub fn tensor_or(&self, name: &str, default: impl Into<Dynamic>) -> Result<Tensor> {
        match self.optional_tensor(name)? {
            Some(tensor) => Ok(tensor),
            None => self.convert(name, &default.into()),
        }
    }

    pub fn tensors(&self, name: &str) -> Result<Vec<Tensor>> {
        let tensors: Vec<Tensor> = self.get(name)?;
        self.note_operands(&tensors);
        Ok(tensors)
    }

    pub fn note_operands(&self, tensors: &[Tensor]) {
        self.operands.borrow_mut().extend(tensors.iter().cloned());
    }

    /// Calls the closure that was passed as `name`.
    pub fn invoke(&self, name: &str, args: impl FuncArgs) -> Result<Dynamic> {
        self.call_closure(&self.get(name)?, args)
    }

    /// The result of a closure that takes no arguments, or any other value as it is.
    pub fn value_or_result(&self, value: &Dynamic) -> Result<Dynamic> {
        let closure = value.read_lock::<FnPtr>().map(|closure| closure.clone());
        closure.map_or_else(|| Ok(value.clone()), |closure| self.call_closure(&closure, ()))
    }

    fn call_closure(&self, closure: &FnPtr, args: impl FuncArgs) -> Result<Dynamic> {
        let result = closure.call_within_context(self.context, args);
        self.env.note_origin(self.context);
        result.map_err(|error| self.env.errors.wrap(error))
    }

    /// Calls a closure that builds a graph on stand-ins. Even in eager mode, nothing runs meanwhile.
    pub fn invoke_lazily(&self, name: &str, args: Vec<Dynamic>) -> Result<Dynamic> {
        let was_eager = self.runtime().is_eager.replace(false);
        let result =
            self.graph().with_context(|context| context.is_eager = false, || self.invoke(name, args));
        self.runtime().is_eager.set(was_eager);
        result
    }

    /// The same for a loop's closure, whose nodes are no part of a `recompute` around the loop.
    pub fn invoke_for_loop(&self, name: &str, args: Vec<Dynamic>) -> Result<Dynamic> {
        self.graph().with_context(|context| context.region = None, || self.invoke_lazily(name, args))
    }

    /// Labels the results of the call, and nests them.
    pub fn label_tree(&self, structure: &Structure, results: Vec<Tensor>) -> Result<Dynamic> {
        let labelled: Vec<Tensor> =
            results.into_iter().map(|result| self.label(result)).collect::<Result<_>>()?;
        Ok(structure.rebuild(&mut labelled.into_iter()))
    }

    pub fn context(&self) -> &NativeCallContext<'_> {
        self.context
    }
}
