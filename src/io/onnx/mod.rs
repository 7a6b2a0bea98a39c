//! Reads ONNX models as graphs of ordinary tensors, and writes graphs as ONNX models.

#![allow(dead_code)]

mod external;
mod proto;
mod tensor;
