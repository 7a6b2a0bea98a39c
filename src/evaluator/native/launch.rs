//! The boundary between a run's buffers and the raw pointers that the host's tasks work through.
//!
//! The unsafe code in this folder rests on three things:
//!
//! 1. A [`Step`] comes from the planner. Its layouts and guarded indices stay inside its buffers, it reads no
//!    buffer that it writes, and no two of its points write one element.
//! 2. The buffers of a launch are as the step describes them. This module checks that.
//! 3. The session gives a step outputs that nothing else is using, and dynamic offsets that are in range.

use smallvec::SmallVec;

use crate::array::Buffer;
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::plan::{BufferSpec, Step};

/// The work of one step, on raw memory.
pub trait HostTask {
    /// # Safety
    /// The task was built from a step of the planner's, and `buffers` and `params` are that step's arguments,
    /// as the module's comment describes them. The buffers are aligned, and outlive the call.
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()>;
}

/// Wraps the task that was built from `step`, so that each launch checks its buffers first.
pub fn checked(step: &Step, task: impl HostTask + 'static) -> Box<dyn Executable> {
    Box::new(Checked { task, signature: Signature::of(step) })
}

struct Checked<T> {
    task: T,
    signature: Signature,
}

impl<T: HostTask> Executable for Checked<T> {
    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let addresses = self.signature.addresses(buffers)?;
        // SAFETY: the buffers match the step, and are borrowed for the call. A block is aligned for any
        // dtype. The rest is the planner's and the session's part: see the module's comment.
        unsafe { self.task.run(host, &addresses, params) }
    }
}

/// The buffers that a step takes.
pub struct Signature {
    specs: Vec<BufferSpec>,
    /// How many of them are inputs.
    reads: usize,
}

impl Signature {
    pub fn of(step: &Step) -> Signature {
        Signature { specs: step.buffers.iter().map(|(_, spec)| *spec).collect(), reads: step.reads }
    }

    /// Where the buffers of a launch start. It panics on a mismatch, which no script can cause.
    #[inline]
    pub fn addresses(&self, buffers: &[&Buffer]) -> Result<SmallVec<[Address; 8]>> {
        let specs = &self.specs;
        assert!(buffers.len() == specs.len(), "a step got {} buffers for {specs:?}", buffers.len());
        let mut addresses = SmallVec::with_capacity(specs.len());
        for (buffer, spec) in buffers.iter().zip(specs) {
            let block = buffer.host()?;
            let is_match = buffer.dtype() == spec.dtype && buffer.byte_len() == spec.byte_len();
            let is_backed = block.bytes().len() >= spec.byte_len();
            assert!(is_match && is_backed, "a step got a buffer that is no {spec:?}");
            addresses.push(Address(block.start()));
        }
        // A run may give an output the buffer of a value that has died.
        buffers[self.reads..].iter().for_each(|output| output.drop_attachment());
        Ok(addresses)
    }
}

/// A pointer into host memory that threads may share.
#[derive(Clone, Copy)]
pub struct Address(pub *mut u8);

// SAFETY: holding or copying a pointer accesses nothing. Each access is unsafe, and must rule out races.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    /// The element that lies `offset` elements further on.
    #[inline(always)]
    pub fn at<T>(self, offset: isize) -> *mut T {
        self.0.cast::<T>().wrapping_offset(offset)
    }

    #[inline(always)]
    pub fn byte_offset(self, bytes: isize) -> Address {
        Address(self.0.wrapping_offset(bytes))
    }

    /// # Safety
    /// The `len` elements from `start` lie in one buffer, and nothing writes them while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'a, T>(self, start: usize, len: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.at(start as isize), len) }
    }

    /// # Safety
    /// The `len` elements from `start` lie in one buffer, and nothing else uses them while the slice lives.
    #[inline(always)]
    pub unsafe fn slice_mut<'a, T>(self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.at(start as isize), len) }
    }
}

/// Rows of consecutive elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: Address,
    /// The bytes from one row to the next.
    pub pitch: isize,
}

impl Matrix {
    /// The part that starts at this row, and this many bytes along it.
    pub fn from(self, row: usize, bytes: usize) -> Matrix {
        Matrix { start: self.start.byte_offset(row as isize * self.pitch + bytes as isize), ..self }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::rc::Rc;

    use super::Signature;
    use crate::array::{Buffer, DType, HostPool};
    use crate::plan::BufferSpec;

    #[test]
    fn only_buffers_that_match_the_step_are_accepted() {
        let buffer = |dtype, len, bytes| {
            Buffer::on_host(dtype, len, Rc::new(HostPool::default().take(bytes).unwrap()))
        };
        let signature = Signature { specs: vec![BufferSpec { dtype: DType::F32, len: 4 }], reads: 1 };
        let is_accepted = |buffers: &[&Buffer]| {
            catch_unwind(AssertUnwindSafe(|| signature.addresses(buffers).unwrap())).is_ok()
        };
        assert!(is_accepted(&[&buffer(DType::F32, 4, 16)]));
        assert!(!is_accepted(&[]));
        assert!(!is_accepted(&[&buffer(DType::I32, 4, 16)]));
        assert!(!is_accepted(&[&buffer(DType::F32, 3, 12)]));
        assert!(!is_accepted(&[&buffer(DType::F32, 4, 12)]), "its block is shorter than it claims");
    }
}
