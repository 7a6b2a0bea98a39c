//! One declaration gives a function its binding, its options, its help and a tested example.

use std::any::TypeId;
use std::rc::Rc;

use rhai::{Dynamic, EvalAltResult, FnNamespace, FuncRegistration, Module, NativeCallContext, RhaiFunc};

use super::call::Call;
use super::functions::{self, TunerHandle};
use super::report::NOTE;
use crate::error::Result;
use crate::graph::Tensor;
use crate::ops::optimizer::Optimizer;
use crate::session::Session;

pub struct Function {
    /// `name|alias(required, optional?, #{option, option})`. A method starts with its type and a dot, and
    /// a property has no parentheses. An optional parameter may be given as an option too.
    pub signature: &'static str,
    pub help: &'static str,
    /// Code, then ` => ` and its value.
    pub example: &'static str,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    /// Builds a node, which gets a name.
    Op(fn(&Call) -> Result<Tensor>),
    /// The same, but plain numbers alone give a plain number.
    Maths(fn(&Call) -> Result<Tensor>),
    Ops(fn(&Call) -> Result<Vec<Tensor>>),
    Plain(fn(&Call) -> Result<Dynamic>),
}

macro_rules! constructors {
    ($($name:ident $variant:ident $result:ty),*) => {$(
        pub const fn $name(
            signature: &'static str,
            help: &'static str,
            example: &'static str,
            body: fn(&Call) -> Result<$result>,
        ) -> Function {
            Function { signature, help, example, body: Body::$variant(body) }
        }
    )*};
}
constructors!(op Op Tensor, maths Maths Tensor, ops Ops Vec<Tensor>, plain Plain Dynamic);

pub struct Signature {
    pub receiver: Option<&'static str>,
    pub names: Vec<&'static str>,
    /// A method's first is `self`.
    pub params: Vec<&'static str>,
    pub required: usize,
    pub options: Vec<&'static str>,
    pub is_property: bool,
}

impl Function {
    pub fn parse(&self) -> Signature {
        let (head, list) = self.signature.split_once('(').unwrap_or((self.signature, ""));
        let (receiver, names) =
            head.split_once('.').map_or((None, head), |(receiver, names)| (Some(receiver), names));
        let (params, options) = list.split_once("#{").unwrap_or((list, ""));
        let words = |text: &'static str| text.split([',', ' ', '}', ')']).filter(|word| !word.is_empty());
        let params: Vec<&str> = receiver.map(|_| "self").into_iter().chain(words(params)).collect();
        let optional =
            params.iter().filter_map(|param| param.strip_suffix('?')).filter(|param| *param != "feed");
        let name = (!matches!(self.body, Body::Plain(_))).then_some("name");
        Signature {
            receiver,
            names: names.split('|').collect(),
            required: params.iter().filter(|param| !param.ends_with('?')).count(),
            options: optional.chain(words(options)).chain(name).collect(),
            params: params.iter().map(|param| param.trim_end_matches('?')).collect(),
            is_property: list.is_empty(),
        }
    }
}

pub type Native = dyn Fn(&NativeCallContext, &mut [&mut Dynamic]) -> Result<Dynamic, Box<EvalAltResult>>;

/// Adds to an error about shapes where each operand was built.
fn with_origins(mut error: Box<EvalAltResult>, args: &[&mut Dynamic]) -> Box<EvalAltResult> {
    const MOST_NOTES: usize = 4;
    let EvalAltResult::ErrorRuntime(message, _) = &mut *error else { return error };
    let Some(mut text) =
        message.clone().into_string().ok().filter(|text| text.contains("shape") && !text.contains(NOTE))
    else {
        return error;
    };
    let members =
        |arg: &&mut Dynamic| arg.flatten_clone().into_array().unwrap_or_else(|_| vec![arg.flatten_clone()]);
    let operands = args.iter().flat_map(members).filter_map(Dynamic::try_cast::<Tensor>);
    for tensor in operands.take(MOST_NOTES) {
        if let Some(origin) = &tensor.origin {
            text += &format!("{NOTE}`{}`, of shape {}, was built at {origin}", tensor.name(), tensor.shape);
        }
    }
    *message = text.into();
    error
}

/// Registers a function that leaves its first argument as it is. Told otherwise, Rhai would write the
/// receiver of `t[0].f()` back into `t`.
pub fn register(module: &mut Module, name: &str, types: &[TypeId], body: Rc<Native>) {
    let func = move |context: Option<NativeCallContext>, args: &mut [&mut Dynamic]| {
        body(&context.expect("it is registered with a context"), args)
            .map_err(|error| with_origins(error, args))
    };
    let func = RhaiFunc::Pure { func: Rc::new(func), has_context: true, is_pure: true, is_volatile: true };
    FuncRegistration::new(name).with_namespace(FnNamespace::Global).set_into_module_raw(module, types, func);
}

fn receiver_type(name: &str) -> TypeId {
    match name {
        "Tensor" => TypeId::of::<Tensor>(),
        "Session" => TypeId::of::<Rc<Session>>(),
        "Optimizer" => TypeId::of::<Rc<Optimizer>>(),
        "Tuner" => TypeId::of::<TunerHandle>(),
        _ => unreachable!("{name} has no methods"),
    }
}

/// Parameters are dynamic, so Rhai's own functions of the same name keep the plain values that they take.
pub fn register_all(module: &mut Module) {
    for function in functions::all() {
        let signature = Rc::new(function.parse());
        let (parsed, body) = (signature.clone(), function.body);
        let native: Rc<Native> = Rc::new(move |context, args| Call::dispatch(context, &parsed, body, args));
        let mut types = vec![
            TypeId::of::<Dynamic>();
            signature.params.len() + usize::from(!signature.options.is_empty())
        ];
        if let Some(receiver) = signature.receiver {
            types[0] = receiver_type(receiver);
        }
        for name in &signature.names {
            (signature.required..=types.len())
                .for_each(|count| register(module, name, &types[..count], native.clone()));
            if signature.is_property {
                register(module, &format!("get${name}"), &types, native.clone());
            }
            if ["shape", "rank", "size", "dtype"].contains(name) {
                register(module, name, &[TypeId::of::<rhai::Array>()], native.clone());
            }
        }
    }
}
