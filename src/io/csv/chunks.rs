//! Cuts the body of a large table into chunks at line ends, and reads them in parallel.

use super::layout::Layout;
use super::rows::Cursor;
use crate::error::Result;

const MIN_CHUNK_BYTES: usize = 1 << 19;
/// A chunk has a cost for each column, so a very wide table gets few chunks.
const MIN_BYTES_PER_COLUMN: usize = 1 << 10;
const MAX_CHUNKS: usize = 64;

/// What `read_chunk` makes of each chunk, in the file's order.
pub fn read<'a, T: Send>(
    layout: &Layout<'a>,
    read_chunk: impl Fn(Cursor<'a>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let chunks = split(layout);
    if chunks.len() > 1 {
        let mut results: Vec<Option<T>> = chunks.iter().map(|_| None).collect();
        let tasks = chunks.into_iter().zip(&mut results).collect();
        let work = layout.body.text.len();
        layout.threads.share_items(tasks, work, |(chunk, result)| *result = read_chunk(chunk).ok());
        if let Some(results) = results.into_iter().collect() {
            return Ok(results);
        }
    }
    // A cut inside quotes fails the chunk above it. One pass reads such a file, or finds its first error.
    Ok(vec![read_chunk(layout.body)?])
}

fn split<'a>(layout: &Layout<'a>) -> Vec<Cursor<'a>> {
    let Cursor { text, mut offset, .. } = layout.body;
    let size = (text.len() / MAX_CHUNKS).max(MIN_CHUNK_BYTES).max(layout.width * MIN_BYTES_PER_COLUMN);
    let mut chunks = Vec::new();
    while offset < text.len() {
        let line_end = (offset + size..text.len()).find(|&index| text.as_bytes()[index] == b'\n');
        let end = line_end.map_or(text.len(), |index| index + 1);
        chunks.push(Cursor { text: &text[..end], offset, ..layout.body });
        offset = end;
    }
    chunks
}
