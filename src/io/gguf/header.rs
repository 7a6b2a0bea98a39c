//! Parses the header of a GGUF file: its metadata, and then the list of its tensors.
//!
//! Each count is checked against the bytes that are left and against a limit before anything is made for it.

use serde_json::{Map, Value};

use crate::error::{Result, bail, invalid};

/// In all of the metadata. The largest vocabularies take about a million.
const MAX_VALUES: u64 = 1 << 22;
const MAX_TENSORS: u64 = 1 << 16;
const MAX_ARRAY_DEPTH: usize = 8;
/// The format's own limits.
const MAX_KEY_BYTES: u64 = 65535;
const MAX_RANK: u32 = 4;

/// A key's length, a type and a value of one byte.
const MIN_ENTRY_BYTES: u64 = 13;
/// A name's length, a rank, a type and an offset.
const MIN_TENSOR_BYTES: u64 = 24;

pub struct TensorInfo {
    pub name: String,
    /// Outermost first, where the file has the reverse.
    pub dims: Vec<usize>,
    pub type_number: u32,
    /// From the start of the data.
    pub offset: u64,
}

pub struct Parser<'a> {
    /// What it has yet to read of the file.
    pub rest: &'a [u8],
    tensor_count: u64,
    values_left: u64,
}

impl<'a> Parser<'a> {
    /// Reads as far as the end of the metadata.
    pub fn start(file: &'a [u8]) -> Result<(Parser<'a>, Map<String, Value>)> {
        if file.starts_with(b"version ") {
            bail!("it is a Git LFS pointer and not the data; fetch that with `git lfs pull`");
        }
        let mut parser = Parser { rest: file, tensor_count: 0, values_left: MAX_VALUES };
        if parser.bytes()? != *b"GGUF" {
            bail!("not a GGUF file: it does not start with `GGUF`");
        }
        match parser.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 && version != 0 => {
                bail!("it is a big-endian GGUF file, and only little-endian ones can be read")
            }
            version => bail!("it has GGUF version {version}, and only 2 and 3 can be read"),
        }
        parser.tensor_count = parser.count("tensors", MIN_TENSOR_BYTES, MAX_TENSORS)?;
        let mut metadata = Map::new();
        for _ in 0..parser.value_count(MIN_ENTRY_BYTES)? {
            let key = parser.name()?;
            let value = parser.u32().and_then(|value_type| parser.value(value_type, 0));
            let value = value.map_err(|error| invalid!("the metadata `{key}`: {error}"))?;
            if metadata.insert(key.into(), value).is_some() {
                bail!("it has the metadata `{key}` twice");
            }
        }
        Ok((parser, metadata))
    }

    pub fn tensors(&mut self) -> Result<Vec<TensorInfo>> {
        (0..self.tensor_count).map(|_| self.tensor()).collect()
    }

    fn tensor(&mut self) -> Result<TensorInfo> {
        let name = self.name()?.to_string();
        let rank = self.u32()?;
        if rank > MAX_RANK {
            bail!("`{name}` claims {rank} axes, and GGUF allows {MAX_RANK}");
        }
        let mut dims = Vec::new();
        for _ in 0..rank {
            dims.insert(0, usize::try_from(self.u64()?).unwrap_or(usize::MAX));
        }
        Ok(TensorInfo { name, dims, type_number: self.u32()?, offset: self.u64()? })
    }

    fn value(&mut self, value_type: u32, depth: usize) -> Result<Value> {
        Ok(match value_type {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f64::from(f32::from_le_bytes(self.bytes()?)).into(),
            7 => (self.bytes()? != [0]).into(),
            // Some vocabularies have tokens that are parts of characters.
            8 => String::from_utf8_lossy(self.string(u64::MAX)?).into(),
            9 => self.array(depth + 1)?,
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => bail!("there is no value type {value_type}"),
        })
    }

    fn array(&mut self, depth: usize) -> Result<Value> {
        if depth > MAX_ARRAY_DEPTH {
            bail!("its arrays nest more than {MAX_ARRAY_DEPTH} deep");
        }
        let item_type = self.u32()?;
        (0..self.value_count(1)?).map(|_| self.value(item_type, depth)).collect()
    }

    fn name(&mut self) -> Result<&'a str> {
        let bytes = self.string(MAX_KEY_BYTES)?;
        str::from_utf8(bytes).map_err(|_| invalid!("a name in its header is not UTF-8, so it is damaged"))
    }

    fn string(&mut self, max_len: u64) -> Result<&'a [u8]> {
        let len = self.count("bytes in a string", 1, max_len)?;
        Ok(self.rest.split_off(..len as usize).expect("the count was checked"))
    }

    fn value_count(&mut self, min_bytes_each: u64) -> Result<u64> {
        let count = self.count("values", min_bytes_each, u64::MAX)?;
        let Some(values_left) = self.values_left.checked_sub(count) else {
            bail!("its metadata has more than {MAX_VALUES} values, which is the limit");
        };
        self.values_left = values_left;
        Ok(count)
    }

    fn count(&mut self, what: &str, min_bytes_each: u64, limit: u64) -> Result<u64> {
        let count = self.u64()?;
        let left = self.rest.len() as u64;
        if count > left / min_bytes_each {
            bail!(
                "it claims {count} {what}, but only {left} bytes follow; it is damaged or only partly copied"
            );
        }
        if count > limit {
            bail!("it claims {count} {what}, and the limit is {limit}");
        }
        Ok(count)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const COUNT: usize>(&mut self) -> Result<[u8; COUNT]> {
        let Some((bytes, rest)) = self.rest.split_first_chunk() else {
            bail!("the file ends too soon; it may be only partly copied");
        };
        self.rest = rest;
        Ok(*bytes)
    }
}
