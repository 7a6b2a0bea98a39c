//! Conditions that kernels check as they run.
//!
//! A kernel reports a failure as a site number and the value at fault. The number is an argument, so one
//! plan serves every line that builds the same check.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Context, Op, Tensor};
use crate::array::{DType, Scalar};
use crate::error::{Error, Origin, Result};

/// Past this many, each line has one more site, with the latest message that it built. A loop whose messages
/// all differ would otherwise grow without end.
const MOST_SITES: usize = 4096;

#[derive(Default)]
struct Sites {
    /// The site numbered 1 comes first, since 0 means no fault.
    all: Vec<(String, Option<Origin>)>,
    /// A line's last site has no message here.
    positions: FxHashMap<(Option<String>, Option<Origin>), usize>,
}

thread_local! {
    static SITES: RefCell<Sites> = RefCell::default();
}

impl Sites {
    fn number(&mut self, message: String, origin: Option<Origin>) -> usize {
        let mut key = (Some(message.clone()), origin.clone());
        if self.all.len() >= MOST_SITES && !self.positions.contains_key(&key) {
            key.0 = None;
        }
        let position = *self.positions.entry(key).or_insert(self.all.len());
        self.all.resize(self.all.len().max(position + 1), Default::default());
        self.all[position] = (message, origin);
        position + 1
    }
}

impl Tensor {
    /// This tensor, and an error at run time wherever `holds` is false. A `{}` in the message stands for
    /// the integer at fault.
    pub fn guard(&self, holds: &Tensor, message: String) -> Result<Tensor> {
        let origin = Context::read(|context| context.origin.clone());
        let site = SITES.with_borrow_mut(|sites| sites.number(message, origin));
        let site = Tensor::argument(DType::I32, Scalar::Int(site as i128))?;
        Tensor::build(Op::Guard, self.dtype, [self.clone(), holds.clone(), site])
    }
}

/// The error for a failure that a kernel reported.
pub fn fault(site: u32, value: i64) -> Error {
    SITES.with_borrow(|sites| match sites.all.get((site as usize).wrapping_sub(1)) {
        Some((message, origin)) => {
            Error::Invalid(message.replacen("{}", &value.to_string(), 1)).built_at(origin.as_ref())
        }
        None => Error::Invalid(format!("a kernel reported the unknown fault {site}")),
    })
}
