//! `load` and `save` for the binary formats. A script sees a file of one array as a tensor, and an archive as
//! a map of tensors.

use rhai::{Dynamic, Map};

use super::creation::{constant_map, labelled_constant};
use super::quantised::load_gguf;
use super::sound;
use crate::array::{Array, DType, Kind};
use crate::error::{Result, bail, invalid};
use crate::graph::{Reduction, Tensor};
use crate::io::{DataFile, Format};
use crate::runtime::Runtime;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{FromScript, describe};

pub fn load(c: &Call, file: &DataFile, format: Format) -> Result<Dynamic> {
    let runtime = c.runtime();
    let dtype: Option<DType> = c.optional("dtype")?;
    let convert = |array: Array| match dtype {
        Some(dtype) => cast(runtime, array, dtype),
        None => Ok(array),
    };
    // An archive's token ids, masks and names are no weights, and a float dtype would spoil them.
    let convert_member = |array: Array| match array.dtype().kind() {
        Kind::Text => Ok(array),
        Kind::Bool | Kind::Int if dtype.is_some_and(DType::is_float) => Ok(array),
        _ => convert(array),
    };
    match format {
        Format::Single(format) => labelled_constant(c, format.read(file, convert)?),
        Format::Archive(format) => constant_map(c, format.read(file, &runtime.console, convert_member)?),
        Format::Gguf => load_gguf(c, file.path_on_disk()?, dtype, convert_member),
        Format::Wav => sound::load(c, file, convert),
    }
}

/// [`Array::convert`] by the host's kernels, which use SIMD and all threads.
fn cast(runtime: &Runtime, array: Array, dtype: DType) -> Result<Array> {
    if array.dtype() == dtype || array.len() == 0 {
        return array.convert(dtype);
    }
    let compute = |tensor: Tensor| runtime.calculator.value_of(&tensor)?.to_host();
    let build_and_run = || {
        let stored = runtime.graph.constant(array);
        let converted = stored.cast(dtype)?;
        if dtype.kind() == Kind::Int && stored.dtype != DType::Bool {
            // A cast would wrap or saturate what does not fit.
            for extreme in [Reduction::Min, Reduction::Max] {
                compute(stored.reduce(extreme, None)?)?.convert(dtype)?;
            }
        }
        compute(converted)
    };
    // The script's device and control dependencies are not for this run.
    runtime.graph.with_context(|context| *context = Default::default(), build_and_run)
}

pub fn save(c: &Call, file: &DataFile, format: Format) -> Result<()> {
    match (format, c.read::<Map>(&c.get("value")?)?) {
        (Format::Single(format), None) => {
            let tensor: Tensor = c.get("value")?;
            format.write(file, &c.runtime().evaluate(&tensor)?.convert(tensor.dtype)?)
        }
        (Format::Archive(format), Some(map)) => format.write(file, &evaluate_members(c, &map)?),
        (Format::Wav, map) => sound::save(c, file, map),
        (Format::Gguf, _) => Err(file.error("GGUF files are only read; save a map as .safetensors")),
        (Format::Single(_), Some(_)) => {
            Err(file.error("this kind of file holds one tensor; save a map as .npz or .safetensors"))
        }
        (Format::Archive(_), None) => {
            Err(file.error("an archive holds named tensors; save a map, such as #{x: t}"))
        }
    }
}

/// In the order of the map's keys.
pub fn tensors_of(c: &Call, map: &Map) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for (name, value) in map {
        match c.read::<Tensor>(value).map_err(|error| invalid!("`{name}`: {error}"))? {
            Some(tensor) => tensors.push(tensor),
            None => bail!("`{name}` must be {}, not {}", Tensor::expected(), describe(value)),
        }
    }
    Ok(tensors)
}

fn evaluate_members(c: &Call, map: &Map) -> Result<Vec<(String, Array)>> {
    let tensors = tensors_of(c, map)?;
    let values = c.runtime().evaluate_together(&tensors)?;
    let mut members = Vec::new();
    for ((name, tensor), value) in map.keys().zip(&tensors).zip(values) {
        let Some(value) = value else { bail!("`{name}` has no value to save; it can only be run") };
        members.push((name.to_string(), value.convert(tensor.dtype)?));
    }
    Ok(members)
}
