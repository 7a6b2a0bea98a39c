//! Writes gzip around another format.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::error::Result;
use crate::files::write_atomically;

/// Readers go by this and not by the name, which a browser keeps when it unpacks a download.
pub const MAGIC: &[u8] = &[0x1f, 0x8b];

/// Replaces a file, compressed if its name ends in `.gz`.
pub fn write_as_named(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if super::extension(path) != "gz" {
        return write_atomically(path, write);
    }
    write_atomically(path, |file| {
        let mut zipped = BufWriter::new(GzEncoder::new(file, Compression::default()));
        write(&mut zipped)?;
        zipped.into_inner()?.finish().map(drop)
    })
}
