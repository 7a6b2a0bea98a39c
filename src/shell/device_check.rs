//! `--check-device` runs every op on one device and on the host, and prints how far they differ, so that
//! users can vet a driver. The cases are in `device_check.rhai`.

use std::collections::{BTreeMap, BTreeSet};

use super::Shell;
use crate::array::{Array, DType, DeviceId, Scalar, Value};
use crate::error::{Error, Result, invalid};
use crate::graph::{Tensor, post_order};
use crate::script::Failure;
use crate::session::{Feed, Session};

const CASES: &str = include_str!("device_check.rhai");
/// More dtypes than this are only counted.
const MAX_LISTED_DTYPES: usize = 3;

/// The results of one op's cases.
#[derive(Default)]
struct Row {
    cases: usize,
    dtypes: BTreeSet<&'static str>,
    max_error: f64,
    problem: Option<String>,
}

impl Row {
    fn record(&mut self, case: &Tensor, error: Result<f64>) {
        let dtype = case.operands().first().map_or(case.dtype, |operand| operand.dtype);
        self.cases += 1;
        self.dtypes.insert(dtype.name());
        match error {
            Ok(error) if error <= tolerance(case.dtype) => self.max_error = self.max_error.max(error),
            Ok(error) => self.problem = Some(format!("WRONG by {error:.1e} in {dtype}")),
            Err(error) => self.problem = Some(format!("FAILED in {dtype}: {error}")),
        }
    }

    fn cells(&self, op: &str) -> [String; 5] {
        let dtypes = if self.dtypes.len() > MAX_LISTED_DTYPES {
            format!("{} dtypes", self.dtypes.len())
        } else {
            Vec::from_iter(self.dtypes.clone()).join(", ")
        };
        let result = self.problem.clone().unwrap_or("ok".into());
        [op.into(), self.cases.to_string(), dtypes, format!("{:.1e}", self.max_error), result]
    }
}

pub fn check_device(shell: &mut Shell) -> Result<(), Failure> {
    let runtime = shell.runtime.clone();
    let session = &runtime.session;
    let id = session.device.get().or_else(|| runtime.devices.best_opencl()).unwrap_or(DeviceId::HOST);
    let checked = runtime.devices.get(id);
    shell.print(format_args!(
        "Checking {} ({}) against the host, which runs each op apart.",
        checked.name, checked.model
    ));

    // The inputs are made on the host, so that they do not rest on the device.
    session.device.set(Some(DeviceId::HOST));
    let cases = shell.interpreter.run_text("<device check>", CASES)?.tensors();
    for tensor in post_order(&cases, |tensor| &tensor.inputs[..]) {
        tensor.has_run.set(true);
    }
    session.device.set(Some(checked.id));

    let mut rows: BTreeMap<String, Row> = BTreeMap::new();
    // The slowest and plainest way to run.
    let mut reference = runtime.new_session().native_only();
    reference.is_unfused = true;
    let expected = reference.dry_run(&cases, &Feed::new())?;
    for ((case, got), expected) in cases.iter().zip(run_cases(session, &cases)?).zip(expected) {
        let error = got.and_then(|got| match got.zip(expected) {
            Some((got, expected)) => Ok(max_error(&got.to_host()?, &expected.to_host()?)),
            None => Ok(0.0),
        });
        rows.entry(op_name(case)).or_default().record(case, error);
    }

    let header = ["op", "cases", "inputs", "largest error", "result"];
    shell.print_table(header, rows.iter().map(|(op, row)| row.cells(op)));
    let failures = rows.values().filter(|row| row.problem.is_some()).count();
    if failures > 0 {
        return Err(invalid!("{failures} of {} ops are wrong on {}", rows.len(), checked.name).into());
    }
    shell.print(format_args!("All {} ops agree, in {} cases.", rows.len(), cases.len()));
    Ok(())
}

/// Runs all cases at once, in one compilation. If that fails, each runs alone to show which is at fault.
fn run_cases(session: &Session, cases: &[Tensor]) -> Result<Vec<Result<Option<Value>>>> {
    let alone = |case: &Tensor| {
        session.dry_run(std::slice::from_ref(case), &Feed::new()).map(|mut values| values.remove(0))
    };
    match session.dry_run(cases, &Feed::new()) {
        Ok(values) => Ok(values.into_iter().map(Ok).collect()),
        Err(Error::Interrupted) => Err(Error::Interrupted),
        Err(_) => Ok(cases.iter().map(alone).collect()),
    }
}

fn op_name(case: &Tensor) -> String {
    match (case.function(), case.operands()) {
        ("gradients", [of, ..]) => format!("{} gradient", of.function()),
        (function, _) => function.into(),
    }
}

/// The largest difference, relative to the expected value where that is above 1.
fn max_error(got: &Array, expected: &Array) -> f64 {
    let difference = |(got, expected): (Scalar, Scalar)| match (got.as_f64(), expected.as_f64()) {
        (a, b) if got == expected || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() && a != b => (a - b).abs() / b.abs().max(1.0),
        _ => f64::INFINITY,
    };
    if got.dims() == expected.dims() {
        got.scalars().zip(expected.scalars()).map(difference).fold(0.0, f64::max)
    } else {
        f64::INFINITY
    }
}

/// Room for sums in another order, and for the error that OpenCL allows its maths functions.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 1e-4,
        DType::F64 => 1e-12,
        _ => 0.0,
    }
}
