//! Reads and writes NumPy's .npz files, which are zip archives of .npy files, as named arrays.

use std::io::{self, BufRead, BufReader, Read, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use super::source::{Member, Source, check_unpacked_size, expect_end, read_error};
use crate::array::Array;
use crate::error::{Result, invalid};

/// It is well short of 4 GB, since deflate may grow its input.
const MIN_ZIP64_BYTES: usize = 1 << 28;

/// Hands each member to `take`, with its name.
pub fn decode(source: Source, mut take: impl FnMut(String, Member) -> Result<()>) -> Result<()> {
    let damaged = |error| invalid!("not a valid .npz file: {error}");
    let mut archive = ZipArchive::new(source.bytes).map_err(damaged)?;
    let mut total = 0u64;
    for index in 0..archive.len() {
        total = total.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
    }
    check_unpacked_size(total, source.len)?;

    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(damaged)?;
        let name = member.name().map_err(damaged)?.into_owned();
        let size = member.size();
        // macOS adds that folder to the archives that it makes.
        if member.is_dir() || name.starts_with("__MACOSX/") {
            continue;
        }
        let stem = name.strip_suffix(".npy");
        let member = decode_member(member, size, stem.is_some());
        let name = stem.unwrap_or(&name);
        take(name.into(), member.map_err(|error| invalid!("`{name}`: {error}"))?)?;
    }
    Ok(())
}

fn decode_member(reader: impl Read, size: u64, has_npy_name: bool) -> Result<Member> {
    let mut reader = BufReader::new(reader);
    let is_npy = has_npy_name || reader.fill_buf().map_err(read_error)?.starts_with(npy::MAGIC);
    let member = if is_npy { npy::decode(&mut reader, size)? } else { Err("it is not an array".into()) };
    if member.is_err() {
        // Only the checksum tells a strange type from a damaged header.
        io::copy(&mut reader.by_ref().take(size), &mut io::sink()).map_err(read_error)?;
    }
    expect_end(reader)?;
    Ok(member)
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
