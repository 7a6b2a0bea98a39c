//! Runs the binary apart from the user's own settings, and finds the devices to test on.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use assert_cmd::Command;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_tensorsh");
pub const NATIVE: &str = "ts:native:cpu";

/// Lets `mpirun` start any number of ranks, as any user, with no network.
pub const MPI_ON_LOOPBACK: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_btl", "self,tcp"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
];

pub struct Sandbox {
    home: TempDir,
    variables: Vec<(&'static str, String)>,
}

pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Output {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Output { status: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout.trim_end().into()
    }

    /// Checks for a script error whose report holds each of the words.
    #[track_caller]
    pub fn fails_with(&self, words: &[&str]) {
        assert_eq!(self.status, 1, "{}{}", self.stdout, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
        assert!(!self.stderr.contains("panicked") && !self.stderr.contains("tensorsh::"), "{}", self.stderr);
    }
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox { home: TempDir::new().unwrap(), variables: Vec::new() }
    }

    pub fn on(device: &str) -> Sandbox {
        Sandbox::new().with("TENSORSH_DEVICE", device)
    }

    pub fn with(mut self, variable: &'static str, value: &str) -> Sandbox {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self) -> std::process::Command {
        self.command_for(BINARY)
    }

    /// For a program that starts the binary in its turn.
    pub fn command_for(&self, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command.current_dir(self.home.path()).env_remove("TENSORSH_DEVICE").env("HOME", self.home.path());
        command.env_remove("JUPYTER_DATA_DIR");
        for (variable, folder) in
            [("XDG_CONFIG_HOME", "config"), ("XDG_CACHE_HOME", "cache"), ("XDG_DATA_HOME", "data")]
        {
            command.env(variable, self.path(folder));
        }
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HF_"))
        {
            command.env_remove(variable);
        }
        // PoCL's compiler is most of the tests' time: it keeps its own cache, and builds each kernel once.
        command.env("POCL_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("pocl"));
        command.env("POCL_WORK_GROUP_SPECIALIZATION", "0").envs(self.variables.iter().cloned());
        command
    }

    /// Lines for the system's shell, which has the binary on its path and stops at a failure.
    pub fn shell_lines(&self, lines: &str) -> Command {
        let folder = Path::new(BINARY).parent().unwrap().display();
        let mut command = Command::from_std(self.command_for("sh"));
        command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap())).args(["-ec", lines]);
        command
    }

    pub fn run_with_input(&self, args: &[&str], input: &str) -> Output {
        Output::of(Command::from_std(self.command()).args(args).write_stdin(input))
    }

    /// After some settings of the system's shell.
    pub fn run_under(&self, settings: &str, args: &[&str]) -> Output {
        let mut command = Command::from_std(self.command_for("sh"));
        command.args(["-c", &format!("{settings}; exec \"$0\" \"$@\""), BINARY]).args(args);
        Output::of(command.timeout(std::time::Duration::from_secs(300)))
    }

    /// With 8 GB of address space, where the system can cap that.
    pub fn run_capped(&self, args: &[&str]) -> Output {
        if cfg!(target_os = "linux") { self.run_under("ulimit -v 8000000", args) } else { self.run(args) }
    }

    pub fn run_ranks(&self, count: usize, args: &[&str]) -> Output {
        let mut command = Command::from_std(self.command_for("mpirun"));
        command.envs(MPI_ON_LOOPBACK);
        Output::of(
            command
                .args(["--oversubscribe", "--timeout", "120", "-n", &count.to_string(), BINARY])
                .args(args),
        )
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.run_with_input(args, "")
    }

    pub fn eval(&self, code: &str) -> Output {
        self.run(&["-e", code])
    }

    pub fn pipe(&self, lines: &str) -> Output {
        self.run_with_input(&[], lines)
    }
}

/// A file of the project, by its full path.
pub fn project_file(name: &str) -> String {
    format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The Rhai code on a page of the manual.
pub fn code_blocks(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project_file(page)).unwrap();
    text.split("```rhai\n").skip(1).map(|rest| rest.split("\n```").next().unwrap().into()).collect()
}

/// Passes on whether something is there. If it is not, CI fails, and any other run says so.
pub fn is_installed(name: &str, is_there: bool) -> bool {
    if !is_there {
        assert!(std::env::var_os("TENSORSH_REQUIRE_ALL").is_none(), "{name} is not installed");
        // Straight to the stream, since the harness hides what `eprintln!` writes in a test that passes.
        let note = format!("\nnote: {name} is not installed, so it is not tested\n");
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    is_there
}

pub fn has_mpi() -> bool {
    is_installed("Open MPI", std::process::Command::new("mpirun").arg("--version").output().is_ok())
}

static DEVICES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let names = Sandbox::new().eval("for device in devices() { print(device.name); }").text();
    let devices: Vec<String> = names.lines().map(String::from).collect();
    is_installed("OpenCL", devices != [NATIVE]);
    devices
});

pub fn all_devices() -> impl Iterator<Item = &'static str> {
    DEVICES.iter().map(String::as_str)
}

pub fn opencl_devices() -> impl Iterator<Item = &'static str> {
    all_devices().filter(|device| *device != NATIVE)
}

/// Runs a script of the project on every device, and gives each output.
pub fn run_everywhere(script: &str, args: &[&str]) -> Vec<String> {
    let script = project_file(script);
    all_devices().map(|device| Sandbox::on(device).run(&[&[script.as_str()], args].concat()).text()).collect()
}
