//! Turns a CSV or JSON file into text: it may be gzipped, and in any encoding that `encoding_rs` knows.

use std::io::Read;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

use super::{DataFile, GZIP_MAGIC};
use crate::error::{Error, Result, bail, invalid};

/// The encoding that a WHATWG label stands for.
pub fn encoding_named(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        invalid!(r#"unknown encoding "{label}"; pass a WHATWG label, such as "windows-1251" or "shift_jis""#)
    })
}

/// Gives a file's text to `parser`, and adds the path to any error. A byte-order mark overrides `encoding`.
pub fn parse<T>(
    file: &DataFile,
    encoding: Option<&'static Encoding>,
    parser: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let bytes = read_unpacked(file)?;
    let decode_and_parse = || {
        let (text, encoding, is_malformed) =
            encoding.unwrap_or_else(|| default_encoding(&bytes)).decode(&bytes);
        if is_malformed {
            bail!("the file is read as {} text, but is damaged or in another `encoding`", encoding.name());
        }
        if text.contains('\0') {
            bail!("this is not text in UTF-8, UTF-16 or Windows-1252; a workbook must be exported as CSV");
        }
        parser(&text)
    };
    decode_and_parse().map_err(|error| match error {
        Error::Interrupted => error,
        _ => file.error(error),
    })
}

/// A statistical detector would not do: it takes short Windows-1252 files for other code pages, and it
/// cannot see UTF-16.
fn default_encoding(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if Encoding::utf8_valid_up_to(bytes) == bytes.len() => UTF_8,
        _ => WINDOWS_1252,
    }
}

fn read_unpacked(file: &DataFile) -> Result<Bytes> {
    let bytes = file.read_data()?;
    if !bytes.starts_with(GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    match MultiGzDecoder::new(&bytes[..]).read_to_end(&mut unpacked) {
        Ok(_) => Ok(unpacked.into()),
        Err(error) => Err(file.error(format!("the gzip data cannot be unpacked: {error}"))),
    }
}

/// The line, from 1, that holds a byte. Lines end in LF, CRLF or CR.
pub fn line_at(text: &str, offset: usize) -> usize {
    let bytes = text.as_bytes();
    let ends_line = |index: usize| match bytes[index] {
        b'\r' => bytes.get(index + 1) != Some(&b'\n'),
        byte => byte == b'\n',
    };
    1 + (0..offset).filter(|&index| ends_line(index)).count()
}
