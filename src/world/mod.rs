//! The processes that an MPI launcher started together. Without a launcher the world has one rank, and no
//! library is loaded.

mod open_mpi;

use std::sync::OnceLock;

use open_mpi::OpenMpi;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::array::ComputeType;
use crate::console::Interrupt;
use crate::error::{Result, bail};

/// MPI starts once in a process, so all its runtimes have the same rank.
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

const LEAVING: &str = "has reached the end of its script";

/// Checks that every rank is about to do the same. MPI would otherwise hang, or mix up data.
fn agree(
    mpi: &OpenMpi,
    intent: &str,
    compute_type: Option<ComputeType>,
    interrupt: &Interrupt,
) -> Result<()> {
    let own = compute_type.map_or(0, |compute_type| {
        (xxh3_64_with_seed(intent.as_bytes(), compute_type as u64) >> 1 | 1) as i64
    });
    let other = match mpi.largest([own, -own], interrupt)? {
        [highest, negated_lowest] if highest == -negated_lowest => return Ok(()),
        _ if own == 0 => "is still exchanging values",
        [_, 0] => LEAVING,
        _ => "has another op, root, shape or dtype",
    };
    bail!(
        "the ranks are out of step: this one {intent}, but another {other}; every rank must run the same \
         `all_reduce`, `broadcast` and training steps in the same order"
    )
}

/// Replaces some values, at least one, by their sums over the ranks. `purpose` tells exchanges apart.
pub fn sum(purpose: &str, compute_type: ComputeType, values: &mut [u8], interrupt: &Interrupt) -> Result<()> {
    MPI.get().map_or(Ok(()), |mpi| {
        agree(mpi, purpose, Some(compute_type), interrupt).and_then(|()| mpi.sum(compute_type, values))
    })
}

/// Waits for the other ranks to finish too.
pub fn leave(interrupt: &Interrupt) -> Result<()> {
    MPI.get().map_or(Ok(()), |mpi| agree(mpi, LEAVING, None, interrupt).and_then(|()| mpi.finish()))
}

/// Ends every rank, so that none waits for this one. It returns only if there is no launcher.
pub fn abort(status: i32) {
    MPI.get().inspect(|mpi| mpi.abort(status));
}
