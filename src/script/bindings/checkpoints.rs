//! Saves all variables and the random state as a checkpoint, and restores them. A restore checks everything
//! before it changes anything. The file's format is in `io`.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use rhai::Dynamic;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::array::{DeviceId, Value};
use crate::error::{Error, Result, bail, invalid, near_name};
use crate::graph::{Op, RandomState, Tensor};
use crate::io::Checkpoint;
use crate::ops::optimizer::SavedSlots;
use crate::ops::state;
use crate::runtime::Runtime;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe, map_of};
use crate::script::engine::declaration::{Function, plain};
use crate::world;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("save_variables(path, #{only})",
        "Writes every variable, an optimizer's too, and the random state as a safetensors file. `only` lists the \
         variables to write, or their names.",
        concat!(r#"let w = variable([1, 2], #{name: "w"}); save_variables("w.safetensors"); "#,
                r#"load("w.safetensors").w => [1, 2]"#),
        save),
    plain("restore_variables(path, #{strict})",
        "Gives each variable the value saved under its name, and resumes the random state. Build the model \
         first. A mismatch is an error, and restores nothing. With `strict: false` it restores the variables that \
         the file has, and gives the names that are `missing` from it and those that are `unexpected` in it, as a map.",
        concat!(r#"let w = variable(1); save_variables("w.safetensors"); run(w.assign(5)); "#,
                r#"restore_variables("w.safetensors"); w => 1"#),
        restore),
];

/// The optimizers' state in the checkpoint that was last restored, for slots that are yet to be made.
#[derive(Default)]
pub struct PendingSlots(pub RefCell<Option<SavedSlots>>);

/// The live variables, or those that `only` lists.
fn chosen_variables(c: &Call) -> Result<Vec<Tensor>> {
    let mut variables = c.graph().live_variables();
    let Some(OneOrMore(only)) = c.optional::<OneOrMore<Dynamic>>("only")? else { return Ok(variables) };
    if only.is_empty() {
        bail!("`only` lists no variable");
    }
    let by_name: FxHashMap<&str, u64> =
        variables.iter().map(|variable| (variable.name(), variable.id)).collect();
    let id_of = |item: &Dynamic| match (c.read::<String>(item)?, item.read_lock::<Tensor>()) {
        (Some(name), _) => by_name.get(name.as_str()).copied().ok_or_else(|| {
            invalid!("there is no variable `{name}`{}", near_name(&name, by_name.keys().copied()))
        }),
        (_, Some(tensor)) if tensor.op == Op::Variable => Ok(tensor.id),
        _ => bail!("`only` lists variables or their names, and {} is neither", describe(item)),
    };
    let ids: FxHashSet<u64> = only.iter().map(id_of).collect::<Result<_>>()?;
    variables.retain(|variable| ids.contains(&variable.id));
    Ok(variables)
}

fn distinct(variables: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if variables.is_empty() {
        bail!("there are no variables; build the model first");
    }
    let mut names = FxHashSet::default();
    if let Some(duplicate) = variables.iter().find(|variable| !names.insert(variable.name().to_owned())) {
        bail!("two variables are named `{}`; give each a `name` of its own", duplicate.name());
    }
    Ok(variables)
}

fn save(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    let runtime = c.runtime();
    let variables = distinct(chosen_variables(c)?)?;
    let mut arrays = Vec::new();
    let mut untrained = Vec::new();
    for variable in &variables {
        arrays.push((variable.name().to_owned(), runtime.evaluate(variable)?));
        if !variable.is_trainable() {
            untrained.push(variable.name());
        }
    }
    Checkpoint::write(&path, &arrays, &untrained, &RandomState::of(&runtime.graph, world::rank()))?;
    Ok(Dynamic::UNIT)
}

fn restore(c: &Call) -> Result<Dynamic> {
    let path: PathBuf = c.get("path")?;
    let runtime = &c.env.runtime;
    let is_strict = c.get_or("strict", true)?;
    let variables = distinct(runtime.graph.live_variables())?;
    // All that can fail comes first, so that no variable has changed when it does.
    let unrestored = |error| Error::file(&path, format!("nothing was restored: {error}"));
    let mut checkpoint = Checkpoint::open(&path).map_err(unrestored)?;
    let (variables, missing): (Vec<Tensor>, Vec<Tensor>) =
        variables.into_iter().partition(|variable| checkpoint.variables.contains(variable.name()));
    let found: FxHashSet<&str> = variables.iter().map(|variable| variable.name()).collect();
    let mut unexpected = checkpoint.variables.names();
    unexpected.retain(|name| !found.contains(name.as_str()));
    if is_strict {
        check_names(&checkpoint, &missing, &unexpected).map_err(unrestored)?;
    }
    let values = read_values(runtime, &mut checkpoint, &variables).map_err(unrestored)?;

    for (variable, saved) in variables.iter().zip(values) {
        variable.set_value(saved);
    }
    if let Some(random) = checkpoint.random.take() {
        let is_own = world::size() == 1 || world::rank() == random.rank;
        random.restore(&runtime.graph, is_own);
    }
    let pending = pending_slots(runtime.clone(), path, checkpoint, &variables);
    c.env.state::<PendingSlots>().0.replace(pending);
    if is_strict {
        return Ok(Dynamic::UNIT);
    }
    let missing = missing.iter().map(|variable| variable.name().to_owned()).collect();
    Ok(map_of([("missing", missing), ("unexpected", unexpected.into())]).into())
}

fn check_names(checkpoint: &Checkpoint, missing: &[Tensor], unexpected: &[String]) -> Result<()> {
    if let Some(variable) = missing.first() {
        let name = variable.name();
        let hint = match variable.given_name().filter(|given| checkpoint.variables.contains(given)) {
            Some(given) if name.starts_with(given) => {
                format!(", which got its suffix because the name `{given}` was used before")
            }
            _ => near_name(name, unexpected.iter().map(String::as_str)),
        };
        bail!("it holds no variable `{name}`{hint}");
    }
    // A script that only predicts has no use for an optimizer's state or a step count.
    if let Some(name) = unexpected.iter().find(|name| !checkpoint.untrained.contains(name)) {
        bail!("it holds `{name}`, but there is no variable of that name");
    }
    Ok(())
}

fn read_values(runtime: &Runtime, checkpoint: &mut Checkpoint, variables: &[Tensor]) -> Result<Vec<Value>> {
    for variable in variables {
        check_match(checkpoint, variable)?;
    }
    variables.iter().map(|variable| read_value(runtime, checkpoint, variable)).collect()
}

fn check_match(checkpoint: &Checkpoint, variable: &Tensor) -> Result<()> {
    let (dtype, dims) = checkpoint.variables.dtype_and_dims(variable.name())?;
    if dtype != variable.dtype || variable.shape.dims().is_none_or(|own| own[..] != dims[..]) {
        bail!(
            "the variable `{}` is {} of shape {}, but was saved as {dtype} of shape {dims:?}",
            variable.name(),
            variable.dtype,
            variable.shape
        );
    }
    Ok(())
}

/// The saved value, on the device that holds the variable now.
fn read_value(runtime: &Runtime, checkpoint: &mut Checkpoint, variable: &Tensor) -> Result<Value> {
    let saved = Value::from(checkpoint.variables.read(variable.name())?);
    match variable.stored().map(|value| value.buffer.home()) {
        None | Some(DeviceId::HOST) => Ok(saved),
        Some(device) => runtime.session.value_of(&state::to_device(&runtime.graph.constant(saved), device)?),
    }
}

/// An optimizer makes its state at its first `minimize`, which may be still to come. The file stays open
/// for that, so that a script that only predicts never reads the state.
fn pending_slots(
    runtime: Rc<Runtime>,
    path: PathBuf,
    mut checkpoint: Checkpoint,
    restored: &[Tensor],
) -> Option<SavedSlots> {
    let mut pending: FxHashSet<String> = checkpoint.untrained.drain(..).collect();
    for variable in restored {
        pending.remove(variable.name());
    }
    if pending.is_empty() {
        return None;
    }
    let restored_at = runtime.graph.next_id();
    Some(Box::new(move |slot, owners| {
        if owners.iter().any(|&id| id >= restored_at) || !pending.remove(slot.name()) {
            return Ok(None);
        }
        let saved = check_match(&checkpoint, slot).and_then(|()| read_value(&runtime, &mut checkpoint, slot));
        saved.map(Some).map_err(|error| Error::file(&path, error))
    }))
}
