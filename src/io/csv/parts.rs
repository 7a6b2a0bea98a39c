//! Shares the rows of a large file among threads.

use std::sync::OnceLock;

use super::layout::Layout;
use super::rows::Rows;
use crate::error::Result;

const SMALLEST_PART: usize = 1 << 19;
/// What a part spends on each column, as bytes of text. It keeps very wide tables in few parts.
const COLUMN_COST: usize = 1 << 10;
const MOST_PARTS: usize = 64;

/// What `read` makes of each run of rows, in the file's order.
pub fn read_in_parts<'a, T: Send + Sync>(
    layout: &Layout<'a>,
    read: impl Fn(Rows<'a>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let parts = split(layout);
    if parts.len() > 1 {
        let results: Vec<OnceLock<T>> = parts.iter().map(|_| OnceLock::new()).collect();
        layout.threads.share(parts.len(), layout.body.text.len(), |range| {
            for part in range {
                let Ok(result) = read(parts[part]) else { return };
                results[part].get_or_init(|| result);
            }
        });
        if let Some(results) = results.into_iter().map(OnceLock::into_inner).collect() {
            return Ok(results);
        }
    }
    // A cut inside quotes fails the part above it. One sweep reads such a file, or finds its first real error.
    Ok(vec![read(layout.body)?])
}

fn split<'a>(layout: &Layout<'a>) -> Vec<Rows<'a>> {
    let (text, mut at) = (layout.body.text, layout.body.at);
    let size = (text.len() / MOST_PARTS).max(SMALLEST_PART).max(layout.width * COLUMN_COST);
    let mut parts = Vec::new();
    while at < text.len() {
        let beyond = text.as_bytes().get(at + size..).unwrap_or_default();
        let end = beyond.iter().position(|&byte| byte == b'\n').map_or(text.len(), |gap| at + size + gap + 1);
        parts.push(Rows { text: &text[..end], at, ..layout.body });
        at = end;
    }
    parts
}
