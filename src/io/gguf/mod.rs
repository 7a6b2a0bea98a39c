//! Reads GGUF files of versions 2 and 3. The file is mapped, and each tensor is a view of its bytes there.

mod header;

use std::collections::HashSet;
use std::path::Path;

use bytes::Bytes;
use header::{Parser, TensorInfo};
use serde_json::{Map, Value};

use super::source::map_file;
use crate::array::{Array, BlockType, DType, Dims, element_count};
use crate::error::{Error, Result, bail, invalid};

const DEFAULT_ALIGNMENT: u64 = 32;

/// The types that can be read, by their numbers.
const PLAIN_TYPES: [(u32, DType); 8] = [
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
];
const BLOCK_TYPES: [(u32, BlockType); 8] = [
    (2, BlockType::Q4_0),
    (3, BlockType::Q4_1),
    (6, BlockType::Q5_0),
    (7, BlockType::Q5_1),
    (8, BlockType::Q8_0),
    (12, BlockType::Q4_K),
    (13, BlockType::Q5_K),
    (14, BlockType::Q6_K),
];

/// The others, for errors to name.
#[rustfmt::skip]
const OTHER_TYPES: [(u32, &str); 16] = [
    (9, "Q8_1"), (10, "Q2_K"), (11, "Q3_K"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"),
    (20, "IQ4_NL"), (21, "IQ3_S"), (22, "IQ2_S"), (23, "IQ4_XS"), (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"),
];

pub struct StoredTensor {
    pub name: String,
    /// Its elements, or with a block type the bytes of each row's blocks.
    pub array: Array,
    pub block_type: Option<BlockType>,
}

/// It looks at no tensor, so it also reads a file with types that are unknown here.
pub fn gguf_metadata(path: &Path) -> Result<Value> {
    let read = || Ok(Parser::start(&map_file(path)?)?.1.into());
    read().map_err(|error: Error| Error::file(path, error))
}

pub fn gguf_tensors(path: &Path) -> Result<Vec<StoredTensor>> {
    map_file(path).and_then(|file| tensors_in(&file)).map_err(|error| Error::file(path, error))
}

fn tensors_in(file: &Bytes) -> Result<Vec<StoredTensor>> {
    let (mut parser, metadata) = Parser::start(file)?;
    let alignment = alignment(&metadata)?;
    let mut infos = parser.tensors()?;
    let data_start = (file.len() - parser.rest.len()).next_multiple_of(alignment);
    // An empty tensor has the offset of the one after it.
    infos.sort_by_key(|info| (info.offset, !info.dims.contains(&0)));

    let mut names = HashSet::new();
    let mut tensors = Vec::new();
    let mut offset = 0;
    for info in &infos {
        let name = &info.name;
        if !names.insert(name) {
            bail!("it has two tensors named `{name}`");
        }
        let in_tensor = |error| invalid!("`{name}`: {error}");
        let (dtype, dims, block_type) = storage_of(info).map_err(in_tensor)?;
        // Only padding lies between tensors, so a wrong shape or type shows at the next one.
        if info.offset != offset as u64 {
            bail!(
                "it is damaged: `{name}` claims the offset {}, but the tensors before it end at {offset}",
                info.offset
            );
        }
        let start = data_start + offset;
        let len = element_count(&dims).map_err(in_tensor)?.saturating_mul(dtype.width());
        let held = file.len().saturating_sub(start);
        if len > held {
            bail!("`{name}` takes {len} bytes, but the file has {held} for it; it may be only partly copied");
        }
        let array = Array::mapped(dtype, &dims, file.slice(file.len() - held..)).map_err(in_tensor)?;
        tensors.push(StoredTensor { name: name.clone(), array, block_type });
        offset += len.next_multiple_of(alignment);
    }
    Ok(tensors)
}

/// The format asks for a multiple of 8, which aligns every dtype.
fn alignment(metadata: &Map<String, Value>) -> Result<usize> {
    let Some(value) = metadata.get("general.alignment") else { return Ok(DEFAULT_ALIGNMENT as usize) };
    match value.as_u64() {
        Some(alignment @ 8..=0xFFFF_FFFF) if alignment.is_multiple_of(8) => Ok(alignment as usize),
        _ => bail!("its `general.alignment` must be a positive multiple of 8"),
    }
}

/// The dtype and the dims of the array that holds a tensor, and its block type if it is quantised.
fn storage_of(info: &TensorInfo) -> Result<(DType, Dims, Option<BlockType>)> {
    fn find<T: Copy>(table: &[(u32, T)], wanted: u32) -> Option<T> {
        table.iter().find(|(number, _)| *number == wanted).map(|(_, found)| *found)
    }

    element_count(&info.dims)?;
    let number = info.type_number;
    if let Some(dtype) = find(&PLAIN_TYPES, number) {
        return Ok((dtype, Dims::from_slice(&info.dims), None));
    }
    let Some(block_type) = find(&BLOCK_TYPES, number) else {
        let name = find(&OTHER_TYPES, number).map_or(format!("number {number}"), String::from);
        let known = BLOCK_TYPES.map(|(_, known)| known.name().to_uppercase()).join(", ");
        bail!("its block type, {name}, cannot be read; the quantised types that can are {known}");
    };
    Ok((DType::U8, block_type.packed_dims(&info.dims)?, Some(block_type)))
}
