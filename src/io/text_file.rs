//! Text files as other programs save them: gzipped or not, in UTF-8, UTF-16 or Windows-1252.

use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

use crate::error::{Error, Result, bail, invalid};
use crate::files;

/// The extension in lower case, looking past a final `.gz`.
pub fn text_format(path: &Path) -> String {
    let inner = path.file_stem().filter(|_| super::extension(path) == "gz");
    super::extension(inner.map_or(path, Path::new))
}

pub fn read(path: &Path) -> Result<String> {
    unzip(files::read(path)?).and_then(decode).map_err(|error| Error::file(path, error))
}

fn unzip(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if !bytes.starts_with(super::gzip::MARK) {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    let outcome = MultiGzDecoder::new(&bytes[..]).read_to_end(&mut plain);
    outcome.map(|_| plain).map_err(|error| invalid!("the gzip data cannot be unpacked: {error}"))
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    let unmarked_utf16 = match bytes[..] {
        [1..=255, 0, ..] => Some((UTF_16LE, 0)),
        [0, 1..=255, ..] => Some((UTF_16BE, 0)),
        _ => None,
    };
    let text = match Encoding::for_bom(&bytes).or(unmarked_utf16) {
        Some((encoding, mark)) => encoding
            .decode_without_bom_handling_and_without_replacement(&bytes[mark..])
            .ok_or_else(|| invalid!("the file starts as {} text, but is damaged", encoding.name()))?
            .into_owned(),
        None => String::from_utf8(bytes)
            .unwrap_or_else(|error| WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into()),
    };
    if text.contains('\0') {
        bail!("this is not text in UTF-8, UTF-16 or Windows-1252; a workbook must be exported as CSV");
    }
    Ok(text)
}

/// The line, from 1, that holds a byte. Lines end in LF, CRLF or CR.
pub fn line_at(text: &str, offset: usize) -> usize {
    let bytes = text.as_bytes();
    let ends_line =
        |&at: &usize| bytes[at] == b'\n' || bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
    1 + (0..offset).filter(ends_line).count()
}
