//! Device buffers. A step takes its outputs from the pool here, and they go back when their last handle is
//! dropped, which spares a warm loop every call to the driver's allocator.
//!
//! On a device that shares the host's memory, a large buffer lies in a host block, so that a tensor that both
//! sides use is held once. The host sees such a block only after a download, which waits for the kernels that
//! write it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::rc::Rc;

use opencl3::memory::{Buffer as ClBuffer, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem};
use opencl3::types::cl_mem;

use super::OpenCl;
use crate::array::{Block, Buffer, DeviceId, DeviceMemory};
use crate::error::{Cause, Result};

/// Free buffers up to this total are always kept.
const MIN_KEPT_BYTES: usize = 1 << 30;
/// A free buffer also serves a size that is up to half less, if it wastes no more than this. Work whose shapes change
/// then seldom calls the driver's allocator.
const MAX_SPARE_BYTES: usize = 1 << 20;

struct Allocation {
    buffer: ClBuffer<u8>,
    /// The host memory that it lies in, if any.
    block: Option<Rc<Block>>,
}

#[derive(Default)]
pub struct Pool {
    /// By capacity. The queue runs in order, so a freed buffer can be handed out before its last reader ran.
    free: RefCell<BTreeMap<usize, Vec<Allocation>>>,
    free_bytes: Cell<usize>,
    used_bytes: Cell<usize>,
    peak_bytes: Cell<usize>,
}

pub struct Memory {
    device: Rc<OpenCl>,
    /// `None` only while it is dropped.
    allocation: Option<Allocation>,
    len: usize,
    capacity: usize,
    /// False if it lies in a block that the host made.
    is_pooled: bool,
}

/// Rounds up by at most an eighth, so that nearby sizes share buffers.
fn capacity_for(len: usize) -> usize {
    len.max(1).next_multiple_of((len.next_power_of_two() / 16).max(512))
}

impl Pool {
    /// The smallest free buffer with one of these capacities, and its own.
    fn take_free(&self, capacities: RangeInclusive<usize>) -> Option<(Allocation, usize)> {
        let mut free = self.free.borrow_mut();
        let (allocation, capacity) =
            free.range_mut(capacities).find_map(|(&capacity, list)| Some((list.pop()?, capacity)))?;
        self.free_bytes.update(|bytes| bytes - capacity);
        Some((allocation, capacity))
    }
}

impl OpenCl {
    pub(super) fn take_memory(self: &Rc<Self>, len: usize) -> Result<Memory> {
        self.check_size(len)?;
        let capacity = capacity_for(len).min(self.limits.max_buffer_size);
        // Memory that the host shares is cheap to allocate.
        let spare = if self.limits.shares_host_memory { 0 } else { capacity.min(MAX_SPARE_BYTES) };
        let (mut allocation, capacity) = match self.pool.take_free(capacity..=capacity + spare) {
            Some(free) => free,
            None => {
                self.make_room(capacity)?;
                let block = self.shares(capacity).then(|| self.resources.host_pool.take(capacity));
                (self.allocate_in(block.transpose()?.map(Rc::new), capacity)?, capacity)
            }
        };
        if let Some(block) = &mut allocation.block {
            Rc::get_mut(block).expect("a free block has no other holder").set_len(len);
        }
        Ok(self.account_for(allocation, len, capacity, true))
    }

    /// Memory that holds a host block's data: the block itself if the device can use it, or else a copy.
    pub(super) fn memory_with(self: &Rc<Self>, block: &Rc<Block>) -> Result<Memory> {
        let len = block.bytes().len();
        let memory = if self.shares(len) && !block.is_mapped() {
            self.check_size(len)?;
            let capacity = len.next_multiple_of(Block::PAGE).min(self.limits.max_buffer_size);
            self.make_room(capacity)?;
            self.account_for(self.allocate_in(Some(block.clone()), capacity)?, len, capacity, false)
        } else {
            let memory = self.take_memory(len)?;
            self.queue.upload(memory.handle(), block)?;
            memory
        };
        self.resources.stats.borrow_mut().bytes_to_device += len;
        Ok(memory)
    }

    /// Drivers use host memory without a copy only if it is aligned, and Intel's GPUs want whole pages.
    fn shares(&self, len: usize) -> bool {
        let limits = &self.limits;
        limits.shares_host_memory && len >= Block::MIN_PAGED_BYTES && limits.buffer_alignment <= Block::PAGE
    }

    fn check_size(&self, len: usize) -> Result<()> {
        let max_len = self.limits.max_buffer_size;
        if len > max_len {
            let detail = format_args!("it takes {len} bytes, and a buffer holds {max_len} at most");
            return Err(self.unfit(Cause::BufferSize, detail));
        }
        Ok(())
    }

    fn account_for(
        self: &Rc<Self>,
        allocation: Allocation,
        len: usize,
        capacity: usize,
        is_pooled: bool,
    ) -> Memory {
        let pool = &self.pool;
        pool.used_bytes.update(|bytes| bytes + capacity);
        pool.peak_bytes.update(|bytes| bytes.max(pool.used_bytes.get()));
        let mut stats = self.resources.stats.borrow_mut();
        stats.device_bytes += len;
        stats.peak_device_bytes = stats.peak_device_bytes.max(stats.device_bytes);
        Memory { device: self.clone(), allocation: Some(allocation), len, capacity, is_pooled }
    }

    /// Drivers allocate lazily and fail only at a launch, so the books are kept here.
    fn make_room(&self, capacity: usize) -> Result<()> {
        let pool = &self.pool;
        let total = self.limits.global_mem_size;
        let used = pool.used_bytes.get();
        let free = pool.free_bytes.get();
        if used + capacity > total {
            let detail =
                format_args!("it has {total} bytes, {used} are in use, and {capacity} more are needed");
            return Err(self.unfit(Cause::Memory, detail));
        }
        // What a step needs at once is kept, so that a warm loop allocates nothing.
        let max_free = (4 * pool.peak_bytes.get()).max(MIN_KEPT_BYTES).min(total / 4);
        if used + free + capacity > total / 4 * 3 || free > max_free {
            self.empty_pool()?;
        }
        self.queue.release_finished()
    }

    pub(super) fn empty_pool(&self) -> Result<()> {
        self.queue.finish()?;
        self.pool.free.take();
        self.pool.free_bytes.set(0);
        Ok(())
    }

    fn allocate_in(&self, block: Option<Rc<Block>>, capacity: usize) -> Result<Allocation> {
        let (flags, start) = match &block {
            Some(block) => (CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, block.start().cast()),
            None => (CL_MEM_READ_WRITE, null_mut()),
        };
        // SAFETY: a block owns whole pages, which cover the capacity, and is kept until the device is done
        // with it.
        let buffer = unsafe { ClBuffer::create(&self.context, flags, capacity, start) };
        Ok(Allocation { buffer: buffer.map_err(self.queue.refused("allocate a buffer"))?, block })
    }

    /// The handle of a buffer that has been uploaded to this device. An empty one is null.
    pub(super) fn handle_of(&self, buffer: &Buffer) -> cl_mem {
        let Some(copy) = buffer.copy_on(self.id) else { return std::ptr::null_mut() };
        (&**copy as &dyn Any).downcast_ref::<Memory>().expect("this device made the copy").handle()
    }
}

impl Memory {
    pub fn len(&self) -> usize {
        self.len
    }

    /// A copy that is not counted as a download.
    pub fn read(&self) -> Result<Block> {
        let mut block = Block::new(self.len)?;
        self.device.queue.read(self.handle(), block.bytes_mut()).map(|()| block)
    }

    pub fn handle(&self) -> cl_mem {
        self.allocation.as_ref().expect("it is not being dropped").buffer.get()
    }
}

impl DeviceMemory for Memory {
    fn device(&self) -> DeviceId {
        self.device.id
    }

    fn host_block(&self) -> Option<&Rc<Block>> {
        self.allocation.as_ref()?.block.as_ref()
    }

    fn download(&self) -> Result<Rc<Block>> {
        let block = match self.host_block() {
            Some(block) => block.clone(),
            None => Rc::new(self.device.resources.host_pool.take(self.len)?),
        };
        // SAFETY: the block has this length, and the host has not seen it yet. OpenCL allows a buffer to be
        // read into its own memory, which only makes that current.
        let into = unsafe { std::slice::from_raw_parts_mut(block.start(), self.len) };
        self.device.queue.download(self.handle(), into)?;
        Ok(block)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let pool = &self.device.pool;
        pool.used_bytes.update(|bytes| bytes - self.capacity);
        self.device.resources.stats.borrow_mut().device_bytes -= self.len;
        match self.allocation.take() {
            // A host array may still show the block, so no later kernel may write to it.
            Some(Allocation { buffer, block: Some(block) })
                if !self.is_pooled || Rc::strong_count(&block) > 1 =>
            {
                drop(buffer);
                self.device.queue.hold_until_done(block);
            }
            allocation => {
                pool.free.borrow_mut().entry(self.capacity).or_default().extend(allocation);
                pool.free_bytes.update(|bytes| bytes + self.capacity);
            }
        }
    }
}
