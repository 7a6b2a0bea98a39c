//! A device's in-order command queue. It takes launches and transfers, and returns without waiting for them. A
//! check that fails in a kernel is left in a fault record, and raised when the host next waits for a result.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cl3::command_queue::{
    enqueue_copy_buffer, enqueue_fill_buffer, enqueue_read_buffer, enqueue_write_buffer,
};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_SUCCESS, ClError,
    DLOPEN_FUNCTION_NOT_AVAILABLE,
};
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_event, cl_mem};

use super::codegen::COUNT_PITCH;
use super::timer::Timer;
use super::{failed, pinned};
use crate::array::{Block, DeviceId};
use crate::error::{Cause, Error, Result, Unfit};
use crate::evaluator::{self, DeviceKind, Resources};
use crate::plan::MAX_STAGES;
use crate::tuner::Lws;

/// How far the host may run ahead, which bounds the driver's memory.
const MAX_PENDING: usize = 2048;
/// A wait that may be longer than this is left to another thread, so that Ctrl-C can end it.
const MAX_BLOCKING_SECONDS: f64 = 0.25;
/// The work of a launch that may take any time.
pub const UNKNOWN_WORK: usize = usize::MAX;

/// A site, and the two halves of the value at fault.
type FaultRecord = [u32; 3];

pub struct Queue {
    main: Arc<CommandQueue>,
    timer: Timer,
    device: DeviceId,
    device_name: String,
    /// The commands that have not been waited for.
    pending: Cell<usize>,
    /// The operations in the launches that have not been waited for.
    backlog: Cell<usize>,
    /// A backlog that the device surely clears within a blocking wait.
    max_blocking_backlog: usize,
    /// Host memory that the driver may still be using, until each event.
    in_use: RefCell<VecDeque<(Event, Rc<Block>)>>,
    context: Arc<Context>,
    resources: Rc<Resources>,
    /// Made at the first large transfer, unless the device shares the host's memory.
    ring: OnceCell<Option<RefCell<pinned::Ring>>>,
    faults: Buffer<u32>,
    may_have_fault: Cell<bool>,
}

impl Queue {
    pub fn new(
        context: Arc<Context>,
        device: Device,
        info: &evaluator::Device,
        resources: Rc<Resources>,
    ) -> Result<Queue> {
        // SAFETY: the device belongs to the context.
        #[allow(deprecated, reason = "its successor is missing from OpenCL 1.2 drivers")]
        let create = |properties| unsafe { CommandQueue::create(&context, device.id(), properties) };
        // A sequence keeps a count for each of its stages after the record.
        let mut clear = [0u32; COUNT_PITCH * (1 + MAX_STAGES)];
        let flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
        // SAFETY: the driver copies from `clear`, which has this length, before it returns.
        let faults = unsafe { Buffer::create(&context, flags, clear.len(), clear.as_mut_ptr().cast()) };
        let shares_host_memory = info.limits.as_ref().is_some_and(|limits| limits.shares_host_memory);
        Ok(Queue {
            main: Arc::new(create(0).map_err(failed("create a queue"))?),
            timer: Timer::new(create(CL_QUEUE_PROFILING_ENABLE).map_err(failed("create a queue"))?),
            device: info.id,
            device_name: info.name.clone(),
            pending: Cell::new(0),
            backlog: Cell::new(0),
            max_blocking_backlog: (MAX_BLOCKING_SECONDS * slowest_rate(info)) as usize,
            in_use: RefCell::default(),
            context: context.clone(),
            resources,
            ring: if shares_host_memory { None.into() } else { OnceCell::new() },
            faults: faults.map_err(failed("allocate a buffer"))?,
            may_have_fault: Cell::new(false),
        })
    }

    pub fn fault_record(&self) -> cl_mem {
        self.faults.get()
    }

    /// Notes that a kernel with a check is about to be launched.
    pub fn expect_fault(&self) {
        self.may_have_fault.set(true);
    }

    pub fn may_have_fault(&self) -> bool {
        self.may_have_fault.get()
    }

    /// The kernel's arguments must be set. `work` is about how many operations it takes.
    pub fn launch(&self, kernel: &Kernel, range: ([usize; 3], Option<Lws>), work: usize) -> Result<()> {
        if self.pending.get() >= MAX_PENDING {
            self.wait()?;
        }
        enqueue(&self.main, kernel, range, null_mut()).map_err(self.refused("launch a kernel"))?;
        self.pending.update(|pending| pending + 1);
        self.backlog.update(|backlog| backlog.saturating_add(work));
        Ok(())
    }

    /// Runs a kernel alone, and gives the time that the device took.
    pub fn time(&self, kernel: &Kernel, range: ([usize; 3], Option<Lws>), work: usize) -> Result<Duration> {
        self.wait()?;
        let mut event = null_mut();
        let started = Instant::now();
        enqueue(&self.timer.queue, kernel, range, &raw mut event).map_err(self.refused("launch a kernel"))?;
        let event = Event::new(event);
        if work > self.max_blocking_backlog {
            // If Ctrl-C ends the wait, later work must still follow this kernel.
            self.timer.queue.flush().map_err(failed("time a kernel"))?;
            // SAFETY: the event belongs to the queue's context.
            unsafe { self.main.enqueue_barrier_with_wait_list(&[event.get()]) }
                .map_err(failed("time a kernel"))?;
            self.backlog.set(work);
            self.wait()?;
        }
        event.wait().map_err(failed("time a kernel"))?;
        Ok(self.timer.time_of(&event, started.elapsed(), &self.context))
    }

    pub fn has_working_timer(&self) -> bool {
        self.timer.trusts_device(&self.context)
    }

    /// For a command that the driver would not take, which leaves earlier work unharmed. Drivers allocate a
    /// buffer at its first use, so this is where they run out of memory.
    pub fn refused<Code: Into<ClError>>(&self, action: &'static str) -> impl Fn(Code) -> Error {
        move |code| {
            let code = code.into();
            let (cause, detail) = match code.0 {
                CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => {
                    (Cause::Memory, format!("it cannot {action} ({code})"))
                }
                CL_INVALID_BUFFER_SIZE => (Cause::BufferSize, code.to_string()),
                _ => (Cause::Launch, format!("{action}: {code}")),
            };
            Error::Unfit(Unfit::new(self.device, &self.device_name, cause, detail))
        }
    }

    fn ring_for(&self, len: usize) -> Option<&RefCell<pinned::Ring>> {
        if len < pinned::MIN_BYTES {
            return None;
        }
        let make = || {
            let ring = pinned::Ring::new(&self.context, &self.main);
            ring.inspect_err(|error| self.resources.warn_once(error)).ok().map(RefCell::new)
        };
        self.ring.get_or_init(make).as_ref()
    }

    pub fn upload(&self, to: cl_mem, block: &Rc<Block>) -> Result<()> {
        let refused = self.refused("take a copy of a tensor");
        if let Some(ring) = self.ring_for(block.bytes().len()) {
            return ring.borrow_mut().upload(
                &self.main,
                &self.resources.threads,
                to,
                block.bytes(),
                self.is_busy(),
                refused,
            );
        }
        self.release_finished()?;
        self.pending.update(|pending| pending + 1);
        let from = block.bytes().as_ptr().cast();
        let len = block.bytes().len();
        // SAFETY: `to` holds at least `len` bytes, and `in_use` keeps the block until the copy is done.
        let event =
            unsafe { enqueue_write_buffer(self.main.get(), to, CL_NON_BLOCKING, 0, len, from, 0, null()) };
        self.in_use.borrow_mut().push_back((Event::new(event.map_err(refused)?), block.clone()));
        Ok(())
    }

    /// Keeps host memory from being freed or updated in place, until the work that is queued now is done.
    pub fn hold_until_done(&self, block: Rc<Block>) {
        if self.pending.get() == 0 && self.backlog.get() == 0 {
            return;
        }
        // SAFETY: the list of events is empty.
        match unsafe { self.main.enqueue_marker_with_wait_list(&[]) } {
            Ok(marker) => self.in_use.borrow_mut().push_back((marker, block)),
            Err(_) => drop(self.main.finish()),
        }
    }

    /// Lets go of the host memory that the device is done with.
    pub fn release_finished(&self) -> Result<()> {
        let mut in_use = self.in_use.borrow_mut();
        while in_use.front().map_or(Ok(false), |(event, _)| is_done(event))? {
            in_use.pop_front();
        }
        Ok(())
    }

    pub fn download(&self, from: cl_mem, into: &mut [u8]) -> Result<()> {
        self.read(from, into)?;
        self.resources.stats.borrow_mut().bytes_to_host += into.len();
        self.raise_fault()
    }

    pub fn fill(&self, buffer: cl_mem, byte: u8, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        self.pending.update(|pending| pending + 1);
        // SAFETY: `buffer` holds at least `len` bytes, and the driver copies the pattern before it returns.
        let event = unsafe {
            enqueue_fill_buffer(self.main.get(), buffer, (&raw const byte).cast(), 1, 0, len, 0, null())
        };
        event.map(|event| drop(Event::new(event))).map_err(self.refused("fill a buffer"))
    }

    pub fn copy(&self, from: cl_mem, to: cl_mem, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        self.pending.update(|pending| pending + 1);
        // SAFETY: both buffers hold at least `len` bytes.
        let event = unsafe { enqueue_copy_buffer(self.main.get(), from, to, 0, 0, len, 0, null()) };
        event.map(|event| drop(Event::new(event))).map_err(self.refused("copy a buffer"))
    }

    /// A download that is not counted, and raises no fault.
    pub fn read(&self, from: cl_mem, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        self.wait_for_long_backlog()?;
        if let Some(ring) = self.ring_for(into.len()) {
            return ring
                .borrow_mut()
                .download(&self.main, &self.resources.threads, from, into)
                .and_then(|()| self.note_idle());
        }
        let to = into.as_mut_ptr().cast();
        let len = into.len();
        // SAFETY: `from` holds at least `len` bytes, and the call returns only once it has filled `into`.
        let event = unsafe { enqueue_read_buffer(self.main.get(), from, CL_BLOCKING, 0, len, to, 0, null()) };
        drop(Event::new(event.map_err(failed("copy from the device"))?));
        self.note_idle()
    }

    pub fn flush(&self) -> Result<()> {
        self.main.flush().map_err(failed("start the queued work"))
    }

    pub fn finish(&self) -> Result<()> {
        self.wait()?;
        self.raise_fault()
    }

    fn is_busy(&self) -> bool {
        self.backlog.get() > self.max_blocking_backlog
    }

    /// Comes before each call that blocks until the queued work is done.
    fn wait_for_long_backlog(&self) -> Result<()> {
        if self.is_busy() {
            let queue = self.main.clone();
            let finished = self.resources.console.interrupt.wait_for(move || queue.finish())?;
            finished.map_err(failed("finish the queued work"))?;
            self.backlog.set(0);
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        self.wait_for_long_backlog()?;
        self.main.finish().map_err(failed("finish the queued work"))?;
        self.note_idle()
    }

    fn note_idle(&self) -> Result<()> {
        self.pending.set(0);
        self.backlog.set(0);
        self.in_use.take().iter().try_for_each(|(event, _)| is_done(event).map(drop))
    }

    fn raise_fault(&self) -> Result<()> {
        let mut record = FaultRecord::default();
        if self.may_have_fault.get() {
            self.read(self.faults.get(), bytemuck::cast_slice_mut(&mut record))?;
            self.may_have_fault.set(false);
        }
        let [site, low, high] = record;
        if site == 0 {
            return Ok(());
        }
        let mut clear = Block::new(size_of::<FaultRecord>())?;
        clear.bytes_mut().fill(0);
        self.upload(self.faults.get(), &Rc::new(clear))?;
        Err(self.resources.checks.fault(site, (u64::from(high) << 32 | u64::from(low)) as i64))
    }
}

/// Operations a second that a device reaches even on a kernel that does not suit it. Its score is about its
/// compute units times its MHz.
fn slowest_rate(device: &evaluator::Device) -> f64 {
    let per_unit_and_cycle = if device.kind == DeviceKind::Gpu { 16.0 } else { 0.1 };
    device.score as f64 * 1e6 * per_unit_and_cycle
}

/// The driver may still be reading host memory that goes with the queue.
impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.main.finish();
    }
}

/// A command that failed after it was queued has its error code for a status.
fn is_done(upload: &Event) -> Result<bool> {
    match upload.command_execution_status().map_err(failed("query a copy"))?.0 {
        code @ ..0 => Err(failed("copy to the device")(code)),
        status => Ok(status == CL_COMPLETE),
    }
}

/// Calls the driver directly, since the wrappers always ask for an event, which costs time at each launch.
fn enqueue(
    queue: &CommandQueue,
    kernel: &Kernel,
    (global, local): ([usize; 3], Option<Lws>),
    event: *mut cl_event,
) -> Result<(), ClError> {
    let local = local.as_ref().map_or(null(), |local| local.as_ptr());
    let status = cl3::load_library().as_ref().ok().and_then(|library| {
        library.clEnqueueNDRangeKernel(
            queue.get(),
            kernel.get(),
            3,
            null(),
            global.as_ptr(),
            local,
            0,
            null(),
            event,
        )
    });
    match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
        CL_SUCCESS => Ok(()),
        code => Err(ClError(code)),
    }
}
