//! The ranks of an MPI job, as in `MPI_COMM_WORLD`. It gives this process's rank, and the one collective that
//! all others are composed from: an all-reduce that sums, which the native evaluator runs as a step.
//!
//! The command line joins before a script and leaves after it. Without a launcher the world has one rank, and
//! no library is loaded.

mod launcher;
mod open_mpi;

use std::sync::OnceLock;

use launcher::Launcher;
use open_mpi::{Membership, OpenMpi};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::array::ComputeType;
use crate::console::Interrupt;
use crate::error::{Result, bail};

/// MPI starts once in a process, so all its runtimes have the same rank.
static MPI: OnceLock<OpenMpi> = OnceLock::new();

/// Joins the other ranks, if a launcher started this process. Were that to fail in silence, each process
/// would take itself for the only rank, train alone, and overwrite the others' files.
pub fn join() -> Result<()> {
    const OR_ALONE: &str = "To run each process by itself, set TENSORSH_NO_MPI=1";
    let is_off = std::env::var_os("TENSORSH_NO_MPI").is_some_and(|value| !value.is_empty() && value != "0");
    let Some(launcher) = Launcher::detect().filter(|_| !is_off) else { return Ok(()) };
    let evidence = &launcher.evidence;
    if !launcher.suits_open_mpi {
        bail!(
            "this is one of several processes ({evidence}), but their launcher cannot connect them; use Open \
             MPI's `mpirun`, or `srun --mpi=pmix`. {OR_ALONE}"
        );
    }
    let mpi = OpenMpi::start()?;
    let Membership { rank, size } = mpi.world;
    if !launcher.agrees_with(rank, size) {
        // Unloading the library would pull the code from under its threads.
        std::mem::forget(mpi);
        bail!(
            "the launcher ({evidence}) does not match the MPI library, which makes this rank {rank} of \
             {size}; use the `mpirun` that came with the library, or put the launcher's own `lib` folder \
             first in LD_LIBRARY_PATH. {OR_ALONE}"
        );
    }
    MPI.get_or_init(|| mpi);
    Ok(())
}

pub fn rank() -> usize {
    MPI.get().map_or(0, |mpi| mpi.world.rank)
}

pub fn size() -> usize {
    MPI.get().map_or(1, |mpi| mpi.world.size)
}

/// Among the ranks on this machine.
pub fn local_rank() -> usize {
    MPI.get().map_or(0, |mpi| mpi.local.rank)
}

pub fn local_size() -> usize {
    MPI.get().map_or(1, |mpi| mpi.local.size)
}

/// The fingerprint of a rank that is leaving, less its exit status. That of a collective is odd and positive.
const NO_COLLECTIVE: i64 = 0;
const LEAVING: &str = "has reached the end of its script";

/// Checks that every rank is about to do the same. MPI would otherwise hang, or mix up data.
fn check_in_step(mpi: &OpenMpi, intent: &str, fingerprint: i64, interrupt: &Interrupt) -> Result<()> {
    let [max, negated_min] = mpi.all_reduce_max([fingerprint, -fingerprint], interrupt)?;
    let other = match -negated_min {
        min if min == max || max <= NO_COLLECTIVE => return Ok(()),
        // A rank gave up amid the exchanges. All name its status, since any may be the first to end the job.
        min @ ..NO_COLLECTIVE => {
            mpi.abort((NO_COLLECTIVE - min) as i32);
            LEAVING
        }
        _ if fingerprint == NO_COLLECTIVE => "is still exchanging values",
        NO_COLLECTIVE => LEAVING,
        _ => "has another op, root, shape or dtype",
    };
    bail!(
        "the ranks are out of step: this one {intent}, but another {other}; every rank must run the same \
         `all_reduce`, `broadcast` and training steps in the same order"
    )
}

/// Replaces some values, at least one, by their sums over the ranks. `purpose` tells collectives apart.
pub fn sum(purpose: &str, compute_type: ComputeType, values: &mut [u8], interrupt: &Interrupt) -> Result<()> {
    let Some(mpi) = MPI.get() else { return Ok(()) };
    let hash = xxh3_64_with_seed(purpose.as_bytes(), compute_type as u64);
    check_in_step(mpi, purpose, (hash >> 1 | 1) as i64, interrupt)?;
    mpi.all_reduce_sum(compute_type, values)
}

/// Waits for the other ranks to finish too. `status` is what this one will exit with.
pub fn leave(status: u8, interrupt: &Interrupt) -> Result<()> {
    let Some(mpi) = MPI.get() else { return Ok(()) };
    check_in_step(mpi, LEAVING, NO_COLLECTIVE - i64::from(status), interrupt)?;
    mpi.finalize()
}

/// Ends every rank, so that none waits for this one. It returns only if there is no launcher.
pub fn abort(status: i32) {
    if let Some(mpi) = MPI.get() {
        mpi.abort(status);
    }
}
