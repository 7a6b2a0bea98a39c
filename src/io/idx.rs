//! Reads and writes IDX files, the format of MNIST.
//!
//! A file holds two zeros, a type, a rank, the extents and the data, all big-endian.

use std::io::{self, Read, Write};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::source::{Endian, Source, check_unpacked_size, expect_end, read_error};
use crate::array::{Array, DType, Dims, element_count};
use crate::error::{Result, bail};

const TYPES: [(u8, DType); 6] =
    [(8, DType::U8), (9, DType::I8), (11, DType::I16), (12, DType::I32), (13, DType::F32), (14, DType::F64)];

/// Names end as in `a.idx`, `a-idx3-ubyte` or `a.idx1-ubyte`, with or without `.gz`.
pub fn has_idx_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> = name.strip_suffix(".gz").unwrap_or(&name).split(['.', '-', '_']).collect();
    match words[..] {
        [.., word, "ubyte" | "byte" | "short" | "int" | "float" | "double"] | [.., _, word] => {
            word.strip_prefix("idx").is_some_and(|rank| rank.bytes().all(|byte| byte.is_ascii_digit()))
        }
        _ => false,
    }
}

pub fn decode(mut source: Source) -> Result<Array> {
    let is_gzipped = source.starts_with(super::GZIP_MAGIC);
    let mut reader: Box<dyn Read> =
        if is_gzipped { Box::new(MultiGzDecoder::new(source.bytes)) } else { Box::new(source.bytes) };
    let mut read_word = || {
        let mut word = [0; 4];
        reader.read_exact(&mut word).map(|()| word).map_err(read_error)
    };
    let [first, second, code, rank] = read_word()?;
    let Some(&(_, dtype)) = TYPES.iter().find(|(known, _)| [0, 0, *known] == [first, second, code]) else {
        bail!("not a valid IDX file: it does not start with two zeros and a type")
    };
    let dims: Dims =
        (0..rank).map(|_| Ok(u32::from_be_bytes(read_word()?) as usize)).collect::<Result<_>>()?;
    let wanted = (element_count(&dims)? * dtype.width()) as u64;
    let held = source.len.saturating_sub(4 + 4 * u64::from(rank));
    if is_gzipped {
        check_unpacked_size(wanted, source.len)?;
    } else if wanted != held {
        bail!("the shape {dims:?} needs {wanted} bytes of data, but the file holds {held}");
    }
    let array = Endian::Big.read_array(&mut reader, dtype, &dims)?;
    expect_end(reader)?;
    Ok(array)
}

pub fn encode(file: &mut dyn Write, array: &Array) -> io::Result<()> {
    let Some(&(code, _)) = TYPES.iter().find(|(_, dtype)| *dtype == array.dtype()) else {
        let known = TYPES.map(|(_, dtype)| dtype.name()).join(", ");
        return Err(io::Error::other(format!("IDX has no {}; cast to one of {known}", array.dtype())));
    };
    file.write_all(&[0, 0, code, array.dims().len() as u8])?;
    for &extent in array.dims() {
        let too_long = |_| io::Error::other(format!("an extent of {extent} is too large for IDX"));
        file.write_all(&u32::try_from(extent).map_err(too_long)?.to_be_bytes())?;
    }
    file.write_all(&Endian::Big.bytes_of(array))
}
