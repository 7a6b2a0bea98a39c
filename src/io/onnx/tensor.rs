//! Converts between ONNX's tensors and host arrays.

use bytes::Bytes;
use half::bf16;

use super::external::ExternalData;
use super::proto::tensor_proto::{DataLocation, DataType};
use super::proto::{SparseTensorProto, TensorProto};
use crate::array::{Array, DType, Dims, Scalar, element_count};
use crate::error::{Result, bail, invalid};
use crate::io::float8::Float8;
use crate::io::source::Endian;

/// Smaller tensors are copied, so that a small model does not depend on its file.
const MIN_MAPPED_BYTES: usize = 1 << 16;

const DTYPES: [(DType, DataType); 16] = [
    (DType::Bool, DataType::Bool),
    (DType::I8, DataType::Int8),
    (DType::I16, DataType::Int16),
    (DType::I32, DataType::Int32),
    (DType::I64, DataType::Int64),
    (DType::U8, DataType::Uint8),
    (DType::U16, DataType::Uint16),
    (DType::U32, DataType::Uint32),
    (DType::U64, DataType::Uint64),
    (DType::F16, DataType::Float16),
    (DType::BF16, DataType::Bfloat16),
    (DType::F32, DataType::Float),
    (DType::F64, DataType::Double),
    (DType::C64, DataType::Complex64),
    (DType::C128, DataType::Complex128),
    (DType::Text, DataType::String),
];

pub fn data_type(dtype: DType) -> DataType {
    DTYPES.iter().find(|(known, _)| *known == dtype).expect("ONNX has every dtype").1
}

/// The dtype for the number of an element type.
pub fn dtype_of(number: i64) -> Result<DType> {
    match DTYPES.iter().find(|(_, known)| *known as i64 == number) {
        Some((dtype, _)) => Ok(*dtype),
        None => bail!("the element type {} is not supported", type_name(number)),
    }
}

pub fn type_name(number: i64) -> String {
    match i32::try_from(number).ok().and_then(|number| DataType::try_from(number).ok()) {
        Some(known) => format!("{known:?}").to_uppercase(),
        None => format!("number {number}"),
    }
}

/// An element type that has no dtype here, and whose values load exactly as a wider one.
#[derive(Clone, Copy)]
enum Narrow {
    Float8(Float8),
    Float4,
    Integer { bits: usize, is_signed: bool },
}

impl Narrow {
    fn of(number: i32) -> Option<Narrow> {
        Some(match DataType::try_from(number).ok()? {
            DataType::Float8e4m3fn => Narrow::Float8(Float8::E4M3),
            DataType::Float8e4m3fnuz => Narrow::Float8(Float8::E4M3Fnuz),
            DataType::Float8e5m2 => Narrow::Float8(Float8::E5M2),
            DataType::Float8e5m2fnuz => Narrow::Float8(Float8::E5M2Fnuz),
            DataType::Float8e8m0 => Narrow::Float8(Float8::E8M0),
            DataType::Float4e2m1 => Narrow::Float4,
            DataType::Uint4 => Narrow::Integer { bits: 4, is_signed: false },
            DataType::Int4 => Narrow::Integer { bits: 4, is_signed: true },
            DataType::Uint2 => Narrow::Integer { bits: 2, is_signed: false },
            DataType::Int2 => Narrow::Integer { bits: 2, is_signed: true },
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        match self {
            Narrow::Float8(_) => 8,
            Narrow::Float4 => 4,
            Narrow::Integer { bits, .. } => bits,
        }
    }

    /// The first element lies in the lowest bits of the first byte.
    fn widen(self, packed: &Array, dims: &[usize]) -> Result<Array> {
        let bits = self.bits();
        let code =
            |index: usize| packed.bytes()[index * bits / 8] >> (index * bits % 8) & (0xff >> (8 - bits));
        let codes = (0..element_count(dims)?).map(code);
        match self {
            Narrow::Float8(format) => format.widen(&packed.reshape(dims)?),
            Narrow::Float4 => {
                let magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0].map(bf16::from_f32);
                let magnitude = |code: u8| magnitudes[usize::from(code & 7)];
                let value = |code| if code < 8 { magnitude(code) } else { -magnitude(code) };
                Array::from_slice(DType::BF16, dims, &Vec::from_iter(codes.map(value)))
            }
            Narrow::Integer { is_signed: false, .. } => {
                Array::from_slice(DType::U8, dims, &Vec::from_iter(codes))
            }
            Narrow::Integer { .. } => {
                let extend_sign = |code: u8| (code << (8 - bits)) as i8 >> (8 - bits);
                Array::from_slice(DType::I8, dims, &Vec::from_iter(codes.map(extend_sign)))
            }
        }
    }
}

/// The tensor's element type, if it loads as a wider one.
pub fn narrow_type(tensor: &TensorProto) -> Option<DataType> {
    Narrow::of(tensor.data_type()).and_then(|_| DataType::try_from(tensor.data_type()).ok())
}

fn dims_of(extents: &[i64]) -> Result<Dims> {
    let dims = extents
        .iter()
        .map(|&extent| usize::try_from(extent).map_err(|_| invalid!("it has the extent {extent}")));
    let dims: Dims = dims.collect::<Result<_>>()?;
    element_count(&dims)?;
    Ok(dims)
}

/// Floats of 8 or 4 bits become bfloat16, and integers of 4 or 2 bits become int8 or uint8.
pub fn to_array(tensor: &TensorProto, external: &mut ExternalData) -> Result<Array> {
    if tensor.segment.is_some() {
        bail!("tensors in segments are not supported");
    }
    let dims = dims_of(&tensor.dims)?;
    match Narrow::of(tensor.data_type()) {
        Some(narrow) => {
            let len = (element_count(&dims)? * narrow.bits()).div_ceil(8);
            narrow.widen(&read(tensor, DType::U8, &[len], external)?, &dims)
        }
        None => read(tensor, dtype_of(tensor.data_type().into())?, &dims, external),
    }
}

/// Compares the data with the shape before it takes any memory.
fn read(tensor: &TensorProto, dtype: DType, dims: &[usize], external: &mut ExternalData) -> Result<Array> {
    let count = element_count(dims)?;
    if dtype == DType::Text {
        if tensor.string_data.len() != count {
            bail!("its shape {dims:?} takes {count} strings, but it holds {}", tensor.string_data.len());
        }
        let texts = tensor.string_data.iter().map(|text| Scalar::Text(String::from_utf8_lossy(text).into()));
        return Array::from_scalars(dtype, dims, texts);
    }
    let len = count * dtype.width();
    let bytes = match &tensor.raw_data {
        _ if tensor.data_location() == DataLocation::External => {
            external.bytes(&tensor.external_data, len)?
        }
        Some(raw) if !raw.is_empty() => raw.clone(),
        _ => listed_bytes(tensor, dtype),
    };
    if bytes.len() != len {
        bail!("its shape {dims:?} takes {len} bytes of {dtype}, but it holds {}", bytes.len());
    }
    let is_usable_in_place = Endian::NATIVE == Endian::Little && dtype != DType::Bool;
    if is_usable_in_place && len >= MIN_MAPPED_BYTES && bytes.as_ptr().cast::<u64>().is_aligned() {
        return Array::mapped(dtype, dims, bytes);
    }
    Endian::Little.read_array(&bytes[..], dtype, dims)
}

/// The numbers of the field for the dtype, as raw data would have them. An int32 holds the bits of a narrower type.
fn listed_bytes(tensor: &TensorProto, dtype: DType) -> Bytes {
    let width = dtype.width();
    match dtype.real() {
        DType::F32 => tensor.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => tensor.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => tensor.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            tensor.uint64_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect()
        }
        _ => tensor.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect(),
    }
}

/// The dense array. Each index is a position in the flattened tensor, or a row of coordinates.
pub fn sparse_to_array(sparse: &SparseTensorProto, external: &mut ExternalData) -> Result<Array> {
    let (Some(values), Some(indices)) = (&sparse.values, &sparse.indices) else {
        bail!("a sparse tensor needs values and indices");
    };
    let dims = dims_of(&sparse.dims)?;
    let values = to_array(values, external)?;
    let indices = to_array(indices, external)?;
    let extents = if indices.dims().len() == 1 { &[element_count(&dims)?][..] } else { &dims };
    if indices.dtype() != DType::I64 || indices.len() != values.len() * extents.len() || extents.is_empty() {
        bail!("a sparse tensor has {} values and indices of the shape {:?}", values.len(), indices.dims());
    }
    if values.dtype() == DType::Text {
        bail!("sparse tensors of strings are not supported");
    }
    let width = values.dtype().width();
    Array::filled_by(values.dtype(), &dims, |bytes| {
        let rows = indices.elements::<u64>().chunks(extents.len());
        for (coordinates, value) in rows.zip(values.bytes().chunks(width)) {
            let mut position = 0;
            for (&coordinate, &extent) in coordinates.iter().zip(extents) {
                if coordinate >= extent as u64 {
                    bail!("a sparse tensor has the index {} for the extent {extent}", coordinate as i64);
                }
                position = position * extent + coordinate as usize;
            }
            bytes[position * width..][..width].copy_from_slice(value);
        }
        Ok(())
    })
}

pub fn from_array(name: &str, array: &Array) -> TensorProto {
    let mut tensor = TensorProto {
        name: Some(name.into()),
        dims: array.dims().iter().map(|&extent| extent as i64).collect(),
        data_type: Some(data_type(array.dtype()).into()),
        ..TensorProto::default()
    };
    if array.dtype() == DType::Text {
        let text =
            |scalar| if let Scalar::Text(text) = scalar { text.as_bytes().to_vec() } else { Vec::new() };
        tensor.string_data = array.scalars().map(text).collect();
    } else {
        tensor.raw_data = Some(Endian::Little.bytes_of(array).into_owned().into());
    }
    tensor
}
