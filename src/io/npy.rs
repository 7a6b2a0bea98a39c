//! NumPy's .npy files.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::Path;

use npyz::{NpyHeader, Order, TypeStr, WriteOptions, WriterBuilder};

use crate::array::{Array, DType, Dims, Kind, Scalar, element_count};
use crate::error::{Error, Result, bail, invalid};
use crate::files;

/// NumPy's code for a dtype, such as `f4`.
fn code(dtype: DType) -> Option<String> {
    let letter = match dtype.kind() {
        Kind::Bool => 'b',
        Kind::Int if dtype.is_unsigned() => 'u',
        Kind::Int => 'i',
        Kind::Float if dtype != DType::BF16 => 'f',
        _ => return None,
    };
    Some(format!("{letter}{}", dtype.width()))
}

pub fn read(path: &Path) -> Result<Array> {
    let open = || -> io::Result<(Box<dyn Read>, u64)> {
        let file = File::open(path)?;
        match file.metadata()? {
            found if found.is_file() => Ok((Box::new(BufReader::new(file)), found.len())),
            // A pipe does not say how long it is.
            _ => std::fs::read(path)
                .map(|bytes| (bytes.len() as u64, Cursor::new(bytes)))
                .map(|(len, all)| (Box::new(all) as _, len)),
        }
    };
    let (reader, len) = open().map_err(|error| Error::file(path, error))?;
    decode(reader, len).map_err(|error| Error::file(path, error))
}

/// Reads straight into the array's memory. `len` is the bytes that the reader has.
pub fn decode(reader: impl Read, len: u64) -> Result<Array> {
    let mut rest = reader.take(len);
    let header =
        NpyHeader::from_reader(&mut rest).map_err(|error| invalid!("not a valid .npy file: {error}"))?;
    let npyz::DType::Plain(stored) = header.dtype() else {
        bail!("it holds a record array; save each field as an array")
    };
    let stored = stored.to_string();
    let (order, stored_code) = stored.split_at(1);
    let characters = stored_code
        .strip_prefix('U')
        .and_then(|count| count.parse::<usize>().ok())
        .filter(|count| *count > 0);
    let (dtype, unit) =
        match DType::ALL.into_iter().find(|dtype| code(*dtype).as_deref() == Some(stored_code)) {
            Some(dtype) => (dtype, dtype.width()),
            None if characters.is_some() => (DType::Text, 4),
            None if header.uses_pickled_array() => {
                bail!("it holds pickled Python objects; save an array of numbers")
            }
            None => bail!("it holds NumPy's type {stored}, which has no dtype here"),
        };

    let mut dims: Dims = header.shape().iter().map(|&extent| extent as usize).collect();
    let width = unit.saturating_mul(characters.unwrap_or(1));
    let wanted = element_count(&dims)?.saturating_mul(width);
    if rest.limit() != wanted as u64 {
        bail!("the shape {dims:?} needs {wanted} bytes of data, but the file holds {}", rest.limit());
    }
    if header.order() == Order::Fortran {
        dims.reverse();
    }
    let fill = |data: &mut [u8]| {
        rest.read_exact(data).map_err(|error| invalid!("{error}"))?;
        if (order == ">") == cfg!(target_endian = "little") {
            data.chunks_exact_mut(unit).for_each(<[u8]>::reverse);
        }
        if dtype == DType::Bool {
            data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    };
    let array = match dtype {
        DType::Text => {
            let codes = Array::filled_by(DType::U8, &[wanted], fill)?;
            Array::from_scalars(dtype, &dims, codes.bytes().chunks_exact(width).map(decode_text))?
        }
        _ => Array::filled_by(dtype, &dims, fill)?,
    };
    if header.order() == Order::Fortran { array.transposed() } else { Ok(array) }
}

/// UTF-32, padded with zeros.
fn decode_text(bytes: &[u8]) -> Scalar {
    let codes = bytes.as_chunks().0.iter().map(|code| u32::from_ne_bytes(*code));
    let text: String =
        codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    Scalar::Text(text.trim_end_matches('\0').into())
}

fn encode_texts(array: &Array) -> (String, Vec<u8>) {
    let texts: Vec<Vec<char>> = array
        .scalars()
        .map(|scalar| if let Scalar::Text(text) = scalar { text.chars().collect() } else { Vec::new() })
        .collect();
    let longest = texts.iter().map(Vec::len).max().unwrap_or(0).max(1);
    let padded =
        texts.iter().flat_map(|text| text.iter().copied().chain(std::iter::repeat('\0')).take(longest));
    (format!("U{longest}"), padded.flat_map(|character| u32::from(character).to_ne_bytes()).collect())
}

pub fn write(path: &Path, array: &Array) -> Result<()> {
    let texts = (array.dtype() == DType::Text).then(|| encode_texts(array));
    let (code, data) = match (&texts, code(array.dtype())) {
        (Some((code, data)), _) => (code.clone(), &data[..]),
        (None, Some(code)) => (code, array.bytes()),
        (None, None) => {
            return Err(Error::file(path, "NumPy has no bfloat16; cast the tensor to float32 first"));
        }
    };
    let order = match array.dtype().width() {
        1 => '|',
        _ if cfg!(target_endian = "little") => '<',
        _ => '>',
    };
    let shape: Vec<u64> = array.dims().iter().map(|&extent| extent as u64).collect();
    files::write_atomically(path, |file: &mut dyn Write| {
        let stored: TypeStr = format!("{order}{code}").parse().map_err(io::Error::other)?;
        let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(stored)).shape(&shape);
        options.writer(file).write_header_only()?.write_all(data)
    })
}
