//! Declares each `:` command once, with its help, and dispatches typed input to it. The smallest commands are
//! here too.

use super::arguments::parse_path;
use super::{Shell, graph, listings, profile, system, tune};
use crate::error::{invalid, near_name};
use crate::script::{self, Failure};

/// Takes the text that follows the command's name.
type Handler = fn(&mut Shell, &str) -> Result<(), Failure>;

struct Command {
    /// The name, then any arguments. Those in square brackets may be left out.
    usage: &'static str,
    run: Handler,
    help: &'static str,
    /// Piped input and `-e` are scripts, which cannot give it.
    needs_prompt: bool,
}

const fn command(usage: &'static str, run: Handler, help: &'static str) -> Command {
    Command { usage, run, help, needs_prompt: false }
}

const fn at_prompt(usage: &'static str, run: Handler, help: &'static str) -> Command {
    Command { usage, run, help, needs_prompt: true }
}

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    command("devices", listings::devices, "lists the devices, best first, with the default marked"),
    command("device [QUERY|auto]", choose_device, "shows or sets the device for ops that name none"),
    command("buffers", listings::buffers,
        "lists the live buffers, with their devices, sizes and host copies"),
    command("inspect EXPR", inspect, "shows a tensor's buffer"),
    command("placement EXPR", graph::placement,
        "shows each node's device, why it is there, and the transfers"),
    command("tune [EXPR]", tune::run, tune::HELP),
    command("kernels EXPR", profile::kernels, "shows the code of each kernel"),
    command("profile [--all] EXPR [FILE.json]", profile::profile,
        "times each kernel and lists the slowest, or all; can write a trace for Perfetto"),
    command("time EXPR", profile::time, "shows the wall time, with compiling and tuning apart"),
    command("graph EXPR [FILE.dot]", graph::graph, "lists the nodes, or writes them for Graphviz"),
    command("vars", listings::variables, "lists the shell's variables"),
    command("ops", listings::ops, "lists the ops, and the evaluators that run them"),
    command("reset", reset, "forgets all variables, functions and names"),
    command("load FILE", load, "runs a script, and keeps its variables and functions"),
    at_prompt("save FILE", system::save, "writes the code that has succeeded as a script"),
    at_prompt("edit [FILE]", system::edit, "opens the last code, or a script, in your editor, and then runs it"),
    at_prompt("cd [DIR]", system::change_folder, "changes the working folder"),
    at_prompt("! COMMAND", system::run_command, "runs a command of the system's shell"),
    command("help [NAME]", help, "shows this, or the help of a function, command or topic, or searches for a word"),
    command("quit", quit, "leaves, as Ctrl-D does"),
];

impl Command {
    fn find(name: &str) -> Option<&'static Command> {
        COMMANDS.iter().find(|command| command.name() == name)
    }

    fn name(&self) -> &'static str {
        split_word(self.usage).0
    }

    fn accepts(&self, argument: &str) -> bool {
        let (_, expected) = split_word(self.usage);
        expected.starts_with('[') || expected.is_empty() == argument.is_empty()
    }
}

/// The first word, and the rest.
fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

pub fn names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(Command::name)
}

pub fn run(shell: &mut Shell, input: &str) -> Result<(), Failure> {
    let (name, argument) =
        input.strip_prefix('!').map_or_else(|| split_word(input), |line| ("!", line.trim()));
    let name = if matches!(name, "q" | "exit") { "quit" } else { name };
    let Some(command) = Command::find(name) else {
        let hint = near_name(name, names());
        return Err(invalid!("unknown command `:{name}` (`:help` lists them){hint}").into());
    };
    if !command.accepts(argument) {
        return Err(invalid!("the command is `:{}`", command.usage).into());
    }
    if command.needs_prompt && !shell.has_prompt() {
        return Err(invalid!("`:{name}` works only at the prompt, in a terminal").into());
    }
    // A script has no commands, but its reader should know of those that changed something.
    if matches!(name, "!" | "device" | "load" | "tune") {
        shell.interpreter.transcript.add_comment(&format!(":{input}"));
    }
    (command.run)(shell, argument)
}

fn choose_device(shell: &mut Shell, query: &str) -> Result<(), Failure> {
    let chosen = &shell.runtime.session.device;
    match query.trim_matches('"') {
        "" => {}
        "auto" => chosen.set(None),
        query => chosen.set(Some(shell.runtime.devices.query(query)?.id)),
    }
    if let Some(id) = chosen.get() {
        shell.print(shell.runtime.device_name(id));
    } else {
        let best = &shell.runtime.devices.ranked()[0].name;
        shell.print(format_args!("auto: small work on the host, large work on {best}"));
    }
    Ok(())
}

fn inspect(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    let tensor = shell.evaluate(expression)?.tensor(&shell.runtime)?;
    shell.print(script::inspect(&shell.runtime, &tensor, false)?);
    Ok(())
}

fn reset(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    shell.interpreter.reset();
    Ok(())
}

fn load(shell: &mut Shell, path: &str) -> Result<(), Failure> {
    shell.interpreter.run_file(&parse_path(path)).map(drop)
}

pub fn help_on(name: &str) -> Option<String> {
    Command::find(name).map(|command| format!(":{}\n  {}", command.usage, command.help.replace('\n', "\n  ")))
}

fn help(shell: &mut Shell, word: &str) -> Result<(), Failure> {
    if word.is_empty() {
        print_overview(shell);
        return Ok(());
    }
    let command = help_on(word.trim_start_matches(':'));
    if let Some(text) = &command {
        shell.print(text);
    }
    // `load` is both a command and a function.
    if command.is_none() || word == "load" {
        shell.print(script::help_on(word.trim_end_matches("()"))?);
    }
    Ok(())
}

fn print_overview(shell: &Shell) {
    let commands = COMMANDS.iter().map(|command| [format!(":{}", command.usage), command.help.into()]);
    shell.print_table(["command", "what it does"], commands);

    // In a pipe, a table has no width to wrap at.
    let names_per_line = if shell.screen().size.is_some() { usize::MAX } else { 8 };
    let topics = ["Topics".into(), script::topics().collect::<Vec<_>>().join(" ")];
    let groups = script::overview().map(|(title, names)| {
        let lines: Vec<String> = names.chunks(names_per_line).map(|line| line.join(" ")).collect();
        [title.into(), lines.join("\n")]
    });
    shell.print_table(["functions", "`:help NAME` says more"], groups.chain([topics]));
}

fn quit(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    shell.has_quit = true;
    Ok(())
}
