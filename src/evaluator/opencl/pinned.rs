//! Moves large data to and from a device through a ring of pinned host buffers, which a GPU's bus reads several
//! times faster than ordinary memory. One chunk crosses the bus while the host copies the next.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cl3::command_queue::{enqueue_map_buffer, enqueue_read_buffer, enqueue_write_buffer};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::memory::{Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_int, cl_mem};

use super::failed;
use crate::console::Interrupt;
use crate::error::{Error, Result};
use crate::threads::Threads;

/// Less than this does not repay the pinning.
pub const MIN_BYTES: usize = 1 << 20;
const CHUNK: usize = 8 << 20;
const SLOTS: usize = 3;

pub struct Ring {
    /// It stays mapped for as long as the device lives.
    _buffer: Buffer<u8>,
    start: *mut u8,
    /// For each slot, the last transfer that used it.
    transfers: [Option<Arc<Event>>; SLOTS],
    next: usize,
}

impl Ring {
    pub fn new(context: &Context, queue: &CommandQueue) -> Result<Ring> {
        let len = SLOTS * CHUNK;
        let access = CL_MAP_READ | CL_MAP_WRITE;
        let mut start = null_mut();
        // SAFETY: no host pointer is given, and the mapping covers just the buffer.
        unsafe {
            let buffer = Buffer::create(context, CL_MEM_ALLOC_HOST_PTR, len, null_mut())
                .map_err(failed("allocate pinned memory"))?;
            let mapped = enqueue_map_buffer(
                queue.get(),
                buffer.get(),
                CL_BLOCKING,
                access,
                0,
                len,
                &mut start,
                0,
                null(),
            );
            drop(Event::new(mapped.map_err(failed("map pinned memory"))?));
            Ok(Ring { _buffer: buffer, start: start.cast(), transfers: Default::default(), next: 0 })
        }
    }

    /// A slot's first `len` bytes, once the device is done with them.
    fn idle_slot(&mut self, slot: usize, len: usize) -> Result<&mut [u8]> {
        if let Some(transfer) = self.transfers[slot].take() {
            transfer.wait().map_err(failed("finish a copy"))?;
        }
        // SAFETY: the slot is mapped and holds a whole chunk, and no transfer uses it now.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.add(slot * CHUNK), len) })
    }

    /// Waits for the slot that an upload takes next, in a way that Ctrl-C can end.
    pub fn await_next_slot(&self, interrupt: &Interrupt) -> Result<()> {
        let Some(transfer) = self.transfers[self.next].clone() else { return Ok(()) };
        if transfer.command_execution_status().map_err(failed("query a copy"))?.0 == CL_COMPLETE {
            return Ok(());
        }
        interrupt.wait_for(move || transfer.wait())?.map_err(failed("finish a copy"))
    }

    /// `is_busy` tells that earlier work may keep the copies waiting for long.
    pub fn upload(
        &mut self,
        queue: &CommandQueue,
        threads: &Threads,
        to: cl_mem,
        bytes: &[u8],
        is_busy: bool,
        refused: impl Fn(cl_int) -> Error,
    ) -> Result<()> {
        for (chunk, at) in bytes.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            if is_busy {
                self.await_next_slot(&threads.interrupt)?;
            }
            let slot = self.next;
            self.next = (slot + 1) % SLOTS;
            let staged = self.idle_slot(slot, chunk.len())?;
            threads.copy(chunk, staged);
            let from = staged.as_ptr().cast();
            // SAFETY: `to` holds all the bytes, and the slot is left alone until this event.
            let event = unsafe {
                enqueue_write_buffer(queue.get(), to, CL_NON_BLOCKING, at, chunk.len(), from, 0, null())
            };
            self.transfers[slot] = Some(Arc::new(Event::new(event.map_err(&refused)?)));
            queue.flush().map_err(failed("copy to the device"))?;
        }
        Ok(())
    }

    pub fn download(
        &mut self,
        queue: &CommandQueue,
        threads: &Threads,
        from: cl_mem,
        into: &mut [u8],
    ) -> Result<()> {
        let total = into.len();
        let count = total.div_ceil(CHUNK);
        let range = |chunk: usize| chunk * CHUNK..total.min((chunk + 1) * CHUNK);
        for chunk in 0..count + SLOTS {
            let slot = chunk % SLOTS;
            if let Some(earlier) = chunk.checked_sub(SLOTS).map(range) {
                threads.copy(self.idle_slot(slot, earlier.len())?, &mut into[earlier]);
            }
            if chunk < count {
                let at = range(chunk).start;
                let len = range(chunk).len();
                let to = self.idle_slot(slot, len)?.as_mut_ptr().cast();
                // SAFETY: `from` holds all the bytes, and the slot is left alone until this event.
                let event = unsafe {
                    enqueue_read_buffer(queue.get(), from, CL_NON_BLOCKING, at, len, to, 0, null())
                };
                self.transfers[slot] =
                    Some(Arc::new(Event::new(event.map_err(failed("copy from the device"))?)));
                queue.flush().map_err(failed("copy from the device"))?;
            }
        }
        Ok(())
    }
}
