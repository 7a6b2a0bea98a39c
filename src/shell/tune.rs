//! The `:tune` command shows and edits the tuner's table, or tunes an expression's kernels at once.

use super::Shell;
use super::arguments::parse_path;
use super::profile::probe;
use super::tables::{duration, or_blank};
use crate::error::{Result, bail, invalid};
use crate::script::Failure;
use crate::session::Probe;
use crate::tuner::{DRIVER_CHOICE, Lws, Table, Timing, Tuner, Tuning, check_row};

pub const HELP: &str = "shows the tuner's table, or tunes an expression's kernels now\n\
    also: on, off, mode M, set ID X Y Z, load FILE, import FILE, save FILE, clear";

pub fn run(shell: &mut Shell, argument: &str) -> Result<(), Failure> {
    let (word, rest) = argument.split_once(' ').unwrap_or((argument, ""));
    let rest = rest.trim();
    let path = &parse_path(rest);
    match (word, rest) {
        ("", _) => show_table(shell),
        ("on" | "off", "") => shell.runtime.tuner().tunes_new_kernels = word == "on",
        ("clear", "") => shell.runtime.tuner().replace(&Table::new()),
        ("mode" | "set" | "load" | "import" | "save", "") => {
            return Err(invalid!("`:tune {word}` needs more; see `:help tune`").into());
        }
        ("mode", mode) | (mode @ ("rapid" | "normal" | "exhaustive"), "") => {
            shell.runtime.tuner().mode = mode.parse()?;
        }
        ("set", row) => {
            let (id, lws) = parse_row(row)?;
            shell.runtime.tuner().set(id, lws);
        }
        ("load", _) => shell.runtime.tuner().merge(&Tuner::read_file(path)?),
        ("import", _) => shell.runtime.tuner().replace(&Tuner::read_file(path)?),
        ("save", _) => shell.runtime.tuner().save_to(path)?,
        _ => tune_expression(shell, argument)?,
    }
    Ok(())
}

fn parse_row(row: &str) -> Result<(&str, Lws)> {
    let words: Vec<&str> = row.split_whitespace().collect();
    let sizes: Option<Vec<usize>> = words[1..].iter().map(|word| word.parse().ok()).collect();
    let Some(Ok(lws)) = sizes.map(Lws::try_from) else { bail!("the command is `:tune set ID X Y Z`") };
    check_row(words[0], lws)?;
    Ok((words[0], lws))
}

fn local_size(lws @ [x, y, z]: Lws) -> String {
    if lws == DRIVER_CHOICE { "driver's choice".into() } else { format!("{x} x {y} x {z}") }
}

fn show_table(shell: &Shell) {
    let mut tuner = shell.runtime.tuner();
    let state = if tuner.tunes_new_kernels { "on" } else { "off" };
    let file = match tuner.path() {
        Some(path) => path.display().to_string(),
        None => "none, since there is no config folder".into(),
    };
    shell.print(format_args!("tuning new kernels: {state}\nmode: {}\nfile: {file}", tuner.mode.name()));
    let table = tuner.table().clone();
    if table.is_empty() {
        return shell.print("the table is empty");
    }
    let rows = table.iter().map(|(id, &lws)| {
        let gain = or_blank(tuner.gain(id, lws).map(|gain| format!("{gain:.2}x")));
        [id.clone(), local_size(lws), tuner.variant(id).unwrap_or("").into(), gain]
    });
    shell.print_table(["kernel", "local size", "variant", "gain"], rows);
}

fn tune_expression(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    let (result, reports) = probe(shell, expression, Probe::Tune);
    let tunings: Vec<Tuning> = reports.into_iter().filter_map(|report| report.tuning).collect();
    if !tunings.is_empty() {
        shell.print_table(["kernel", "before", "after", "gain", "search"], tunings.iter().map(tuning_row));
    } else if result.is_ok() {
        shell.print("nothing to tune: it ran no OpenCL kernel that can be tuned (`:device` sets the device)");
    }
    result
}

fn tuning_row(tuning: &Tuning) -> [String; 5] {
    let cell = |timing: &Timing| {
        let lines =
            format!("{}\n{}\n{}", duration(timing.time), local_size(timing.config.lws), timing.variant);
        lines.trim_end().to_owned()
    };
    let mut search = format!("{} tried in {}", tuning.tried, duration(tuning.took));
    if tuning.rejected > 0 {
        search += &format!("\n{} gave wrong results", tuning.rejected);
    }
    [tuning.id.clone(), cell(&tuning.before), cell(&tuning.after), format!("{:.2}x", tuning.gain()), search]
}
