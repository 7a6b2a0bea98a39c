//! Opens a file for the reader of a binary format, and checks the sizes that its header claims.
//!
//! [`Endian`] then moves the elements between the file and an array.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use memmap2::Mmap;

use crate::array::{Array, DType};
use crate::error::{Error, Result, bail, invalid};
use crate::machine;

/// No deflate stream unpacks to more than this many times its size.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// An array of a sound file, or else why it has no dtype here.
pub type Member = Result<Array, String>;

pub trait Bytes: BufRead + Seek {}
impl<T: BufRead + Seek> Bytes for T {}

pub struct Source {
    pub bytes: Box<dyn Bytes>,
    pub len: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Source> {
        let mut file = File::open(path).map_err(read_error)?;
        let metadata = file.metadata().map_err(read_error)?;
        if metadata.is_file() {
            return Ok(Source { bytes: Box::new(BufReader::new(file)), len: metadata.len() });
        }
        // A pipe does not say how long it is.
        let mut all = Vec::new();
        file.read_to_end(&mut all).map_err(read_error)?;
        Ok(Source::of_bytes(all.into()))
    }

    pub fn of_bytes(all: bytes::Bytes) -> Source {
        Source { len: all.len() as u64, bytes: Box::new(Cursor::new(all)) }
    }

    pub fn starts_with(&mut self, magic: &[u8]) -> bool {
        self.bytes.fill_buf().is_ok_and(|start| start.starts_with(magic))
    }
}

pub fn map_file(path: &Path) -> Result<bytes::Bytes> {
    // Asked before it is opened, since opening a pipe waits for its writer.
    if !path.metadata().map_err(read_error)?.is_file() {
        bail!("it is mapped into memory, so it must be a regular file");
    }
    let file = File::open(path).map_err(read_error)?;
    // SAFETY: no reader can rule out that another program changes the file. docs/files.md warns of that.
    let mapped =
        unsafe { Mmap::map(&file) }.map_err(|error| invalid!("cannot map it into memory: {error}"))?;
    Ok(bytes::Bytes::from_owner(mapped))
}

pub fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => invalid!("the file ends too soon; it may be only partly copied"),
        _ => invalid!("{error}"),
    }
}

/// Refuses, before anything is unpacked, a size that `packed` bytes cannot give or the host cannot hold.
pub fn check_unpacked_size(claimed: u64, packed: u64) -> Result<()> {
    if claimed > packed.saturating_mul(MAX_DEFLATE_RATIO) {
        bail!("its header claims {claimed} bytes of data, which is more than {packed} packed bytes can hold");
    }
    check_fits_in_memory(claimed)
}

pub fn check_fits_in_memory(size: u64) -> Result<()> {
    match machine::memory() {
        Some(memory) if size > memory => {
            bail!("it unpacks to {size} bytes, which is more than the host's {memory} bytes of memory")
        }
        _ => Ok(()),
    }
}

/// A decompressor compares its checksum only when it is read past its end.
pub fn expect_end(mut reader: impl Read) -> Result<()> {
    match reader.read(&mut [0]).map_err(read_error)? {
        0 => Ok(()),
        _ => bail!("it holds more data than its header says"),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Endian {
    Little,
    Big,
}

impl Endian {
    pub const NATIVE: Endian = if cfg!(target_endian = "little") { Endian::Little } else { Endian::Big };

    /// Turns elements of this order into the host's, or back.
    pub fn swap(self, data: &mut [u8], width: usize) {
        if self != Endian::NATIVE && width > 1 {
            for element in data.chunks_exact_mut(width) {
                element.reverse();
            }
        }
    }

    pub fn bytes_of(self, array: &Array) -> Cow<'_, [u8]> {
        let mut data = Cow::from(array.bytes());
        if self != Endian::NATIVE {
            self.swap(data.to_mut(), array.dtype().real().width());
        }
        data
    }

    /// Reads straight into the array's memory, so that the data is held once.
    pub fn read_array(self, mut reader: impl Read, dtype: DType, dims: &[usize]) -> Result<Array> {
        Array::filled_by(dtype, dims, |data| {
            reader.read_exact(data).map_err(read_error)?;
            self.swap(data, dtype.real().width());
            if dtype == DType::Bool {
                for byte in data {
                    *byte = u8::from(*byte != 0);
                }
            }
            Ok(())
        })
    }
}
