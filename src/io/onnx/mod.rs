//! Reads ONNX models as graphs of ordinary tensors, and writes graphs as ONNX models.
//!
//! | Module | Its job |
//! |---|---|
//! | `proto`, `tensor`, `external`, `stored` | the file's messages, and the data of its tensors |
//! | `census`, `reader`, `order`, `program` | check a model once, and turn it into a list of steps over numbered slots |
//! | `model`, `apply` | take the inputs, and call each step's rule on them |
//! | `fold` | works out shape arithmetic as it is built |
//! | `channel_order`, `precomputed` | cancel the transposes between layers; rearrange each weight once |
//! | `node`, `attributes`, `import/` | what a rule is handed; the table of rules |
//! | `export/` | writes a graph as a model |

mod apply;
mod attributes;
mod census;
mod channel_order;
pub mod export;
mod external;
mod fold;
mod import;
mod model;
mod node;
mod order;
mod precomputed;
mod program;
mod proto;
mod reader;
mod stored;
mod tensor;

pub use import::operator_families;
pub use model::Model;
pub use program::Value;
pub use stored::Trainable;
