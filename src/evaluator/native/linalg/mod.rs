//! Linear algebra on the host, by faer. This file shares a batch among the threads, and picks the routine.
//!
//! As in NumPy, float32 matrices are factorised in float64.

mod exponential;
mod solvers;
mod spectral;
mod storage;

use std::sync::Mutex;

use faer::{Mat, Par, c64};
use solvers::Lu;
use storage::{Number, Results, read_matrix};

use super::launch::{Address, HostTask};
use crate::array::{Block, DType};
use crate::error::{Error, Result};
use crate::evaluator::Host;
use crate::graph::Linalg;
use crate::plan::LinalgTask;

/// Below this side, threads cost one matrix more than they save.
const MIN_PARALLEL_SIDE: usize = 192;
/// Setting a routine up costs about this many additions.
const OVERHEAD: usize = 2000;

/// What is wrong with a matrix, to follow the words "the matrix".
type Fault = &'static str;

const NOT_FINITE: Fault = "holds NaN or infinity";

pub struct LinalgBatch {
    task: LinalgTask,
    dtype: DType,
    result_lens: Vec<usize>,
}

impl LinalgBatch {
    pub fn new(task: &LinalgTask, dtype: DType) -> LinalgBatch {
        LinalgBatch { task: task.clone(), dtype, result_lens: task.result_lens() }
    }

    /// In additions, roughly.
    fn work_per_matrix(&self) -> usize {
        let [rows, columns] = self.task.sides[0];
        let other_columns = self.task.sides.get(1).map_or(0, |sides| sides[1]);
        OVERHEAD + (rows * columns).saturating_mul(rows.min(columns) + other_columns)
    }

    /// Roughly: two float64 copies of one matrix's operands and results.
    fn working_bytes(&self) -> usize {
        let parts = if self.task.is_complex { 2 } else { 1 };
        let operands: usize = self.task.sides.iter().map(|[rows, columns]| rows * columns * parts).sum();
        2 * (operands + self.result_lens.iter().sum::<usize>()) * size_of::<f64>()
    }

    /// # Safety
    /// As for `HostTask::run`, and no other thread has this matrix of the batch.
    unsafe fn run_one(&self, buffers: &[Address], at: usize, par: Par) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.task.is_complex {
                true => self.run_as::<c64>(buffers, at, par),
                false => self.run_as::<f64>(buffers, at, par),
            }
        }
    }

    /// # Safety
    /// As for [`LinalgBatch::run_one`].
    unsafe fn run_as<T: Number>(&self, buffers: &[Address], at: usize, par: Par) -> Result<(), Fault> {
        let (&output, inputs) = buffers.split_last().expect("it has an output");
        // SAFETY: each input has the task's count of matrices, of these sides.
        let read = |(&buffer, &sides)| unsafe { read_matrix::<T>(buffer, self.dtype, sides, at, par) };
        let operands = inputs.iter().zip(&self.task.sides).map(read).collect();
        // SAFETY: the output has room for each result of each matrix.
        let mut results =
            unsafe { Results::new(output, self.dtype, &self.result_lens, self.task.count, at, par) };
        compute(self.task.routine, operands, &mut results, par)
    }

    fn error(&self, at: usize, fault: Fault) -> Error {
        Error::Invalid(self.task.fault_message(at, fault))
    }
}

impl HostTask for LinalgBatch {
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        let threads = host.threads;
        let count = self.task.count;
        let work = self.work_per_matrix();
        Block::check_room_for(self.working_bytes())?;
        if count == 1 && work >= MIN_PARALLEL_SIDE.pow(3) {
            // SAFETY: the caller's promise.
            let run = |threads| unsafe {
                self.run_one(buffers, 0, if threads > 1 { Par::rayon(threads) } else { Par::Seq })
            };
            return threads.lend(work, run).map_err(|fault| self.error(0, fault));
        }

        let faults = Mutex::new(Vec::new());
        threads.share(count, work.saturating_mul(count), |matrices| {
            // SAFETY: the caller's promise, and `share` gives each matrix to one thread.
            let fault_of = |at| unsafe { self.run_one(buffers, at, Par::Seq) }.err().map(|fault| (at, fault));
            let first_fault = matrices.take_while(|_| !threads.interrupt.is_raised()).find_map(fault_of);
            faults.lock().expect("no thread panics").extend(first_fault);
        });
        threads.interrupt.check()?;
        let first_fault = faults.into_inner().expect("no thread panics").into_iter().min();
        first_fault.map_or(Ok(()), |(at, fault)| Err(self.error(at, fault)))
    }
}

fn compute<T: Number>(
    routine: Linalg,
    operands: Vec<Mat<T>>,
    results: &mut Results,
    par: Par,
) -> Result<(), Fault> {
    let mut operands = operands.into_iter();
    let mut operand = || operands.next().expect("the routine has it");
    let a = operand();
    match routine {
        Linalg::Solve => results.push(Lu::new(a, par).solve(operand())?.as_ref()),
        Linalg::SolveTriangular { is_upper } => {
            results.push(solvers::solve_triangular(&a, is_upper, operand(), par)?.as_ref())
        }
        Linalg::Cholesky => results.push(solvers::cholesky(a, par)?.as_ref()),
        Linalg::Adjugate => results.push(solvers::adjugate(a, par).as_ref()),
        Linalg::Exponential => results.push(exponential::exponential(a, par).as_ref()),
        Linalg::Determinant => {
            let determinant = Lu::new(a, par).determinant();
            results.push_all([determinant.value]);
            results.push_all([determinant.sign]);
            results.push_all([determinant.log_abs]);
        }
        Linalg::Qr { is_complete } => {
            solvers::qr(a, is_complete, par)?.iter().for_each(|factor| results.push(factor.as_ref()))
        }
        Linalg::PseudoInverse { tolerance_bits } => {
            results.push(spectral::pseudo_inverse(a, f64::from_bits(tolerance_bits), par)?.as_ref())
        }
        Linalg::Eigh { has_vectors } => {
            let (values, vectors) = spectral::eigh(a, has_vectors, par)?;
            results.push_all(values);
            vectors.iter().for_each(|vectors| results.push(vectors.as_ref()));
        }
        Linalg::Eig { has_vectors } => {
            let (values, vectors) = spectral::eig(a, has_vectors, par)?;
            results.push_all(values);
            vectors.iter().for_each(|vectors| results.push(vectors.as_ref()));
        }
        Linalg::Svd(wanted) => {
            let (values, vectors) = spectral::svd(a, wanted, par)?;
            results.push_all(values);
            if let Some([u, v]) = vectors {
                results.push(u.as_ref());
                results.push(v.adjoint().to_owned().as_ref());
            }
        }
    }
    Ok(())
}
