//! The processes that an MPI launcher started together. Without a launcher the world has one rank, and no
//! library is loaded.

mod open_mpi;

use std::sync::OnceLock;

use open_mpi::OpenMpi;

use crate::array::Lane;
use crate::error::{Result, bail};

static MPI: OnceLock<OpenMpi> = OnceLock::new();

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

/// Joins the other ranks, if a launcher started this process.
pub fn join() -> Result<()> {
    if setting("OMPI_COMM_WORLD_SIZE").or(setting("PMIX_RANK")).is_some() {
        let started = OpenMpi::start()?;
        MPI.get_or_init(|| started);
    } else if setting("PMI_SIZE").is_some_and(|size| size > 1) {
        // Each process would take itself for the only rank, and train alone.
        bail!("this launcher is not Open MPI's; use Open MPI's `mpirun`, or `srun --mpi=pmix`");
    }
    Ok(())
}

pub fn rank() -> usize {
    MPI.get().map_or(0, |mpi| mpi.all.rank)
}

pub fn size() -> usize {
    MPI.get().map_or(1, |mpi| mpi.all.size)
}

/// Among the ranks on this machine.
pub fn local_rank() -> usize {
    MPI.get().map_or(0, |mpi| mpi.local.rank)
}

pub fn local_size() -> usize {
    MPI.get().map_or(1, |mpi| mpi.local.size)
}

/// What a rank is about to do. MPI would hang, or mix up data, if two ranks differed in this.
#[derive(Clone, Copy)]
enum Intent {
    Leave,
    Sum(Lane, usize),
}

const LANES: [Lane; 5] = [Lane::F32, Lane::F64, Lane::I32, Lane::I64, Lane::U64];

impl Intent {
    fn code(self) -> i64 {
        let Intent::Sum(lane, len) = self else { return 0 };
        (len * LANES.len() + LANES.iter().position(|own| *own == lane).expect("all are listed")) as i64
    }

    fn describe(code: i64) -> String {
        match (code as usize / LANES.len(), LANES[code as usize % LANES.len()].dtype()) {
            (0, _) => "has reached the end of its script".into(),
            (len, dtype) => format!("exchanges {len} {dtype} value{}", if len == 1 { "" } else { "s" }),
        }
    }

    fn agree(self, mpi: &OpenMpi) -> Result<()> {
        let own = self.code();
        let [highest, negated_lowest] = mpi.largest([own, -own])?;
        let Some(other) = [highest, -negated_lowest].into_iter().find(|code| *code != own) else {
            return Ok(());
        };
        bail!(
            "the ranks are out of step: this one {}, but another {}; every rank must run the same \
             `all_reduce`, `broadcast` and training steps in the same order",
            Intent::describe(own),
            Intent::describe(other)
        )
    }
}

/// Replaces some values, at least one, by their sums over the ranks.
pub fn sum(lane: Lane, values: &mut [u8]) -> Result<()> {
    let Some(mpi) = MPI.get() else { return Ok(()) };
    Intent::Sum(lane, values.len() / lane.dtype().width()).agree(mpi)?;
    mpi.sum(lane, values)
}

/// Waits for the other ranks to finish too.
pub fn leave() -> Result<()> {
    MPI.get().map_or(Ok(()), |mpi| Intent::Leave.agree(mpi).and_then(|()| mpi.finish()))
}

/// Ends every rank, so that none waits for this one. It returns only if there is no launcher.
pub fn abort(status: i32) {
    MPI.get().inspect(|mpi| mpi.abort(status));
}
