//! The few calls that we make to Open MPI. The library is loaded at run time, since the `mpi` crate would
//! need it to build.
//!
//! Its handles are the addresses of symbols in the library. Only the interpreter's thread calls it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use libloading::Library;

use crate::array::ComputeType;
use crate::console::Interrupt;
use crate::error::{Result, bail, invalid};

type Handle = *mut c_void;

const LIBRARY_NAMES: [&str; 3] = ["libmpi.so.40", "libmpi.40.dylib", "libmpi.so"];
const THREAD_FUNNELED: c_int = 1;
const COMM_TYPE_SHARED: c_int = 0;
const IN_PLACE: *const c_void = std::ptr::without_provenance(1);
/// Counts are of type `int`.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// After this, a waiting rank sleeps, and so leaves its core to those that are still at work.
const MAX_SPIN: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Membership {
    pub rank: usize,
    pub size: usize,
}

pub struct OpenMpi {
    library: Library,
    pub world: Membership,
    /// Among the ranks on this machine.
    pub local: Membership,
}

/// Calls a function that has these parameter types, and checks its status.
macro_rules! call {
    ($mpi:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let function = $mpi.symbol::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name))?;
        match function($($argument),*) {
            0 => Ok(()),
            code => Err(invalid!("{} failed with MPI's error {code}", stringify!($name))),
        }
    }};
}

/// Its plug-ins expect its symbols to be global.
#[cfg(unix)]
fn open(name: &str) -> Option<Library> {
    use libloading::os::unix;
    // SAFETY: the library's initialisers are harmless, and it is never unloaded.
    unsafe { unix::Library::open(Some(name), unix::RTLD_NOW | unix::RTLD_GLOBAL) }.ok().map(Library::from)
}

#[cfg(not(unix))]
fn open(_: &str) -> Option<Library> {
    None
}

impl OpenMpi {
    pub fn start() -> Result<OpenMpi> {
        let Some(library) = LIBRARY_NAMES.into_iter().find_map(open) else {
            bail!(
                "an MPI launcher started tensorsh, but {} cannot be loaded; add its folder to \
                 LD_LIBRARY_PATH",
                LIBRARY_NAMES[0]
            );
        };
        let mut mpi = OpenMpi { library, world: Membership::default(), local: Membership::default() };
        let world = mpi.comm_world()?;
        let no_info = mpi.handle("ompi_mpi_info_null")?;
        let mut provided: c_int = 0;
        let mut machine: Handle = null_mut();
        // SAFETY: the types are those of mpi.h, and each pointer is null or to a local.
        unsafe {
            call!(mpi, MPI_Init_thread(null_mut() => *mut c_int, null_mut() => Handle,
                THREAD_FUNNELED => c_int, &mut provided => *mut c_int))?;
            call!(mpi, MPI_Comm_split_type(world => Handle, COMM_TYPE_SHARED => c_int, 0 => c_int,
                no_info => Handle, &mut machine => *mut Handle))?;
        }
        // SAFETY: both are communicators that MPI gave.
        unsafe {
            mpi.world = mpi.membership(world)?;
            mpi.local = mpi.membership(machine)?;
        }
        Ok(mpi)
    }

    /// # Safety
    /// `T` must be the symbol's type.
    unsafe fn symbol<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's promise.
        let found = unsafe { self.library.get::<T>(name) };
        found.map(|symbol| *symbol).map_err(|_| invalid!("the MPI library is not Open MPI: it lacks {name}"))
    }

    fn handle(&self, name: &str) -> Result<Handle> {
        // SAFETY: any symbol has an address.
        unsafe { self.symbol(name) }
    }

    fn comm_world(&self) -> Result<Handle> {
        self.handle("ompi_mpi_comm_world")
    }

    /// # Safety
    /// `comm` must be a live communicator.
    unsafe fn membership(&self, comm: Handle) -> Result<Membership> {
        let mut rank: c_int = 0;
        let mut size: c_int = 0;
        // SAFETY: as in `start`, with the caller's promise.
        unsafe {
            call!(self, MPI_Comm_rank(comm => Handle, &mut rank => *mut c_int))?;
            call!(self, MPI_Comm_size(comm => Handle, &mut size => *mut c_int))?;
        }
        Ok(Membership { rank: rank as usize, size: size as usize })
    }

    /// The largest of each value over the ranks. Ctrl-C ends the wait for them.
    pub fn all_reduce_max(&self, values: [i64; 2], interrupt: &Interrupt) -> Result<[i64; 2]> {
        let datatype = self.handle("ompi_mpi_int64_t")?;
        let op = self.handle("ompi_mpi_op_max")?;
        let world = self.comm_world()?;
        // MPI may write to it until the request is done, so it is leaked if the wait is cut short.
        let values = Box::into_raw(Box::new(values));
        let mut request: Handle = null_mut();
        let mut is_done: c_int = 0;
        let start = Instant::now();
        // SAFETY: as in `start`, and `values` is freed only once the request is done.
        unsafe {
            call!(self, MPI_Iallreduce(IN_PLACE => *const c_void, values => *mut [i64; 2], 2 => c_int,
                datatype => Handle, op => Handle, world => Handle, &mut request => *mut Handle))?;
            loop {
                call!(self, MPI_Test(&mut request => *mut Handle, &mut is_done => *mut c_int,
                    null_mut() => Handle))?;
                if is_done != 0 {
                    return Ok(*Box::from_raw(values));
                }
                interrupt.check()?;
                if start.elapsed() > MAX_SPIN {
                    std::thread::sleep(Duration::from_micros(50));
                }
            }
        }
    }

    pub fn all_reduce_sum(&self, compute_type: ComputeType, values: &mut [u8]) -> Result<()> {
        let datatype = self.handle(match compute_type {
            ComputeType::F32 => "ompi_mpi_float",
            ComputeType::F64 => "ompi_mpi_double",
            // As unsigned, since those wrap.
            ComputeType::I32 => "ompi_mpi_uint32_t",
            ComputeType::I64 | ComputeType::U64 => "ompi_mpi_uint64_t",
        })?;
        let op = self.handle("ompi_mpi_op_sum")?;
        let world = self.comm_world()?;
        for part in values.chunks_mut(MAX_MESSAGE_BYTES) {
            let count = (part.len() / compute_type.dtype().width()) as c_int;
            // SAFETY: as in `start`, and `part` holds `count` values of this datatype.
            unsafe {
                call!(self, MPI_Allreduce(IN_PLACE => *const c_void, part.as_mut_ptr() => *mut u8,
                    count => c_int, datatype => Handle, op => Handle, world => Handle))?;
            }
        }
        Ok(())
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: it takes nothing, and no call follows it.
        unsafe { call!(self, MPI_Finalize()) }
    }

    pub fn abort(&self, status: c_int) {
        let attempt = || -> Result<()> {
            let world = self.comm_world()?;
            // SAFETY: as in `start`.
            unsafe { call!(self, MPI_Abort(world => Handle, status => c_int)) }
        };
        // If it fails, the launcher still ends the job when this process exits unfinished.
        drop(attempt());
    }
}
