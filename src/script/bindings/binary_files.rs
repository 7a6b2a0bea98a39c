//! `load` and `save` for the binary formats. A script sees a file of one array as a tensor, and an archive as
//! a map of tensors.

use std::path::Path;

use rhai::{Dynamic, Map};

use super::creation::{constant_map, labelled_constant};
use crate::array::Array;
use crate::error::{Error, Result, bail, invalid};
use crate::graph::Tensor;
use crate::io::Format;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{FromScript, describe};

pub fn load(c: &Call, path: &Path, format: Format) -> Result<Dynamic> {
    let dtype = c.optional("dtype")?;
    match format {
        Format::Single(format) => labelled_constant(c, format.read(path, dtype)?),
        Format::Archive(format) => constant_map(c, format.read(path, dtype)?),
    }
}

pub fn save(c: &Call, path: &Path, format: Format) -> Result<()> {
    match (format, c.read::<Map>(&c.get("value")?)?) {
        (Format::Single(format), None) => {
            let tensor: Tensor = c.get("value")?;
            format.write(path, &c.runtime().evaluate(&tensor)?.convert(tensor.dtype)?)
        }
        (Format::Archive(format), Some(map)) => format.write(path, &evaluate_members(c, &map)?),
        (Format::Single(_), Some(_)) => {
            Err(Error::file(path, "this kind of file holds one tensor; save a map as .npz or .safetensors"))
        }
        (Format::Archive(_), None) => {
            Err(Error::file(path, "an archive holds named tensors; save a map, such as #{x: t}"))
        }
    }
}

fn evaluate_members(c: &Call, map: &Map) -> Result<Vec<(String, Array)>> {
    let mut tensors = Vec::new();
    for (name, value) in map {
        match c.read::<Tensor>(value).map_err(|error| invalid!("`{name}`: {error}"))? {
            Some(tensor) => tensors.push(tensor),
            None => bail!("`{name}` must be {}, not {}", Tensor::expected(), describe(value)),
        }
    }
    let values = c.runtime().evaluate_together(&tensors)?;
    let mut members = Vec::new();
    for ((name, tensor), value) in map.keys().zip(&tensors).zip(values) {
        let Some(value) = value else { bail!("`{name}` has no value to save; it can only be run") };
        members.push((name.to_string(), value.convert(tensor.dtype)?));
    }
    Ok(members)
}
