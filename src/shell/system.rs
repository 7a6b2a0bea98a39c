//! The commands that reach outside tensorsh: `:cd`, `:!`, `:edit` and `:save`. Only a person at the prompt can
//! give them.

use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{env, fs, process, thread};

use super::Shell;
use super::arguments::parse_path;
use super::relay::run_relayed;
use crate::error::{Error, Result, bail, invalid};
use crate::files;
use crate::script::Failure;

const POLL_EVERY: Duration = Duration::from_millis(5);

pub fn change_folder(shell: &mut Shell, typed: &str) -> Result<(), Failure> {
    let path = parse_path(if typed.is_empty() { "~" } else { typed });
    let folder = env::set_current_dir(&path).and_then(|()| env::current_dir());
    let folder = folder.map_err(|error| Error::file(&path, error))?;
    shell.interpreter.transcript.add_change_of_folder(&folder);
    shell.print(folder.display());
    Ok(())
}

pub fn run_command(shell: &mut Shell, line: &str) -> Result<(), Failure> {
    let mut command = Command::new(if cfg!(windows) { "cmd".into() } else { variable(&["SHELL"], "sh") });
    command.args([if cfg!(windows) { "/C" } else { "-c" }, line]);
    let status = if shell.is_notebook {
        run_relayed(command, &shell.runtime.console)?
    } else {
        run(shell, &mut command)?
    };
    if !status.success() {
        shell.runtime.console.note(format_args!("the command ended with {status}"));
    }
    Ok(())
}

pub fn edit(shell: &mut Shell, typed: &str) -> Result<(), Failure> {
    if shell.is_notebook {
        return Err(invalid!("`:edit` needs a terminal; edit the cell, or edit a file and `:load` it").into());
    }
    if !typed.is_empty() {
        let path = parse_path(typed);
        open_editor(shell, &path)?;
        return shell.interpreter.run_file(&path).map(drop);
    }
    let path = files::data_file(&format!("edit-{}.rhai", process::id()));
    let path = path.ok_or_else(|| invalid!("there is no home folder for the code; name a file"))?;
    files::create_parent(&path)?;
    files::write_atomically(&path, |file| writeln!(file, "{}", shell.last_code))?;
    let edited = open_editor(shell, &path).and_then(|()| files::read_text(&path));
    let _ = fs::remove_file(&path);
    let text = edited?;
    if text.trim() == shell.last_code.trim() {
        shell.runtime.console.note("the code is unchanged, so it was not run");
        return Ok(());
    }
    shell.execute_block(text.trim_end())
}

pub fn save(shell: &mut Shell, typed: &str) -> Result<(), Failure> {
    let path = parse_path(typed);
    let script = shell.interpreter.transcript.to_script(&path, &shell.runtime.console)?;
    Ok(files::write_atomically(&path, |file| file.write_all(script.as_bytes()))?)
}

/// The first of some environment variables that is set.
fn variable(names: &[&str], otherwise: &str) -> String {
    let mut values = names.iter().filter_map(|name| env::var(name).ok());
    values.find(|value| !value.is_empty()).unwrap_or_else(|| otherwise.into())
}

fn open_editor(shell: &Shell, path: &Path) -> Result<()> {
    let editor = variable(&["VISUAL", "EDITOR"], if cfg!(windows) { "notepad" } else { "vi" });
    // The editor may come with flags, as in `code --wait`. The path is an argument, so the shell never parses it.
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "sh" });
    if cfg!(windows) {
        command.args(["/C", &editor]);
    } else {
        command.args(["-c", &format!("{editor} \"$1\""), "sh"]);
    }
    let status = run(shell, command.arg(Path::new(".").join(path)))?;
    if !status.success() {
        bail!(
            "the editor `{editor}` ended with {status}, so nothing was run; VISUAL or EDITOR names another"
        );
    }
    Ok(())
}

fn run(shell: &Shell, command: &mut Command) -> Result<ExitStatus> {
    let program = command.get_program().to_owned();
    let failure = |error| invalid!("{} cannot be run: {error}", program.display());
    let mut child = command.spawn().map_err(failure)?;
    loop {
        // Ctrl-C is for the command. Presses that piled up here would quit the shell.
        shell.runtime.console.interrupt.take();
        match child.try_wait().map_err(failure)? {
            Some(status) => return Ok(status),
            None => thread::sleep(POLL_EVERY),
        }
    }
}
