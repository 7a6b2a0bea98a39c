//! Device buffers. A step takes its outputs from the pool here, and they go back when their last handle is
//! dropped, which spares a warm loop every call to the driver's allocator.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use opencl3::memory::{Buffer as Allocation, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::cl_mem;
use rustc_hash::FxHashMap;

use super::{OpenCl, failed};
use crate::array::{Block, Buffer, DeviceId, DeviceMemory};
use crate::error::{Error, Result, bail};

/// Free buffers up to this total are always kept.
const MIN_KEPT_BYTES: usize = 1 << 30;

#[derive(Default)]
pub struct Pool {
    /// By capacity. The queue runs in order, so a freed buffer can be handed out before its last reader ran.
    free: RefCell<FxHashMap<usize, Vec<Allocation<u8>>>>,
    free_bytes: Cell<usize>,
    used_bytes: Cell<usize>,
    peak_bytes: Cell<usize>,
}

pub struct Memory {
    device: Rc<OpenCl>,
    /// `None` only while it is dropped.
    allocation: Option<Allocation<u8>>,
    len: usize,
    capacity: usize,
}

/// Rounds up by at most an eighth, so that nearby sizes share buffers.
fn capacity_for(len: usize) -> usize {
    len.max(1).next_multiple_of((len.next_power_of_two() / 16).max(512))
}

impl Pool {
    fn take_free(&self, capacity: usize) -> Option<Allocation<u8>> {
        let allocation = self.free.borrow_mut().get_mut(&capacity)?.pop()?;
        self.free_bytes.update(|bytes| bytes - capacity);
        Some(allocation)
    }
}

impl OpenCl {
    pub(super) fn take_memory(self: &Rc<Self>, len: usize) -> Result<Memory> {
        let max_len = self.limits.max_buffer_size;
        if len > max_len {
            bail!(
                "a tensor of {len} bytes is too large for {}, whose buffers hold {max_len} at most",
                self.name
            );
        }
        let pool = &self.pool;
        let capacity = capacity_for(len).min(max_len);
        let allocation = match pool.take_free(capacity) {
            Some(allocation) => allocation,
            None => self.allocate_anew(capacity)?,
        };
        pool.used_bytes.update(|bytes| bytes + capacity);
        pool.peak_bytes.update(|bytes| bytes.max(pool.used_bytes.get()));
        let mut stats = self.resources.stats.borrow_mut();
        stats.device_bytes += len;
        stats.peak_device_bytes = stats.peak_device_bytes.max(stats.device_bytes);
        Ok(Memory { device: self.clone(), allocation: Some(allocation), len, capacity })
    }

    fn allocate_anew(&self, capacity: usize) -> Result<Allocation<u8>> {
        // Drivers allocate lazily and fail only at a launch, so the books are kept here.
        let pool = &self.pool;
        let total = self.limits.global_mem_size;
        let used = pool.used_bytes.get();
        let free = pool.free_bytes.get();
        if used + capacity > total {
            return Err(Error::OutOfMemory(format!(
                "{} has {total} bytes, {used} are in use, and {capacity} more are needed",
                self.name
            )));
        }
        // What a step needs at once is kept, so that a warm loop allocates nothing.
        let max_free = (4 * pool.peak_bytes.get()).max(MIN_KEPT_BYTES).min(total / 4);
        if used + free + capacity > total / 4 * 3 || free > max_free {
            self.queue.finish()?;
            pool.free.take();
            pool.free_bytes.set(0);
        }
        // SAFETY: no host pointer is given.
        unsafe { Allocation::create(&self.context, CL_MEM_READ_WRITE, capacity, std::ptr::null_mut()) }
            .map_err(failed("allocate a buffer"))
    }

    /// The handle of a buffer that has been uploaded to this device. An empty one is null.
    pub(super) fn handle_of(&self, buffer: &Buffer) -> cl_mem {
        let Some(copy) = buffer.copy_on(self.id) else { return std::ptr::null_mut() };
        (&*copy as &dyn Any).downcast_ref::<Memory>().expect("this device made the copy").handle()
    }
}

impl Memory {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn handle(&self) -> cl_mem {
        self.allocation.as_ref().expect("it is not being dropped").get()
    }
}

impl DeviceMemory for Memory {
    fn device(&self) -> DeviceId {
        self.device.id
    }

    fn download(&self) -> Result<Block> {
        let mut block = self.device.resources.host_pool.take(self.len)?;
        self.device.queue.download(self.handle(), block.bytes_mut())?;
        Ok(block)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let pool = &self.device.pool;
        pool.free.borrow_mut().entry(self.capacity).or_default().extend(self.allocation.take());
        pool.free_bytes.update(|bytes| bytes + self.capacity);
        pool.used_bytes.update(|bytes| bytes - self.capacity);
        self.device.resources.stats.borrow_mut().device_bytes -= self.len;
    }
}
