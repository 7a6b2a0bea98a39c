//! Where data is read from or written to, and in which format: a file, or for the path `-` a standard stream.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::value::RawValue;

use super::source::Source;
use super::{Format, extension, npy};
use crate::console::Console;
use crate::error::{Error, Result, bail, near_name};
use crate::files::{text_of, write_atomically};
use crate::{examples, machine};

const TEXT_FORMATS: [&str; 7] = ["csv", "tsv", "txt", "dat", "json", "jsonl", "ndjson"];
const BINARY_FORMATS: [&str; 8] = ["npy", "npz", "safetensors", "gguf", "wav", "png", "jpg", "idx"];

#[derive(Clone)]
pub struct DataFile {
    /// Its path, or for a stream what errors call it.
    pub path: PathBuf,
    /// A name that ends as one of its format does, unless that is a stream's default.
    format_name: Option<PathBuf>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Disk,
    Memory(Bytes),
    Stream(Console),
}

impl DataFile {
    /// A path that never stands for a stream.
    pub fn at(path: &Path) -> DataFile {
        let place = examples::contents(path).map_or(Place::Disk, |text| Place::Memory(text.into()));
        DataFile { path: path.into(), format_name: Some(path.into()), place }
    }

    pub fn input(path: &Path, console: &Console) -> DataFile {
        DataFile::or_stream(path, "/dev/stdin", "standard input", console)
    }

    pub fn output(path: &Path, console: &Console) -> DataFile {
        DataFile::or_stream(path, "/dev/stdout", "standard output", console)
    }

    fn or_stream(path: &Path, device: &str, name: &str, console: &Console) -> DataFile {
        if path.as_os_str() != "-" && path.as_os_str() != device {
            return DataFile::at(path);
        }
        DataFile { path: name.into(), format_name: None, place: Place::Stream(console.clone()) }
    }

    /// `format` is an extension, such as `npy` or `csv.gz`, which overrides the file's own.
    pub fn with_format(mut self, format: &str) -> Result<DataFile> {
        let format = format.trim_start_matches('.');
        let mut name = PathBuf::from(format!("data.{format}"));
        if extension(&self.path) == "gz" && extension(&name) != "gz" {
            name.as_mut_os_string().push(".gz");
        }
        self.format_name = Some(name);
        if self.is_text() || self.binary_format().is_some() {
            return Ok(self);
        }
        let known = [TEXT_FORMATS.as_slice(), &BINARY_FORMATS].concat();
        if known.contains(&self.text_format().as_str()) {
            bail!("only text and IDX files may be gzipped; pipe the data through gzip");
        }
        bail!("`format` is one of {}, not {format:?}{}", known.join(", "), near_name(format, known.clone()))
    }

    fn format_name(&self) -> &Path {
        self.format_name.as_deref().unwrap_or(Path::new("data.csv"))
    }

    /// The extension in lower case, looking past a final `.gz`.
    pub fn text_format(&self) -> String {
        match self.format_name().file_stem() {
            Some(stem) if self.is_gzipped() => extension(Path::new(stem)),
            _ => extension(self.format_name()),
        }
    }

    /// Whether it is a table or JSON.
    pub fn is_text(&self) -> bool {
        TEXT_FORMATS.contains(&self.text_format().as_str())
    }

    pub fn is_json(&self) -> bool {
        self.text_format() == "json" || self.is_json_lines()
    }

    /// Whether it has one JSON value on each line.
    pub(super) fn is_json_lines(&self) -> bool {
        matches!(self.text_format().as_str(), "jsonl" | "ndjson")
    }

    fn is_gzipped(&self) -> bool {
        extension(self.format_name()) == "gz"
    }

    pub fn binary_format(&self) -> Option<Format> {
        Format::of(self.format_name())
    }

    pub fn unknown_format(&self) -> Error {
        let known = [TEXT_FORMATS.as_slice(), &BINARY_FORMATS].concat().join(", .");
        self.error(format!("unknown kind of file; the kinds are .{known}, and `format` names one"))
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.place, Place::Stream(_))
    }

    /// For a reader that maps its file, or looks for others beside it.
    pub fn path_on_disk(&self) -> Result<&Path> {
        match self.place {
            Place::Disk => Ok(&self.path),
            _ => Err(self.error("this format is read only from a file on disk")),
        }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::file(&self.path, problem)
    }

    /// A copy that can be read again and again.
    pub fn in_memory(&self) -> Result<DataFile> {
        Ok(DataFile { place: Place::Memory(self.read_data()?), ..self.clone() })
    }

    /// UTF-8 text, which may be empty.
    pub fn read_text(&self) -> Result<String> {
        text_of(&self.path, self.read()?.into())
    }

    /// All the bytes, for a format's reader.
    pub(super) fn read_data(&self) -> Result<Bytes> {
        let bytes = self.read()?;
        if self.is_stream() && bytes.is_empty() {
            return Err(self.error("it is empty; the command before this one may have failed"));
        }
        if self.format_name.is_none()
            && let Some(format) = evident_format(&bytes)
        {
            return Err(
                self.error(format!("this is not CSV; read it with load(\"-\", #{{format: {format:?}}})"))
            );
        }
        Ok(bytes)
    }

    fn read(&self) -> Result<Bytes> {
        match &self.place {
            Place::Disk => read_file(&self.path).map(Bytes::from).map_err(|error| self.error(error)),
            Place::Memory(bytes) => Ok(bytes.clone()),
            Place::Stream(console) => console.read_data().map(Bytes::from).map_err(|error| self.error(error)),
        }
    }

    pub(super) fn open(&self) -> Result<Source> {
        match self.place {
            Place::Disk => Source::open(&self.path).map_err(|error| self.error(error)),
            _ => self.read_data().map(Source::of_bytes),
        }
    }

    /// Replaces a file in one step, or adds to the stream. The data is compressed if its format ends in `.gz`.
    pub(super) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        if !self.is_gzipped() {
            return self.write_plainly(!self.is_text(), write);
        }
        self.write_plainly(true, |file| {
            let mut zipped = BufWriter::new(GzEncoder::new(file, Compression::default()));
            write(&mut zipped)?;
            zipped.into_inner()?.finish().map(drop)
        })
    }

    pub fn write_text(&self, text: &str) -> Result<()> {
        self.write_plainly(false, |file| file.write_all(text.as_bytes()))
    }

    fn write_plainly(
        &self,
        is_binary: bool,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        match &self.place {
            Place::Stream(console) => console.write_data(is_binary, write).map_err(|error| self.error(error)),
            _ => write_atomically(&self.path, write),
        }
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(file.metadata()?.len() as usize)?;
    machine::ask_for_huge_pages(bytes.spare_capacity_mut());
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Only for the error of a forgotten `format`, since the reader of CSV would complain of something else.
fn evident_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        _ if bytes.starts_with(npy::MAGIC) => Some("npy"),
        [b'P', b'K', 3, 4, ..] => Some("npz"),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some("safetensors"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..] => Some("wav"),
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpg"),
        [b'[' | b'{', ..] if serde_json::from_slice::<&RawValue>(bytes).is_ok() => Some("json"),
        _ => None,
    }
}
