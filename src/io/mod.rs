//! Reads data files into host arrays, and writes them back, with one module for each format.
//!
//! The script functions `load`, `save` and their like call it. A file's extension picks the format, unless one is named.

mod checkpoint;
pub mod csv;
mod data_file;
mod float8;
mod format;
mod gguf;
mod glob;
pub mod hub;
mod idx;
mod jpeg;
pub mod json;
mod npy;
mod npz;
pub mod onnx;
mod pixels;
mod png;
mod safetensors;
mod shards;
mod source;
mod text_file;
pub mod tokenizer;
pub mod wav;

use std::path::Path;

pub use checkpoint::Checkpoint;
pub use data_file::DataFile;
pub use format::Format;
pub use gguf::{StoredTensor, gguf_metadata, gguf_tensors};
pub use glob::matching_paths;
pub use text_file::encoding_named;

/// Readers go by this and not by the name, which a browser keeps when it unpacks a download.
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

fn extension(path: &Path) -> String {
    path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).unwrap_or_default()
}
