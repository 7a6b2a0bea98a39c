//! Runs a page's blocks, by the rules at the top of `manual.rs`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use super::page::{Block, Page};
use crate::sandbox::{MPI_ON_LOOPBACK, Output, Sandbox, has_mpi, opencl_devices, project_file};

/// Blocks that show a format or another program's code.
const ILLUSTRATIONS: [&str; 8] = ["", "text", "c", "csv", "json", "python", "rust", "toml"];

/// The sentence by which a page of benchmarks keeps all its `sh` blocks from running.
const NO_COMMANDS: &str = "The tests do not run the commands on this page";

pub fn run_examples(page: &Page) -> Result<(), String> {
    let sandbox = Sandbox::new().with("NO_COLOR", "1");
    copy_folder(project_file("scripts").as_ref(), &sandbox.path("scripts"));
    let mut shell = Shell::start(&sandbox);
    let mut blocks = page.blocks.iter().peekable();
    while let Some(block) = blocks.next() {
        let shown = blocks.next_if(|next| next.language == "output").map(|next| next.text.as_str());
        let checked = match block.language.as_str() {
            _ if !can_run(block) => Ok(()),
            "rhai" => shell.run_block(&block.text).and_then(|printed| compare(&printed, shown)),
            "sh" if page.prose.contains(NO_COMMANDS) => Ok(()),
            "sh" => compare(&run_commands(&sandbox, &block.text), shown),
            "console" => check_transcript(&sandbox, &block.text),
            language if ILLUSTRATIONS.contains(&language) && shown.is_none() => Ok(()),
            language => Err(format!("no test runs this block of `{language}`")),
        };
        checked.map_err(|why| format!("{}:{}: {why}", page.path.display(), block.line))?;
        if shown.is_some_and(shows_error) && block.language == "rhai" {
            shell = Shell::start(&sandbox);
        }
    }
    Ok(())
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn can_run(block: &Block) -> bool {
    let comment = if block.language == "sh" { "# Needs " } else { "// Needs " };
    block.text.split(comment).skip(1).all(|need| {
        (need.starts_with("OpenCL.") && opencl_devices().next().is_some())
            || (need.starts_with("Open MPI.") && has_mpi())
    })
}

fn shows_error(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("error:"))
}

fn compare(printed: &str, shown: Option<&str>) -> Result<(), String> {
    let printed = Vec::from_iter(printed.trim_end().lines().map(str::trim_end)).join("\n");
    let mut pattern = shown.unwrap_or("…").to_string();
    if shows_error(&pattern) {
        pattern.push('…');
    }
    let count = |text: &str, start: &str| text.lines().filter(|line| line.starts_with(start)).count();
    let hides = |start: &str| count(&printed, start) > count(&pattern, start);
    if matches(&pattern, &printed) && !hides("error:") && !hides("warning:") {
        return Ok(());
    }
    Err(format!("the page shows\n{}\nbut it prints\n{printed}", shown.unwrap_or("no output")))
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, later)) = pattern.split_once('…') else { return pattern == text };
    let Some(rest) = text.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| matches(later, rest))
}

fn run_commands(sandbox: &Sandbox, commands: &str) -> String {
    let mut command = sandbox.shell_lines(&format!("exec 2>&1\n{commands}"));
    let output = Output::of(command.envs(MPI_ON_LOOPBACK).timeout(Duration::from_secs(300)));
    if output.status == 0 || shows_error(&output.stdout) {
        return output.stdout;
    }
    format!("{}\nerror: the status is {}", output.stdout, output.status)
}

#[cfg(target_os = "linux")]
fn check_transcript(sandbox: &Sandbox, transcript: &str) -> Result<(), String> {
    let mut terminal = crate::terminal::Terminal::open(sandbox, &[]);
    for exchange in transcript.split("ts> ").skip(1) {
        let (typed, answer) = exchange.split_once('\n').unwrap_or((exchange, ""));
        compare(&terminal.enter(typed), Some(answer.trim()))?;
    }
    Ok(())
}

/// The tests have pseudo-terminals only on Linux.
#[cfg(not(target_os = "linux"))]
fn check_transcript(_: &Sandbox, _: &str) -> Result<(), String> {
    Ok(())
}

/// The binary, which reads lines from a pipe and writes both of its streams to another.
struct Shell {
    child: Child,
    lines: Receiver<String>,
}

impl Shell {
    fn start(sandbox: &Sandbox) -> Shell {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = sandbox.command();
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        Shell { child: command.spawn().unwrap(), lines }
    }

    /// Checks each line that states its value, and gives what the others print.
    fn run_block(&mut self, code: &str) -> Result<String, String> {
        let mut printed = String::new();
        let mut unsent = String::new();
        for line in code.lines() {
            let Some((statement, value)) = line.split_once("// => ") else {
                unsent += &format!("{line}\n");
                continue;
            };
            printed += &self.run(&std::mem::take(&mut unsent))?;
            let answer = self.run(statement)?;
            compare(answer.trim(), Some(value)).map_err(|why| format!("{printed}{statement}\n{why}"))?;
        }
        Ok(printed + &self.run(&unsent)?)
    }

    fn run(&mut self, code: &str) -> Result<String, String> {
        const END: &str = "<end of the example>";
        // The write fails if an error has ended the shell, whose report is then read below.
        let _ = writeln!(self.child.stdin.as_ref().unwrap(), "{code}\nprint({END:?});");
        let mut printed = String::new();
        loop {
            match self.lines.recv_timeout(Duration::from_secs(300)) {
                Ok(line) if line.ends_with(END) => return Ok(printed + line.trim_end_matches(END)),
                Ok(line) => printed += &format!("{line}\n"),
                Err(RecvTimeoutError::Disconnected) if shows_error(&printed) => return Ok(printed),
                Err(cause) => return Err(format!("the shell gave no answer ({cause}) after:\n{printed}")),
            }
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
