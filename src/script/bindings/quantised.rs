//! Quantised tensors: `quantize`, and the loading of GGUF files.

use std::path::Path;

use rhai::{Dynamic, Map};

use crate::array::{Array, BlockType, DType, quantize};
use crate::error::{Error, Result, bail};
use crate::graph::{Op, Tensor};
use crate::io::{StoredTensor, gguf_tensors};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("quantize(t, block_type)",
        "Evaluates a tensor, and rounds it to blocks of \"q8_0\" or \"q4_0\", which take 8.5 or 4.5 bits for \
         each element. The result acts as a float32 constant, but stays packed in memory. The last axis must \
         be a multiple of 32.",
        r#"quantize(arange(32.0) - 16, "q4_0")[:4] => [-16.0, -14.0, -14.0, -12.0]"#,
        quantize_tensor),
];

fn unpacked(c: &Call, blocks: Array, block_type: BlockType) -> Result<Tensor> {
    let graph = c.graph();
    graph.build(Op::Unpack(block_type), DType::F32, [graph.constant(blocks)])
}

fn quantize_tensor(c: &Call) -> Result<Tensor> {
    let name: String = c.get("block_type")?;
    let is_named = |block_type: &BlockType| block_type.name().eq_ignore_ascii_case(&name);
    let Some(block_type) = [BlockType::Q8_0, BlockType::Q4_0].into_iter().find(is_named) else {
        bail!("the block type must be \"q8_0\" or \"q4_0\", not {name:?}");
    };
    let tensor = c.tensor("t")?;
    if tensor.dtype.is_complex() || tensor.dtype == DType::Text {
        bail!("it takes real numbers, not {}", tensor.dtype);
    }
    let values = c.runtime().evaluate(&tensor.cast(DType::F32)?)?.convert(DType::F32)?;
    unpacked(c, quantize(&values, block_type)?, block_type)
}

/// `convert` gives an array the `dtype` that was asked for. A quantised tensor has float32 without being unpacked.
pub fn load_gguf(
    c: &Call,
    path: &Path,
    dtype: Option<DType>,
    convert: impl Fn(Array) -> Result<Array>,
) -> Result<Dynamic> {
    let tensor_of = |array: Array, block_type: Option<BlockType>| {
        let Some(block_type) = block_type else { return Ok(c.graph().constant(convert(array)?)) };
        let tensor = unpacked(c, array, block_type)?;
        if dtype.is_none_or(|dtype| dtype == DType::F32) {
            return Ok(tensor);
        }
        let values = c.runtime().calculator.value_of(&tensor)?.to_host()?;
        convert(values).map(|values| c.graph().constant(values))
    };
    let mut map = Map::new();
    for StoredTensor { name, array, block_type } in gguf_tensors(path)? {
        let tensor = tensor_of(array, block_type).map_err(|error| match error {
            Error::Interrupted => error,
            _ => Error::file(path, format!("`{name}`: {error}")),
        })?;
        map.insert(name.into(), Dynamic::from(c.label(tensor)?));
    }
    Ok(map.into())
}
