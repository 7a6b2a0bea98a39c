//! Gzip around another format. Readers go by the contents, since browsers unpack a download and keep its name.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::error::Result;
use crate::files::write_atomically;

pub const MARK: &[u8] = &[0x1f, 0x8b];

/// Replaces a file, compressed if its name ends in `.gz`.
pub fn write_as_named(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if super::extension(path) != "gz" {
        return write_atomically(path, write);
    }
    write_atomically(path, |file| {
        let mut zipped = BufWriter::new(GzEncoder::new(file, Compression::default()));
        write(&mut zipped)?;
        zipped.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
    })
}
