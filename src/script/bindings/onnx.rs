//! `load_onnx`, the model that it gives, and `save_onnx`.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use rhai::{Dynamic, Map, Module};

use super::binary_files::tensors_of;
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::io::onnx::{Model, Trainable, Value, export};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{FromScript, describe};
use crate::script::engine::declaration::{self, Function, Native, plain};

/// Starts an example with a model that doubles its input.
macro_rules! with_model {
    ($rest:literal) => {
        concat!(r#"let x = placeholder("float32", [()]); save_onnx("m.onnx", #{y: 2 * x}); "#, $rest)
    };
}

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("load_onnx(path, #{trainable})",
        "The model in an ONNX file. With `trainable: true` its float weights are variables, other than scalars, \
         settings and batch norm's statistics. `trainable` may also be an array of the names of weights, or of layers, \
         such as \"encoder.layer.5\".",
        with_model!(r#"type_of(load_onnx("m.onnx")) => "Model""#),
        load),
    plain("save_onnx(path, outputs, #{external_data})",
        "Writes the graph of a map of tensors as an ONNX model, with its placeholders as inputs and its variables \
         frozen. With `external_data`, or past 2 GB, the weights go to a second file, whose name ends in `.data`.",
        with_model!(r#"file_exists("m.onnx") => true"#),
        save),
    plain("Model.inputs",
        "The names of the inputs that `apply` needs.",
        with_model!(r#"load_onnx("m.onnx").inputs.len() => 1"#),
        |c| Ok(this(c)?.input_names().map(String::from).collect())),
    plain("Model.outputs",
        "The names of the outputs, in the model's order.",
        with_model!(r#"load_onnx("m.onnx").outputs => ["y"]"#),
        |c| Ok(this(c)?.outputs.iter().cloned().collect())),
    plain("Model.weights",
        "A map of the model's stored tensors. They cannot be replaced, but a trainable one can be assigned.",
        with_model!(r#"type_of(load_onnx("m.onnx").weights) => "map""#),
        weights),
    plain("Model.apply(inputs)",
        "A map of the outputs for a map of inputs. They are ordinary tensors, which fuse and have gradients. Plain \
         values and narrower integers take an input's dtype. A sequence is an array of tensors.",
        with_model!(r#"let m = load_onnx("m.onnx"); let given = #{}; given[m.inputs[0]] = [1, 2]; m.apply(given).y => [2.0, 4.0]"#),
        apply),
];

/// With no setter, Rhai would make `model.weights.w = t` change a copy of the map, in silence. It also calls the
/// setter after `model.weights.w.trainable = false`, with the same tensors.
pub fn register(module: &mut Module) {
    let set_weights: Rc<Native> = Rc::new(|_, args| {
        let model = args[0].clone_cast::<Rc<Model>>();
        let is_own = |name: &str, weight: &Dynamic| {
            let own = model.weights.get(name).zip(weight.read_lock::<Tensor>());
            own.is_some_and(|(own, weight)| own.id == weight.id)
        };
        match args[1].read_lock::<Map>() {
            Some(map)
                if map.len() == model.weights.len()
                    && map.iter().all(|(name, weight)| is_own(name, weight)) =>
            {
                Ok(Dynamic::UNIT)
            }
            _ => Err("a model's weights cannot be replaced; load it with `trainable`, and write \
                      `run(model.weights[name].assign(value))`"
                .into()),
        }
    });
    declaration::register(
        module,
        "set$weights",
        &[TypeId::of::<Rc<Model>>(), TypeId::of::<Dynamic>()],
        set_weights,
    );
}

fn this(c: &Call) -> Result<Rc<Model>> {
    Ok(c.get::<Dynamic>("self")?.cast())
}

fn load(c: &Call) -> Result<Dynamic> {
    let given = c.get_or("trainable", Dynamic::FALSE)?;
    let trainable = match (given.as_bool(), c.read::<Vec<String>>(&given)?) {
        (Ok(true), _) => Trainable::Usual,
        (Ok(false), _) => Trainable::Named(BTreeSet::new()),
        (_, Some(names)) => Trainable::Named(names.into_iter().collect()),
        _ => bail!("`trainable` must be true, false or an array of names, not {}", describe(&given)),
    };
    Ok(Dynamic::from(Rc::new(Model::open(&c.get::<PathBuf>("path")?, c.graph(), &trainable)?)))
}

fn save(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    let outputs: Map = c.get("outputs")?;
    let names = outputs.keys().map(ToString::to_string);
    let outputs: Vec<_> = names.zip(tensors_of(c, &outputs)?).collect();
    export::save(c.runtime(), &path, &outputs, c.optional("external_data")?).map(Dynamic::from)
}

fn weights(c: &Call) -> Result<Dynamic> {
    let entry = |(name, weight): (&String, &Tensor)| (name.into(), Dynamic::from(weight.clone()));
    Ok(this(c)?.weights.iter().map(entry).collect::<Map>().into())
}

fn input<T: FromScript>(c: &Call, name: &str, value: &Dynamic) -> Result<T> {
    let read = c.read(value).map_err(|error| invalid!("the input `{name}`: {error}"))?;
    read.ok_or_else(|| invalid!("the input `{name}` must be {}, not {}", T::expected(), describe(value)))
}

fn apply(c: &Call) -> Result<Dynamic> {
    let model = this(c)?;
    let mut given = BTreeMap::new();
    for (name, value) in c.get::<Map>("inputs")? {
        let value = if value.is_unit() {
            Value::Nothing
        } else if model.takes_sequence(&name) {
            Value::Sequence(input(c, &name, &value)?)
        } else {
            Value::Tensor(input(c, &name, &value)?)
        };
        given.insert(name.to_string(), value);
    }
    let mut outputs = Map::new();
    for (name, value) in model.outputs.iter().zip(model.apply(c.runtime(), given)?) {
        let output = match value {
            Value::Tensor(tensor) | Value::Widened(tensor, _) => Dynamic::from(result(c, tensor, name)),
            Value::Sequence(items) => items.into_iter().map(|item| result(c, item, name)).collect(),
            Value::Nothing => Dynamic::UNIT,
        };
        outputs.insert(name.into(), output);
    }
    Ok(outputs.into())
}

/// An output under its own name.
fn result(c: &Call, tensor: Tensor, name: &str) -> Tensor {
    let operands = [tensor.clone()];
    tensor.labelled("identity", Some(name), operands, c.graph().next_id())
}
