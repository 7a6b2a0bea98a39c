//! Times commands for the tuner and the profiler. It gives the device's own time, from profiling events,
//! unless that disagrees with the host's clock: some drivers report zeros, or ticks in place of nanoseconds.

use std::cell::Cell;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use cl3::command_queue::enqueue_copy_buffer;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};

/// Any clock moves during a copy of this size.
const COPIED_BYTES: usize = 256 << 10;
const PAUSE: Duration = Duration::from_millis(1);
/// How far the two clocks may differ, as a factor.
const SLACK: u32 = 2;

pub struct Timer {
    /// Apart from the main one, since profiling slows every launch.
    pub queue: CommandQueue,
    /// `None` until the clocks have been compared.
    trusts_device: Cell<Option<bool>>,
}

impl Timer {
    pub fn new(queue: CommandQueue) -> Timer {
        Timer { queue, trusts_device: Cell::new(None) }
    }

    pub fn trusts_device(&self, context: &Context) -> bool {
        if self.trusts_device.get().is_none() {
            self.trusts_device.set(Some(self.clocks_agree(context) == Ok(true)));
        }
        self.trusts_device.get() == Some(true)
    }

    /// The time of a finished command, for which the host waited `on_host`.
    pub fn time_of(&self, event: &Event, on_host: Duration, context: &Context) -> Duration {
        let on_device = span(event, event).filter(|time| *time <= SLACK * on_host + PAUSE);
        if on_device.is_none() {
            // For good, since times from two clocks cannot be compared.
            self.trusts_device.set(Some(false));
        }
        on_device.filter(|_| self.trusts_device(context)).unwrap_or(on_host)
    }

    /// Two copies with a pause between them span more than the pause, and less than the host waits for it
    /// all. That holds however busy the machine is.
    fn clocks_agree(&self, context: &Context) -> Result<bool, ClError> {
        let len = COPIED_BYTES;
        // SAFETY: no host pointer is given.
        let buffer = unsafe { Buffer::<u8>::create(context, CL_MEM_READ_WRITE, 2 * len, null_mut()) }?;
        let copy = || -> Result<Event, ClError> {
            let handle = buffer.get();
            // SAFETY: it copies one half of the buffer to the other.
            let event = Event::new(unsafe {
                enqueue_copy_buffer(self.queue.get(), handle, handle, 0, len, len, 0, null())
            }?);
            event.wait().map(|()| event)
        };
        let started = Instant::now();
        let first = copy()?;
        std::thread::sleep(PAUSE);
        let second = copy()?;
        let plausible = PAUSE / SLACK..=SLACK * started.elapsed();
        let each_took_time = span(&first, &first).is_some() && span(&second, &second).is_some();
        Ok(each_took_time && span(&first, &second).is_some_and(|time| plausible.contains(&time)))
    }
}

/// From the start of one command to the end of another. `None` if the driver gives no positive time.
fn span(from: &Event, to: &Event) -> Option<Duration> {
    let start = from.profiling_command_start().ok()?;
    let end = to.profiling_command_end().ok()?;
    (end > start).then(|| Duration::from_nanos(end - start))
}
