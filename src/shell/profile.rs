//! The commands that run an expression to learn about its kernels: `:kernels`, `:profile` and `:time`.
//!
//! What the expression runs by itself has its usual effects. Tensors that it gives are only rehearsed.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Shell;
use super::commands::{evaluate, split_file};
use super::tables::{duration, print_table};
use crate::error::{Result, invalid};
use crate::files;
use crate::graph::Tensor;
use crate::script::{self, Failure};
use crate::session::{Feed, Probe, StepReport};

/// `:time` repeats a tensor for about this long, and at most this often.
const TIMING_SPAN: Duration = Duration::from_millis(200);
const MOST_REPEATS: usize = 1000;

/// The tensors that an expression gives and that are yet to be computed.
fn fetches(shell: &mut Shell, expression: &str) -> Result<Vec<Tensor>, Failure> {
    let mut fetches = evaluate(shell, expression)?.tensors();
    fetches.retain(|tensor| tensor.stored().is_none());
    match fetches.iter().flat_map(script::needs_feed).next() {
        Some(name) => Err(invalid!(
            "the placeholder `{name}` needs a value; write the expression as `run(…, #{{{name}: …}})`"
        )
        .into()),
        None => Ok(fetches),
    }
}

fn rehearse(shell: &Shell, fetches: &[Tensor]) -> Result<()> {
    shell.runtime.session.rehearse(fetches, &Feed::new())?;
    shell.runtime.devices.synchronize()
}

/// Also gives the reports from before an error or Ctrl-C.
pub fn probe(shell: &mut Shell, expression: &str, probe: Probe) -> (Result<(), Failure>, Vec<StepReport>) {
    let runtime = shell.runtime.clone();
    let session = &runtime.session;
    let (fetches, mut reports) = session.probe_during(probe, || fetches(shell, expression));
    let result = fetches.and_then(|fetches| {
        if probe == Probe::Time {
            rehearse(shell, &fetches)?;
        }
        let (result, more) = session.probe_during(probe, || rehearse(shell, &fetches));
        reports.extend(more);
        Ok(result?)
    });
    (if shell.runtime.console.interrupt.take() { Err(Failure::Interrupted) } else { result }, reports)
}

fn line(report: &StepReport) -> String {
    report.origin.as_ref().map_or(String::new(), ToString::to_string)
}

/// Reports of the same kernel together, in the order of their first runs.
fn grouped(reports: &[StepReport]) -> Vec<Vec<&StepReport>> {
    let key = |r: &StepReport| (r.origin.clone(), r.kind, r.device, r.bytes, r.flops, r.name.clone());
    let mut positions = rustc_hash::FxHashMap::default();
    let mut groups: Vec<Vec<&StepReport>> = Vec::new();
    for report in reports {
        let position = *positions.entry(key(report)).or_insert(groups.len());
        groups.resize(groups.len().max(position + 1), Vec::new());
        groups[position].push(report);
    }
    groups
}

pub fn kernels(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    let (result, reports) = probe(shell, expression, Probe::Source);
    for report in grouped(&reports).iter().map(|runs| runs[0]) {
        let title = format!(
            "{}, from {}, on {}",
            report.name,
            line(report),
            shell.runtime.device_name(report.device)
        );
        let source = report.source.as_deref().unwrap_or("").trim_end();
        // A name must not end the comment.
        shell.runtime.console.print(format_args!("// {}\n{source}\n", title.replace(char::is_control, " ")));
    }
    if reports.is_empty() && result.is_ok() {
        shell.runtime.console.print("it runs no kernel");
    }
    result
}

pub fn profile(shell: &mut Shell, argument: &str) -> Result<(), Failure> {
    let (expression, file) = split_file(argument, ".json");
    let (result, reports) = probe(shell, expression, Probe::Time);
    result?;
    let total: Duration = reports.iter().map(|report| report.time).sum();
    let rows = grouped(&reports).into_iter().map(|runs| {
        let (report, time) = (runs[0], runs.iter().map(|run| run.time).sum::<Duration>());
        let rate =
            |amount: usize| format!("{:.1}", (amount * runs.len()) as f64 / time.as_nanos().max(1) as f64);
        [
            format!("{} ({})", report.name, report.kind),
            line(report),
            shell.runtime.device_name(report.device),
            runs.len().to_string(),
            duration(time),
            rate(report.bytes),
            report.flops.map_or(String::new(), rate),
        ]
    });
    print_table(
        &shell.runtime.console,
        ["kernel", "source", "device", "runs", "time", "GB/s", "GFLOP/s"],
        rows,
    );
    shell.runtime.console.print(format_args!("{} in {} launches", duration(total), reports.len()));
    Ok(file.map_or(Ok(()), |path| write_trace(shell, &path, &reports))?)
}

/// In the Trace Event format, with a track for each device.
fn write_trace(shell: &Shell, path: &Path, reports: &[StepReport]) -> Result<()> {
    let began = |report: &StepReport| report.ended.checked_sub(report.time).unwrap_or(report.ended);
    let start = reports.iter().map(began).min().unwrap_or_else(Instant::now);
    let mut devices: Vec<_> = reports.iter().map(|report| shell.runtime.devices.get(report.device)).collect();
    devices.sort_by_key(|device| device.id.0);
    devices.dedup_by_key(|device| device.id);
    let tracks = devices.iter().map(|device| json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": device.id.0 + 1, "args": {"name": device.name}}));
    let slices = reports.iter().map(|report| {
        json!({
            "ph": "X", "name": report.name, "cat": report.kind, "pid": 1, "tid": report.device.0 + 1,
            "ts": (began(report) - start).as_secs_f64() * 1e6, "dur": report.time.as_secs_f64() * 1e6,
            "args": {"source": line(report), "bytes": report.bytes, "flops": report.flops},
        })
    });
    let trace = json!({"traceEvents": tracks.chain(slices).collect::<Vec<_>>()});
    files::write_atomically(path, |file| writeln!(file, "{trace}"))
}

pub fn time(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    shell.runtime.devices.synchronize()?;
    let (before, started) = (shell.runtime.stats(), Instant::now());
    let fetches = fetches(shell, expression)?;
    rehearse(shell, &fetches)?;
    let (wall, after) = (started.elapsed(), shell.runtime.stats());
    let (compiling, tuning) =
        (after.compile_time - before.compile_time, after.tuning_time - before.tuning_time);
    let mut rows = vec![
        ("wall time".to_owned(), wall),
        ("  compiling".into(), compiling),
        ("  tuning".into(), tuning),
        ("  the rest".into(), wall.saturating_sub(compiling + tuning)),
    ];
    let (mut repeats, started) = (Vec::new(), Instant::now());
    while !fetches.is_empty() && repeats.len() < MOST_REPEATS && started.elapsed() < TIMING_SPAN {
        let started = Instant::now();
        rehearse(shell, &fetches)?;
        repeats.push(started.elapsed());
    }
    repeats.sort_unstable();
    rows.extend(
        repeats.get(repeats.len() / 2).map(|median| (format!("again, median of {}", repeats.len()), *median)),
    );
    print_table(
        &shell.runtime.console,
        ["", "time"],
        rows.into_iter().map(|(what, time)| [what, duration(time)]),
    );
    Ok(())
}
