//! Writes a graph as an ONNX model.
//!
//! | Module | Its job |
//! |---|---|
//! | `translate`, `freeze` | walk the graph, and stop at what is stored as a value |
//! | `rules`, and the modules that it calls | give each primitive its ONNX operators; `patterns` finds whole layers |
//! | `wire`, `layout`, `builder` | what those rules are written in |
//! | `scopes`, `assemble` | drop what is not needed, and make the messages |

mod assemble;
mod builder;
mod control;
mod convolution;
mod elementwise;
mod fourier;
mod freeze;
mod indexing;
mod layout;
mod patterns;
mod reductions;
mod rules;
mod scopes;
mod special;
mod translate;
mod wire;

use std::path::Path;

use assemble::{Assembly, NamedPort};
use builder::{Builder, Port};
use prost::Message;
use translate::Translator;

use super::proto::tensor_proto::DataLocation;
use super::proto::{ModelProto, OperatorSetIdProto, StringStringEntryProto, TensorProto};
use super::tensor::{data_type, from_array};
use crate::array::{Array, DType};
use crate::error::{Error, Result, bail};
use crate::files::write_atomically;
use crate::graph::Tensor;
use crate::io::source::Endian;
use crate::runtime::Runtime;

/// The opset and its version of the format. Older runtimes can read a model that needs none of the newer operators.
const USUAL_VERSIONS: (i64, i64) = (20, 9);
const NEWER_VERSIONS: (i64, i64) = (26, 13);
const NEWER_OPERATORS: [&str; 2] = ["BitCast", "CumProd"];

const MAX_PROTOBUF_BYTES: usize = i32::MAX as usize;
/// Shape inference reads small tensors, and only from the model's own file.
const MIN_EXTERNAL_BYTES: usize = 1024;
/// ONNX asks for offsets that a runtime can map.
const EXTERNAL_ALIGNMENT: usize = 4096;

/// The weights go to a second file if `is_external` says so, or if it is `None` and one file cannot hold them.
pub fn save(
    runtime: &Runtime,
    path: &Path,
    outputs: &[(String, Tensor)],
    is_external: Option<bool>,
) -> Result<()> {
    let Assembly { mut graph, weights, operators } =
        runtime.graph.detached(|| translate(runtime, outputs))?;
    let is_newer = NEWER_OPERATORS.iter().any(|name| operators.contains(name));
    let (opset, ir_version) = if is_newer { NEWER_VERSIONS } else { USUAL_VERSIONS };

    // Generous, for each tensor's name and shape and for the model's own fields.
    let stored_len = |(name, array): &(String, Array)| name.len() + array.bytes().len() + 512;
    let len = graph.encoded_len() + weights.iter().map(stored_len).sum::<usize>();
    let is_external = is_external.unwrap_or(len > MAX_PROTOBUF_BYTES);
    if len > MAX_PROTOBUF_BYTES && !is_external {
        bail!("the model takes {len} bytes, and one ONNX file holds at most 2 GB; leave out `external_data`");
    }
    let goes_outside = |(_, array): &(String, Array)| {
        is_external && array.bytes().len() >= MIN_EXTERNAL_BYTES && array.dtype() != DType::Text
    };
    let (outside, inside): (Vec<_>, Vec<_>) = weights.into_iter().partition(goes_outside);
    graph.initializer = inside.into_iter().map(|(name, array)| from_array(&name, &array)).collect();
    if !outside.is_empty() {
        graph.initializer.extend(write_external(path, &outside)?);
    }
    let model = ModelProto {
        ir_version: Some(ir_version),
        opset_import: vec![OperatorSetIdProto { domain: Some(String::new()), version: Some(opset) }],
        producer_name: Some("tensorsh".into()),
        producer_version: Some(env!("CARGO_PKG_VERSION").into()),
        graph: Some(graph),
        ..ModelProto::default()
    };
    write_atomically(path, |file| file.write_all(&model.encode_to_vec()))
}

fn translate(runtime: &Runtime, outputs: &[(String, Tensor)]) -> Result<Assembly> {
    if outputs.is_empty() {
        bail!("a model needs an output; give a map such as #{{y: y}}");
    }
    if let Some((name, _)) = outputs.iter().find(|(_, tensor)| !tensor.has_value) {
        bail!("`{name}` has no value to save; it can only be run");
    }
    let builder = Builder::default();
    let mut translator = Translator::new(&builder);
    translator.translate(&Vec::from_iter(outputs.iter().map(|(_, tensor)| tensor.clone())))?;
    let inputs =
        Vec::from_iter(translator.placeholders.iter().map(|input| (input.name().to_owned(), input.clone())));
    check_names(&inputs, outputs)?;

    // An unknown extent is named after its input and axis, also in an output that is known to have it.
    let mut dim_names = Vec::new();
    for (name, input) in &inputs {
        let extents = translator.get(input).dims.iter().enumerate();
        dim_names.extend(extents.map(|(axis, &extent)| (extent, format!("{name}_{axis}"))));
    }
    let dim_name = |extent| dim_names.iter().find(|(known, _)| known == extent).map(|(_, name)| name.clone());
    let named = |(name, tensor): &(String, Tensor)| NamedPort {
        name: name.clone(),
        port: Port::of(tensor, translator.wire(tensor)),
        dim_names: translator.get(tensor).dims.iter().map(dim_name).collect(),
    };
    let inputs = Vec::from_iter(inputs.iter().map(named));
    let outputs = Vec::from_iter(outputs.iter().map(named));
    assemble::assemble(builder.nodes.take(), &inputs, &outputs, runtime)
}

fn check_names(inputs: &[(String, Tensor)], outputs: &[(String, Tensor)]) -> Result<()> {
    let mut names = Vec::from_iter(inputs.iter().chain(outputs).map(|(name, _)| name));
    names.sort();
    if names[0].is_empty() {
        bail!("an input or an output of an ONNX model cannot have an empty name");
    }
    if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        bail!("`{}` is the name of an input, so an output needs another", pair[0]);
    }
    Ok(())
}

/// Writes the tensors beside the model, and gives the messages that point to them.
fn write_external(model: &Path, weights: &[(String, Array)]) -> Result<Vec<TensorProto>> {
    let Some(name) = model.file_name().and_then(|name| name.to_str()) else {
        return Err(Error::file(model, "a model with external data needs a file name in UTF-8"));
    };
    let location = format!("{name}.data");
    let mut tensors = Vec::new();
    write_atomically(&model.with_file_name(&location), |file| {
        let mut end: usize = 0;
        for (name, array) in weights {
            let bytes = Endian::Little.bytes_of(array);
            let offset = end.next_multiple_of(EXTERNAL_ALIGNMENT);
            file.write_all(&[0; EXTERNAL_ALIGNMENT][..offset - end])?;
            file.write_all(&bytes)?;
            end = offset + bytes.len();
            let entries = [
                ("location", location.clone()),
                ("offset", offset.to_string()),
                ("length", bytes.len().to_string()),
            ];
            tensors.push(TensorProto {
                name: Some(name.clone()),
                dims: array.dims().iter().map(|&extent| extent as i64).collect(),
                data_type: Some(data_type(array.dtype()).into()),
                data_location: Some(DataLocation::External.into()),
                external_data: entries
                    .map(|(key, value)| StringStringEntryProto { key: Some(key.into()), value: Some(value) })
                    .into(),
                ..TensorProto::default()
            });
        }
        Ok(())
    })?;
    Ok(tensors)
}
