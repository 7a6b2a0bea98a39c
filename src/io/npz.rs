//! Reads and writes NumPy's .npz files, which are zip archives of .npy files, as named arrays.

use std::io::{self, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use super::source::{Source, check_unpacked_size, expect_end};
use crate::array::Array;
use crate::error::{Result, bail, invalid};

/// It is well short of 4 GB, since deflate may grow its input.
const MIN_ZIP64_BYTES: usize = 1 << 28;

pub fn decode(source: Source) -> Result<Vec<(String, Array)>> {
    let damaged = |error| invalid!("not a valid .npz file: {error}");
    let mut archive = ZipArchive::new(source.bytes).map_err(damaged)?;
    let mut total = 0u64;
    for index in 0..archive.len() {
        total = total.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
    }
    check_unpacked_size(total, source.len)?;

    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let name = member.name().map_err(damaged)?.into_owned();
        let size = member.size();
        // macOS adds that folder to the archives that it makes.
        if member.is_dir() || name.starts_with("__MACOSX/") {
            continue;
        }
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        match npy::decode(&mut member, size).and_then(|array| expect_end(member).map(|()| array)) {
            Ok(array) => arrays.push((name.into(), array)),
            Err(error) => bail!("`{name}`: {error}"),
        }
    }
    Ok(arrays)
}

pub fn encode(file: &mut dyn Write, arrays: &[(String, Array)]) -> io::Result<()> {
    // Higher levels take several times as long, and gain little on floats.
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(1));
    let mut archive = ZipWriter::new_stream(file);
    for (name, array) in arrays {
        archive
            .start_file(format!("{name}.npy"), options.large_file(array.bytes().len() >= MIN_ZIP64_BYTES))?;
        npy::encode(&mut archive, array).map_err(|error| io::Error::other(format!("`{name}`: {error}")))?;
    }
    archive.finish()?;
    Ok(())
}
