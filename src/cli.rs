//! The command line: reads the flags, starts a runtime on the terminal, and runs a script, a pipe or the prompt.

use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::{CommandFactory, Parser};

use crate::console::{Console, Terminal, catch_ctrl_c, piped_line, raw_output};
use crate::error::{Error, Result};
use crate::evaluator::{KernelForm, opencl};
use crate::machine::exit_now;
use crate::runtime::{Runtime, Settings};
use crate::script::{self, Failure, STACK_BYTES};
use crate::shell::{Shell, check_device, examples};
use crate::{files, jupyter, world};

/// Exit statuses.
const FAILED: i32 = 1;
const BAD_USAGE: i32 = 2;
const INTERRUPTED: i32 = 130;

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

    /// Run the built-in example that is named in place of FILE, or with no name list them
    #[arg(long, conflicts_with = "eval")]
    example: bool,

    /// Write the examples' scripts and data into a folder, to read or edit
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["script", "eval", "example"])]
    copy_examples: Option<PathBuf>,

    /// The device for every op that names none, such as /gpu:0, /cpu:0 or /ts:opencl
    #[arg(long, value_name = "QUERY", env = "TENSORSH_DEVICE")]
    device: Option<String>,

    /// What plain floats, makers and loaded tables become, or integers; both may be given, as float64,int64
    #[arg(long, value_name = "DTYPE", value_delimiter = ',', value_parser = ["float32", "float64", "int32", "int64"])]
    dtype: Vec<String>,

    /// Tune each new kernel at its first launch, rather than once it has proved hot; or never
    #[arg(long, value_name = "MODE", value_parser = ["off", "rapid", "normal", "exhaustive"])]
    tune: Option<String>,

    /// Use only the kernels that every vendor's device gets, and so no tensor cores
    #[arg(long)]
    portable: bool,

    /// On a Hopper GPU, use the tensor cores as on NVIDIA's other GPUs, through mma.sync
    #[arg(long)]
    no_wgmma: bool,

    /// Keep to OpenCL kernels that serve many shapes, or to those that are compiled for one
    #[arg(long, value_name = "FORM", env = "TENSORSH_KERNELS", value_parser = ["auto", "general", "specialised"])]
    kernels: Option<String>,

    /// Threads for work on the host [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Print each node's device when a graph is planned
    #[arg(long)]
    log_device_placement: bool,

    /// Run every op, or the tensors that FILE ends with, on the chosen device and on the host, and compare
    #[arg(long, conflicts_with = "eval")]
    check_device: bool,

    /// Register a Jupyter kernel for this user, which starts with the other flags that are given
    #[arg(long, conflicts_with_all = ["script", "eval", "interactive", "check_device", "copy_examples", "jupyter"])]
    install_kernel: bool,

    /// Run as a Jupyter kernel, at the addresses in this connection file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["eval", "interactive", "check_device"])]
    jupyter: Option<PathBuf>,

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
    if std::env::args_os().skip(1).eq([opencl::HELPER_FLAG]) {
        opencl::serve_builds(stdin(), raw_output());
    }
    let options = Options::parse();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || run(&options));
    match thread {
        Ok(thread) => drop(thread.join()),
        Err(error) => Console::new(Terminal::default()).note(format_args!("error: cannot start: {error}")),
    }
    std::process::exit(FAILED)
}

/// The document that the options ask for, if they ask for one.
fn generated_text(options: &Options) -> Option<String> {
    let mut bytes = Vec::new();
    match options.completions {
        Some(shell) => clap_complete::generate(shell, &mut Options::command(), "tensorsh", &mut bytes),
        None if options.man_page => clap_mangen::Man::new(Options::command()).render(&mut bytes).ok()?,
        None if options.example && options.script.is_empty() => return Some(examples::listing()),
        None => return options.reference.then(script::reference_page),
    }
    String::from_utf8(bytes).ok()
}

/// It ends the process with the runtime still alive: some drivers crash when they are torn down, and freeing
/// every tensor would only take time.
fn run(options: &Options) -> ! {
    let console = Console::new(Terminal::default());
    let refuse = |error: Error| -> ! {
        report(&console, &error.into());
        abort(BAD_USAGE)
    };
    if let Some(connection_file) = &options.jupyter {
        let Err(error) = jupyter::serve(connection_file, |console| start(options, console));
        refuse(error)
    }
    catch_ctrl_c(console.interrupt.clone(), || exit_now(INTERRUPTED));
    if let Some(text) = generated_text(options) {
        console.write(&text);
        std::process::exit(0);
    }
    if let Some(folder) = &options.copy_examples {
        examples::copy_to(folder).unwrap_or_else(|error| refuse(error));
        std::process::exit(0);
    }
    let runtime = Rc::new(start(options, console.clone()).unwrap_or_else(|error| refuse(error)));
    // The runtime has started first, so flags that a kernel would refuse are refused now.
    if options.install_kernel {
        jupyter::install(&console).unwrap_or_else(|error| refuse(error));
        exit_now(0);
    }
    let (file, args) = script_and_arguments(options).unwrap_or_else(|error| refuse(error));
    let mut shell = Shell::new(runtime.clone(), &args);
    let finish = |status: u8| {
        runtime.devices.synchronize()?;
        world::leave(status, &console.interrupt)?;
        Ok(status)
    };
    let result = match run_shell(&mut shell, file.as_deref(), options, &console) {
        Ok(()) => finish(0),
        Err(Failure::Exit(status)) => finish(status),
        Err(failure) => Err(failure),
    };
    let failure = match result {
        Ok(status) => {
            // Dropping the variables is what warns of assignments that never ran.
            drop(shell);
            exit_now(status.into())
        }
        Err(failure) => failure,
    };
    report(&console, &failure);
    abort(if matches!(failure, Failure::Interrupted) { INTERRUPTED } else { FAILED })
}

fn report(console: &Console, failure: &Failure) {
    match world::size() {
        1 => console.note(failure),
        _ => console.note(format_args!("rank {}: {failure}", world::rank())),
    }
}

fn abort(status: i32) -> ! {
    world::abort(status);
    exit_now(status)
}

fn start(options: &Options, console: Console) -> Result<Runtime> {
    world::join()?;
    let settings = Settings {
        threads: options.threads,
        is_portable: options.portable,
        avoids_wgmma: options.no_wgmma,
        kernel_form: match options.kernels.as_deref() {
            Some("general") => Some(KernelForm::General),
            Some("specialised") => Some(KernelForm::Specialised),
            _ => None,
        },
        helper_command: opencl::HelperCommand::of_this_program(),
        tuner_folder: files::config_folder(),
    };
    let runtime = Runtime::new(console, settings)?;
    if let Some(query) = options.device.as_deref().filter(|query| !query.is_empty()) {
        runtime.session.device.set(Some(runtime.devices.query(query)?.id));
    }
    for dtype in &options.dtype {
        runtime.graph.defaults.set(runtime.graph.defaults.get().with(dtype.parse()?)?);
    }
    runtime.session.logs_placement.set(options.log_device_placement);
    match options.tune.as_deref() {
        None => {}
        Some("off") => runtime.tuner().tunes_new_kernels = false,
        Some(mode) => {
            runtime.tuner().mode = mode.parse()?;
            runtime.tuner().is_eager = true;
        }
    }
    Ok(runtime)
}

/// The file to run, if there is one, and what it finds in `ARGS`.
fn script_and_arguments(options: &Options) -> Result<(Option<PathBuf>, Vec<String>)> {
    let Some((file, args)) = options.script.split_first().filter(|_| options.eval.is_none()) else {
        return Ok((None, options.script.clone()));
    };
    if options.example {
        return Ok((Some(examples::find(file)?), args.iter().map(|arg| examples::argument(arg)).collect()));
    }
    check_is_file(Path::new(file))?;
    Ok((Some(file.into()), args.to_vec()))
}

fn check_is_file(path: &Path) -> Result<()> {
    match std::fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(Error::file(path, std::io::ErrorKind::IsADirectory)),
        Ok(_) => Ok(()),
        Err(error) => Err(Error::file(path, error)),
    }
}

fn run_shell(
    shell: &mut Shell,
    file: Option<&Path>,
    options: &Options,
    console: &Console,
) -> Result<(), Failure> {
    let has_script = options.eval.is_some() || file.is_some();
    if stdin().is_terminal() && (options.interactive || !has_script) {
        shell.expect_prompt();
    }
    if file == Some(Path::new("/dev/stdin")) {
        console.reserve_input_for_script();
    }
    let first = match (&options.eval, file) {
        _ if options.check_device => Some(check_device(shell, file)),
        (Some(code), _) => Some(shell.execute(code, false)),
        (None, Some(file)) => Some(shell.interpreter.run_file(file).map(drop)),
        (None, None) => None,
    };
    match first {
        Some(result) if !options.interactive => return result,
        Some(Err(Failure::Exit(0))) => {}
        Some(Err(failure)) => console.note(failure),
        _ => {}
    }
    if stdin().is_terminal() { shell.run_prompt() } else { shell.run_piped(std::iter::from_fn(piped_line)) }
}
