//! `load` and `save` for the binary formats, where an archive is a map.

use std::path::Path;

use rhai::{Dynamic, Identifier, Map};

use crate::array::Array;
use crate::error::{Error, Result, bail, invalid};
use crate::graph::Tensor;
use crate::io::Format;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{FromScript, describe};

pub fn load(c: &Call, path: &Path, format: Format) -> Result<Dynamic> {
    let dtype = c.optional("dtype")?;
    let tensor = |array: Array| c.label(c.graph().constant(array)).map(Dynamic::from);
    match format {
        Format::Single(format) => tensor(format.read(path, dtype)?),
        Format::Archive(format) => {
            let entry = |(name, array): (String, Array)| Ok((name.into(), tensor(array)?));
            format.read(path, dtype)?.into_iter().map(entry).collect::<Result<Map>>().map(Dynamic::from)
        }
    }
}

pub fn save(c: &Call, path: &Path, format: Format) -> Result<()> {
    match (format, c.read::<Map>(&c.get("value")?)?) {
        (Format::Single(format), None) => {
            let tensor: Tensor = c.get("value")?;
            format.write(path, &c.runtime().evaluate(&tensor)?.convert(tensor.dtype)?)
        }
        (Format::Archive(format), Some(map)) => format.write(path, &members(c, &map)?),
        (Format::Single(_), Some(_)) => {
            Err(Error::file(path, "this kind of file holds one tensor; save a map as .npz or .safetensors"))
        }
        (Format::Archive(_), None) => {
            Err(Error::file(path, "an archive holds named tensors; save a map, such as #{x: t}"))
        }
    }
}

fn members(c: &Call, map: &Map) -> Result<Vec<(String, Array)>> {
    let mut tensors = Vec::new();
    for (name, value) in map {
        match c.read::<Tensor>(value).map_err(|error| invalid!("`{name}`: {error}"))? {
            Some(tensor) => tensors.push(tensor),
            None => bail!("`{name}` must be {}, not {}", Tensor::expected(), describe(value)),
        }
    }
    let member = |((name, tensor), value): ((&Identifier, &Tensor), Option<Array>)| match value {
        Some(value) => Ok((name.to_string(), value.convert(tensor.dtype)?)),
        None => bail!("`{name}` has no value to save; it can only be run"),
    };
    map.keys().zip(&tensors).zip(c.runtime().evaluate_together(&tensors)?).map(member).collect()
}
