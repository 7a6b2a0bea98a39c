//! The `:` commands, each declared once with its help.

use std::path::PathBuf;

use super::tables::print_table;
use super::{Shell, graph, listings, profile, tune};
use crate::console::Stream;
use crate::error::{invalid, near_name};
use crate::files;
use crate::script::{self, Failure, Outcome};

struct Command {
    name: &'static str,
    arguments: &'static str,
    help: &'static str,
    run: fn(&mut Shell, &str) -> Result<(), Failure>,
}

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    Command { name: "devices", arguments: "", help: "lists the devices, best first, with the default marked", run: listings::devices },
    Command { name: "device", arguments: "[QUERY|auto]", help: "shows or sets the device for ops that name none", run: choose_device },
    Command { name: "buffers", arguments: "", help: "lists the live buffers, with their devices, sizes and host copies", run: listings::buffers },
    Command { name: "inspect", arguments: "EXPR", help: "shows a tensor's buffer", run: inspect },
    Command { name: "placement", arguments: "EXPR", help: "shows each node's device, why it is there, and the transfers", run: graph::placement },
    Command { name: "tune", arguments: "[EXPR]", help: tune::HELP, run: tune::run },
    Command { name: "kernels", arguments: "EXPR", help: "shows the code of each kernel", run: profile::kernels },
    Command { name: "profile", arguments: "EXPR [FILE.json]", help: "times each kernel, and can write a trace for Perfetto", run: profile::profile },
    Command { name: "time", arguments: "EXPR", help: "shows the wall time, with compiling and tuning apart", run: profile::time },
    Command { name: "graph", arguments: "EXPR [FILE.dot]", help: "lists the nodes, or writes them for Graphviz", run: graph::graph },
    Command { name: "vars", arguments: "", help: "lists the shell's variables", run: listings::variables },
    Command { name: "ops", arguments: "", help: "lists the ops, and the evaluators that run them", run: listings::ops },
    Command { name: "reset", arguments: "", help: "forgets all variables, functions and names", run: reset },
    Command { name: "load", arguments: "FILE", help: "runs a script, and keeps its variables and functions", run: load },
    Command { name: "help", arguments: "[NAME]", help: "shows this, or the help of a function or command, or searches for a word", run: help },
    Command { name: "quit", arguments: "", help: "leaves, as Ctrl-D does", run: quit },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|command| command.name)
}

pub fn run(shell: &mut Shell, input: &str) -> Result<(), Failure> {
    let (name, argument) =
        input.split_once(char::is_whitespace).map_or((input, ""), |(name, rest)| (name, rest.trim()));
    let name = if matches!(name, "q" | "exit") { "quit" } else { name };
    let Some(command) = COMMANDS.iter().find(|command| command.name == name) else {
        let hint = near_name(name, names());
        return Err(invalid!("unknown command `:{name}` (`:help` lists them){hint}").into());
    };
    if !command.arguments.starts_with('[') && command.arguments.is_empty() != argument.is_empty() {
        return Err(invalid!("the command is `{}`", usage(command)).into());
    }
    (command.run)(shell, argument)
}

fn usage(command: &Command) -> String {
    format!(":{} {}", command.name, command.arguments).trim_end().into()
}

pub fn evaluate(shell: &mut Shell, expression: &str) -> Result<Outcome, Failure> {
    shell.interpreter.run_text("<command>", expression)
}

/// Splits off a last word with this extension.
pub fn split_file<'a>(argument: &'a str, extension: &str) -> (&'a str, Option<PathBuf>) {
    let last = match argument.strip_suffix('"') {
        Some(quoted) => quoted.rsplit_once(" \""),
        None => argument.rsplit_once(' '),
    };
    match last.filter(|(_, file)| file.ends_with(extension)) {
        Some((expression, file)) => (expression, Some(files::expand_home(file))),
        None => (argument, None),
    }
}

fn choose_device(shell: &mut Shell, query: &str) -> Result<(), Failure> {
    let chosen = &shell.runtime.session.device;
    match query.trim_matches('"') {
        "" => {}
        "auto" => chosen.set(None),
        query => chosen.set(Some(shell.runtime.devices.query(query)?.id)),
    }
    match chosen.get() {
        Some(id) => shell.runtime.console.print(&shell.runtime.device_name(id)),
        None => shell.runtime.console.print(format_args!(
            "auto: small work on the host, large work on {}",
            shell.runtime.devices.ranked()[0].name
        )),
    }
    Ok(())
}

fn inspect(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    let tensor = evaluate(shell, expression)?.tensor(&shell.runtime)?;
    shell.runtime.console.print(script::inspect(&shell.runtime, &tensor, false)?);
    Ok(())
}

fn reset(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    shell.interpreter.reset();
    Ok(())
}

fn load(shell: &mut Shell, path: &str) -> Result<(), Failure> {
    shell.interpreter.run_file(&files::expand_home(path.trim_matches('"'))).map(drop)
}

fn help(shell: &mut Shell, word: &str) -> Result<(), Failure> {
    if word.is_empty() {
        print_table(
            &shell.runtime.console,
            ["command", "what it does"],
            COMMANDS.iter().map(|command| [usage(command), command.help.into()]),
        );
        print_table(
            &shell.runtime.console,
            ["functions", "`:help NAME` says more"],
            script::overview().into_iter().map(|(title, names)| [title.into(), wrapped(shell, &names)]),
        );
        return Ok(());
    }
    let command = COMMANDS.iter().find(|command| command.name == word.trim_start_matches(':'));
    if let Some(command) = command {
        shell.runtime.console.print(format_args!(
            "{}\n  {}",
            usage(command),
            command.help.replace('\n', "\n  ")
        ));
    }
    if command.is_none() || word == "load" {
        shell.runtime.console.print(script::function_help(word.trim_end_matches("()"))?);
    }
    Ok(())
}

/// Only for a pipe, where a table has no width to wrap at.
fn wrapped(shell: &Shell, words: &str) -> String {
    let per_line = if shell.runtime.console.screen(Stream::Results).size.is_some() { usize::MAX } else { 8 };
    words
        .split(' ')
        .collect::<Vec<_>>()
        .chunks(per_line)
        .map(|line| line.join(" "))
        .collect::<Vec<_>>()
        .join("\n")
}

fn quit(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    shell.has_quit = true;
    Ok(())
}
