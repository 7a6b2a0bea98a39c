//! Reads and writes safetensors files as named arrays.
//!
//! The `safetensors` crate checks the header. The data goes straight between the file and the arrays.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde_json::{Value, json};

use super::float8::Float8;
use super::source::{Endian, Member, Source, read_error};
use crate::array::{Array, DType};
use crate::error::{Result, bail, invalid};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const DTYPES: [(DType, Dtype); 14] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

const FLOAT8_TYPES: [(Float8, Dtype); 5] = [
    (Float8::E4M3, Dtype::F8_E4M3),
    (Float8::E5M2, Dtype::F8_E5M2),
    (Float8::E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (Float8::E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (Float8::E8M0, Dtype::F8_E8M0),
];

fn float8_of(stored: Dtype) -> Option<Float8> {
    FLOAT8_TYPES.iter().find(|(_, known)| *known == stored).map(|(format, _)| *format)
}

/// The dtype that a stored type loads as.
fn dtype_of(stored: Dtype) -> Option<DType> {
    let same = DTYPES.iter().find(|(_, known)| *known == stored).map(|(dtype, _)| *dtype);
    same.or(float8_of(stored).map(|_| DType::BF16))
}

/// Gives the names and types of the tensors that have no dtype here. The header then describes them as
/// bytes, since the crate refuses it whole for one type that is newer than itself.
fn mask_unsupported(header: &mut Value) -> HashMap<String, String> {
    let mut unsupported = HashMap::new();
    for (name, info) in header.as_object_mut().into_iter().flatten() {
        if let Some(stored) = info["dtype"].as_str()
            && serde_json::from_value(json!(stored)).ok().and_then(dtype_of).is_none()
            && let Some(start) = info["data_offsets"][0].as_u64()
            && let Some(end) = info["data_offsets"][1].as_u64()
        {
            unsupported.insert(name.clone(), stored.into());
            info["dtype"] = json!("U8");
            info["shape"] = json!([end.saturating_sub(start)]);
        }
    }
    unsupported
}

pub struct Reader {
    source: Source,
    header: Header,
}

/// A header that has been checked against its file.
pub struct Header {
    tensors: Metadata,
    /// The stored type of each tensor that cannot be read.
    unsupported: HashMap<String, String>,
    data_start: u64,
}

impl Reader {
    pub fn new(mut source: Source) -> Result<Reader> {
        let mut prefix = [0; 8];
        source.bytes.read_exact(&mut prefix).map_err(read_error)?;
        if prefix == *b"version " {
            bail!("it is a Git LFS pointer and not the data; fetch that with `git lfs pull`");
        }
        let header_len = u64::from_le_bytes(prefix);
        let rest = source.len.saturating_sub(8);
        if header_len > rest.min(MAX_HEADER_BYTES) {
            bail!("not a valid safetensors file: it claims a header of {header_len} bytes, and holds {rest}");
        }
        let damaged = |error| invalid!("not a valid safetensors file: {error}");
        let mut header = serde_json::from_reader(source.bytes.by_ref().take(header_len)).map_err(damaged)?;
        let unsupported = mask_unsupported(&mut header);
        let tensors: Metadata = serde_json::from_value(header).map_err(damaged)?;
        let claimed = tensors.data_len() as u64;
        let held = rest - header_len;
        if claimed != held {
            bail!("its header claims {claimed} bytes of data, but the file holds {held}");
        }
        Ok(Reader { source, header: Header { tensors, unsupported, data_start: 8 + header_len } })
    }

    /// Closes the file.
    pub fn into_header(self) -> Header {
        self.header
    }

    pub fn with_header(source: Source, header: Header) -> Reader {
        Reader { source, header }
    }

    /// In the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.header.tensors.offset_keys()
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.tensors.metadata().as_ref()?.get(key).map(String::as_str)
    }

    pub fn all_metadata(&self) -> Value {
        json!(self.header.tensors.metadata().clone().unwrap_or_default())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.header.tensors.info(name).is_some()
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.header.tensors.info(name).ok_or_else(|| invalid!("it holds no `{name}`"))
    }

    pub fn dtype_and_dims(&self, name: &str) -> Result<(DType, Vec<usize>)> {
        let info = self.info(name)?;
        if let Some(stored) = self.header.unsupported.get(name) {
            bail!("`{name}` is of the type {stored}, which has no dtype here");
        }
        let dtype = dtype_of(info.dtype).ok_or_else(|| invalid!("the type of `{name}` is damaged"))?;
        Ok((dtype, info.shape.clone()))
    }

    pub fn read(&mut self, name: &str) -> Result<Array> {
        let (dtype, dims) = self.dtype_and_dims(name)?;
        let info = self.info(name)?;
        let float8 = float8_of(info.dtype);
        let start = self.header.data_start + info.data_offsets.0 as u64;
        let bytes = &mut self.source.bytes;
        bytes.seek(SeekFrom::Start(start)).map_err(read_error)?;
        match float8 {
            Some(format) => format.widen(&Endian::Little.read_array(bytes, DType::U8, &dims)?),
            None => Endian::Little.read_array(bytes, dtype, &dims),
        }
    }

    /// Hands each tensor to `take`, with its name.
    pub fn read_all(mut self, mut take: impl FnMut(String, Member) -> Result<()>) -> Result<()> {
        for name in self.names() {
            let member = match self.header.unsupported.get(&name) {
                Some(stored) => Err(format!("the type {stored} has no dtype here")),
                None => Ok(self.read(&name)?),
            };
            take(name, member)?;
        }
        Ok(())
    }
}

pub fn encode(
    file: &mut dyn Write,
    arrays: &[(String, Array)],
    metadata: Option<HashMap<String, String>>,
) -> io::Result<()> {
    // Widest first, which aligns every tensor for readers that map the file.
    let mut arrays: Vec<_> = arrays.iter().collect();
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().width()));
    let mut infos = Vec::new();
    let mut end = 0;
    for (name, array) in &arrays {
        let Some(&(_, dtype)) = DTYPES.iter().find(|(dtype, _)| *dtype == array.dtype()) else {
            return Err(io::Error::other(format!(
                "`{name}` holds {} values, which safetensors cannot store",
                array.dtype()
            )));
        };
        if name == "__metadata__" {
            return Err(io::Error::other("safetensors keeps the name `__metadata__` for itself"));
        }
        let start = end;
        end += array.bytes().len();
        infos.push((
            name.clone(),
            TensorInfo { dtype, shape: array.dims().into(), data_offsets: (start, end) },
        ));
    }
    let mut header = serde_json::to_vec(&Metadata::new(metadata, infos).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    arrays.iter().try_for_each(|(_, array)| file.write_all(&Endian::Little.bytes_of(array)))
}
