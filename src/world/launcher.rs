//! Tells from the environment whether a launcher started this process as one of several, and which kind it
//! is.

pub struct Launcher {
    /// Open MPI's library can find the other ranks through it.
    pub suits_open_mpi: bool,
    /// The variable that shows it, with its value.
    pub evidence: String,
    /// How many processes it started, if it says.
    pub size: Option<usize>,
}

/// The variables for the number of processes, innermost launcher first: an `mpirun` in a Slurm job starts its
/// daemons with `srun`, and its ranks inherit their variables. `PMI_SIZE` is set by MPICH's and Intel's
/// `mpirun`, and by `srun --mpi=pmi2`.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"];
/// Where no size is given, a rank above 0 still shows that there are others.
const RANKS: [&str; 5] = ["PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID", "SLURM_PROCID"];
/// Slurm's steps from this id on are batch scripts and the shells of `salloc`.
const FIRST_SPECIAL_STEP: usize = 0xFFFF_FFF0;

fn number(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

/// The first of these variables that holds at least `least`.
fn find(names: &[&'static str], least: usize) -> Option<(&'static str, usize)> {
    names.iter().find_map(|&name| Some((name, number(name).filter(|&value| value >= least)?)))
}

/// `sbatch` and `salloc` count their tasks too, but start one process. So does `srun --pty`, with its shell.
fn srun_size() -> Option<(&'static str, usize)> {
    let step = number("SLURM_STEP_ID").or(number("SLURM_STEPID"));
    if number("SLURM_PTY_PORT").is_some() {
        return None;
    }
    match step {
        Some(FIRST_SPECIAL_STEP..) => None,
        Some(_) => find(&["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"], 1),
        None => find(&["SLURM_STEP_NUM_TASKS"], 1),
    }
}

impl Launcher {
    /// `None` if the process is alone.
    pub fn detect() -> Option<Launcher> {
        let size = find(&SIZES, 1).or_else(srun_size);
        let (name, value) = match size {
            Some((_, 1)) => return None,
            Some(size) => size,
            None => find(&RANKS, 1).or(find(&["PMIX_RANK"], 0))?,
        };
        Some(Launcher {
            suits_open_mpi: find(&["OMPI_COMM_WORLD_SIZE", "PMIX_RANK"], 0).is_some(),
            evidence: format!("{name}={value}"),
            size: size.map(|(_, size)| size),
        })
    }

    /// Whether the library found this launcher's processes, rather than making a world of its own.
    pub fn agrees_with(&self, rank: usize, size: usize) -> bool {
        self.size.is_none_or(|own| own == size) && number("PMIX_RANK").is_none_or(|own| own == rank)
    }
}
