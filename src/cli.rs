//! The command line.

use std::io::{IsTerminal, stdin};
use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::evaluator::opencl::use_portable_kernels_only;
use crate::evaluator::{Device, query_device};
use crate::script::{self, Failure, STACK_BYTES};
use crate::session::Session;
use crate::shell::{Shell, check_device};
use crate::threads::{set_default_threads, share_of_cores};
use crate::{console, tuner, world};

/// A tensor shell: maths, gradients and training on any GPU through OpenCL, or on the CPU.
///
/// With no script it opens the shell, or runs the lines that are piped in.
#[derive(Parser)]
#[command(name = "tensorsh", version)]
struct Options {
    /// A .rhai script, and the arguments that it finds in ARGS
    #[arg(value_name = "FILE [ARG]", trailing_var_arg = true, value_hint = clap::ValueHint::FilePath)]
    script: Vec<String>,

    /// Run code or one `:` command, and print the last value
    #[arg(short, long, value_name = "CODE", allow_hyphen_values = true)]
    eval: Option<String>,

    /// Stay in the shell afterwards, with the variables kept
    #[arg(short, long)]
    interactive: bool,

    /// The device for every op that names none, such as /gpu:0, /cpu:0 or /ts:opencl
    #[arg(long, value_name = "QUERY", env = "TENSORSH_DEVICE")]
    device: Option<String>,

    /// Tune each new kernel at its first launch, rather than once it has proved hot; or never
    #[arg(long, value_name = "MODE", value_parser = ["off", "rapid", "normal", "exhaustive"])]
    tune: Option<String>,

    /// Use only the kernels that every vendor's device gets, and so no tensor cores
    #[arg(long)]
    portable: bool,

    /// Threads for work on the host [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Print each node's device when a graph is planned
    #[arg(long)]
    log_device_placement: bool,

    /// Run every op on the chosen device and on the host, and print how they compare
    #[arg(long, conflicts_with_all = ["script", "eval"])]
    check_device: bool,

    /// Print the function reference as Markdown
    #[arg(long, conflicts_with_all = ["script", "eval"])]
    reference: bool,

    /// Print the completion script for a shell
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,

    /// Print the manual page, in roff
    #[arg(long)]
    man_page: bool,
}

/// Runs the command line, and ends the process with its exit status.
pub fn main() -> ! {
    let options = Options::parse();
    console::catch_interrupts();
    // Exiting from the thread spares it the freeing of every tensor, one by one.
    let thread =
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || std::process::exit(run(&options)));
    match thread {
        Ok(thread) => drop(thread.join()),
        Err(error) => console::note(format_args!("error: cannot start: {error}")),
    }
    std::process::exit(1)
}

/// The document that the options ask for, if they ask for one.
fn generated_text(options: &Options) -> Option<String> {
    let mut bytes = Vec::new();
    match options.completions {
        Some(shell) => clap_complete::generate(shell, &mut Options::command(), "tensorsh", &mut bytes),
        None if options.man_page => clap_mangen::Man::new(Options::command()).render(&mut bytes).ok()?,
        None => return options.reference.then(script::reference_page),
    }
    String::from_utf8(bytes).ok()
}

fn run(options: &Options) -> i32 {
    if let Some(text) = generated_text(options) {
        console::write(&text);
        return 0;
    }
    if let Err(error) = world::join().and_then(|()| configure(options)) {
        return fail(&error.into(), 2);
    }
    let file_count = usize::from(options.eval.is_none()).min(options.script.len());
    let mut shell = Shell::new(&options.script[file_count..]);
    let result = run_shell(&mut shell, options)
        .and_then(|()| Ok(Device::synchronize_all().and_then(|()| world::leave())?));
    let Err(failure) = result else {
        // Dropping the variables is what warns of assignments that never ran.
        drop(shell);
        return 0;
    };
    std::mem::forget(shell);
    fail(&failure, if matches!(failure, Failure::Interrupted) { 130 } else { 1 })
}

fn fail(failure: &Failure, status: i32) -> i32 {
    match world::size() {
        1 => console::note(failure),
        _ => console::note(format_args!("rank {}: {failure}", world::rank())),
    }
    // A driver may crash if the process ends while it still works.
    let _ = Device::synchronize_all();
    world::abort(status);
    status
}

fn configure(options: &Options) -> Result<()> {
    if let (Some(file), None) = (options.script.first(), &options.eval) {
        std::fs::metadata(file)
            .and_then(
                |found| if found.is_dir() { Err(std::io::ErrorKind::IsADirectory.into()) } else { Ok(()) },
            )
            .map_err(|error| crate::error::Error::file(Path::new(file), error))?;
    }
    let session = Session::shared();
    if let Some(query) = options.device.as_deref().filter(|query| !query.is_empty()) {
        session.device.set(Some(query_device(query)?.id));
    }
    session.logs_placement.set(options.log_device_placement);
    if options.portable {
        use_portable_kernels_only();
    }
    if let Some(count) = options.threads.or_else(share_of_cores) {
        set_default_threads(count)?;
    }
    match options.tune.as_deref() {
        None => {}
        Some("off") => tuner::with(|tuner| tuner.tunes_new_kernels = false),
        Some(mode) => {
            mode.parse().map(|mode| tuner::with(|tuner| (tuner.mode, tuner.is_eager) = (mode, true)))?
        }
    }
    Ok(())
}

fn run_shell(shell: &mut Shell, options: &Options) -> Result<(), Failure> {
    let first = match (&options.eval, options.script.first()) {
        _ if options.check_device => Some(check_device(shell)),
        (Some(code), _) => Some(shell.execute(code, false)),
        (None, Some(file)) => Some(shell.interpreter.run_file(Path::new(file)).map(drop)),
        (None, None) => None,
    };
    match first {
        Some(result) if !options.interactive => return result,
        Some(Err(failure)) => console::note(failure),
        _ => {}
    }
    if stdin().is_terminal() { shell.run_prompt() } else { shell.run_piped(stdin().lock()) }
}
