//! Conditions that kernels check as they run.
//!
//! A kernel reports a failure as a site number and the value at fault. The number is an argument, so one
//! plan serves every line that builds the same check.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Context, Op, Tensor};
use crate::array::{DType, Scalar};
use crate::error::{Error, Origin, Result};

thread_local! {
    /// Each message and line, with its number. Numbers start at 1, since 0 means no fault.
    static SITES: RefCell<FxHashMap<(String, Option<Origin>), u32>> = RefCell::default();
}

impl Tensor {
    /// This tensor, and an error at run time wherever `holds` is false. A `{}` in the message stands for
    /// the integer at fault.
    pub fn guard(&self, holds: &Tensor, message: String) -> Result<Tensor> {
        let origin = Context::read(|context| context.origin.clone());
        let site = SITES.with_borrow_mut(|sites| {
            let next = sites.len() as u32 + 1;
            *sites.entry((message, origin)).or_insert(next)
        });
        let site = Tensor::argument(DType::I32, Scalar::Int(site.into()))?;
        Tensor::build(Op::Guard, self.dtype, [self.clone(), holds.clone(), site])
    }
}

/// The error for a failure that a kernel reported.
pub fn fault(site: u32, value: i64) -> Error {
    SITES.with_borrow(|sites| match sites.iter().find(|(_, number)| **number == site) {
        Some(((message, origin), _)) => {
            Error::Invalid(message.replacen("{}", &value.to_string(), 1)).built_at(origin.as_ref())
        }
        None => Error::Invalid(format!("a kernel reported the unknown fault {site}")),
    })
}
