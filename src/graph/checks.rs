//! Conditions that kernels check as they run.
//!
//! A kernel reports a failure as a site number and the value at fault. The number is an argument, so one
//! plan serves every line that builds the same check.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Op, Tensor};
use crate::array::{DType, Scalar};
use crate::error::{Error, Origin, Result};

/// Past this many, each line has one more site, with the latest message that it built. A loop whose messages
/// all differ would otherwise grow without end.
const MAX_SITES: usize = 4096;

#[derive(Default)]
struct Sites {
    /// The site numbered 1 comes first, since 0 means no fault.
    all: Vec<(String, Option<Origin>)>,
    /// Indices into `all`, by message and script line. A line's site past `MAX_SITES` has no message here.
    indices: FxHashMap<(Option<String>, Option<Origin>), usize>,
    faults: u64,
}

/// The message and script line of each check that a graph has built. Devices share it, since they learn of a
/// failure only when they are next waited for.
#[derive(Clone, Default)]
pub struct Checks(Rc<RefCell<Sites>>);

impl Sites {
    /// Gives the site's number, which is the same for the same message and line.
    fn register(&mut self, message: String, origin: Option<Origin>) -> usize {
        let mut key = (Some(message.clone()), origin.clone());
        if self.all.len() >= MAX_SITES && !self.indices.contains_key(&key) {
            key = (None, origin.clone());
        }
        let index = *self.indices.entry(key).or_insert(self.all.len());
        if index == self.all.len() {
            self.all.push((message, origin));
        } else {
            self.all[index] = (message, origin);
        }
        index + 1
    }
}

impl Tensor {
    /// This tensor, and an error at run time wherever `holds` is false. A `{}` in the message stands for
    /// the integer at fault.
    pub fn guard(&self, holds: &Tensor, message: String) -> Result<Tensor> {
        let origin = self.graph.context().origin.clone();
        let subject = self.graph.context().subject.clone();
        let message = match subject {
            Some(subject) => format!("{subject}: {message}"),
            None => message,
        };
        let site = self.graph.checks.site(message, origin);
        let site = self.graph.argument(DType::I32, Scalar::Int(site as i128))?;
        self.graph.build(Op::Guard, self.dtype, [self.clone(), holds.clone(), site])
    }
}

impl Checks {
    /// The number by which a kernel reports this failure.
    pub fn site(&self, message: String, origin: Option<Origin>) -> usize {
        self.0.borrow_mut().register(message, origin)
    }

    /// How many failures were reported so far.
    pub fn faults(&self) -> u64 {
        self.0.borrow().faults
    }

    /// The error for a failure that a kernel reported.
    pub fn fault(&self, site: u32, value: i64) -> Error {
        self.0.borrow_mut().faults += 1;
        match self.0.borrow().all.get((site as usize).wrapping_sub(1)) {
            Some((message, origin)) => {
                Error::Invalid(message.replacen("{}", &value.to_string(), 1)).built_at(origin.as_ref())
            }
            None => Error::Invalid(format!("a kernel reported the unknown fault {site}")),
        }
    }
}
