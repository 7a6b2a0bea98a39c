//! The `:tune` command.

use super::Shell;
use super::profile::probe;
use super::tables::{duration, print_table};
use crate::error::{Result, bail, invalid};
use crate::script::Failure;
use crate::session::Probe;
use crate::tuner::{DRIVER_CHOICE, Lws, Table, Timing, Tuner, Tuning, check_row};

pub const HELP: &str = "shows the tuner's table, or tunes an expression's kernels now\n\
    also: on, off, mode M, set ID X Y Z, load FILE, import FILE, save FILE, clear";

pub fn run(shell: &mut Shell, argument: &str) -> Result<(), Failure> {
    let (word, rest) = argument.split_once(' ').map_or((argument, ""), |(word, rest)| (word, rest.trim()));
    let path = &crate::files::expand_home(rest.trim_matches('"'));
    match (word, rest) {
        ("", _) => show_table(shell),
        ("on" | "off", "") => shell.runtime.tuner().tunes_new_kernels = word == "on",
        ("clear", "") => shell.runtime.tuner().replace(&Table::new()),
        ("mode" | "set" | "load" | "import" | "save", "") => {
            return Err(invalid!("`:tune {word}` needs more; see `:help tune`").into());
        }
        ("mode", mode) | (mode @ ("rapid" | "normal" | "exhaustive"), "") => {
            mode.parse().map(|mode| shell.runtime.tuner().mode = mode)?
        }
        ("set", row) => parse_row(row).map(|(id, lws)| shell.runtime.tuner().set(id, lws))?,
        ("load", _) => Tuner::read_file(path).map(|rows| shell.runtime.tuner().merge(&rows))?,
        ("import", _) => Tuner::read_file(path).map(|rows| shell.runtime.tuner().replace(&rows))?,
        ("save", _) => shell.runtime.tuner().save_to(path)?,
        _ => tune_expression(shell, argument)?,
    }
    Ok(())
}

fn parse_row(row: &str) -> Result<(&str, Lws)> {
    let words: Vec<&str> = row.split_whitespace().collect();
    let sizes: Option<Vec<usize>> = words[1..].iter().map(|word| word.parse().ok()).collect();
    let Some(Ok(lws)) = sizes.map(Lws::try_from) else { bail!("the command is `:tune set ID X Y Z`") };
    check_row(words[0], lws).map(|()| (words[0], lws))
}

fn size(lws @ [x, y, z]: Lws) -> String {
    if lws == DRIVER_CHOICE { "driver's choice".into() } else { format!("{x} x {y} x {z}") }
}

fn show_table(shell: &Shell) {
    let mut tuner = shell.runtime.tuner();
    let state = if tuner.tunes_new_kernels { "on" } else { "off" };
    let file = tuner
        .path()
        .map_or("none, since there is no config folder".into(), |path| path.display().to_string());
    shell
        .runtime
        .console
        .print(format_args!("tuning new kernels: {state}\nmode: {}\nfile: {file}", tuner.mode.name()));
    let table = tuner.table().clone();
    if table.is_empty() {
        return shell.runtime.console.print("the table is empty");
    }
    let rows = table.iter().map(|(id, &lws)| {
        let gain = tuner.gain(id, lws).map_or(String::new(), |gain| format!("{gain:.2}x"));
        [id.clone(), size(lws), tuner.variant(id).unwrap_or("").into(), gain]
    });
    print_table(&shell.runtime.console, ["kernel", "local size", "variant", "gain"], rows);
}

fn tune_expression(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    let (result, reports) = probe(shell, expression, Probe::Tune);
    let tunings: Vec<Tuning> = reports.into_iter().filter_map(|report| report.tuning).collect();
    if tunings.is_empty() && result.is_ok() {
        shell
            .runtime
            .console
            .print("nothing to tune: it ran no OpenCL kernel that can be tuned (`:device` sets the device)");
    } else if !tunings.is_empty() {
        let timing = |timing: &Timing| {
            format!("{}\n{}\n{}", duration(timing.time), size(timing.config.lws), timing.variant)
                .trim_end()
                .to_owned()
        };
        let rows = tunings.iter().map(|tuning| {
            let wrong = if tuning.rejected == 0 {
                String::new()
            } else {
                format!("\n{} gave wrong results", tuning.rejected)
            };
            let search = format!("{} tried in {}{wrong}", tuning.tried, duration(tuning.took));
            [
                tuning.id.clone(),
                timing(&tuning.before),
                timing(&tuning.after),
                format!("{:.2}x", tuning.gain()),
                search,
            ]
        });
        print_table(&shell.runtime.console, ["kernel", "before", "after", "gain", "search"], rows);
    }
    result
}
