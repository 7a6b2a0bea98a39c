//! Builds an OpenCL program, from its text or from a cached binary.
//! Nothing here touches a runtime, so any thread may do it.

use std::sync::Mutex;

use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::ClError;
use opencl3::program::Program;

use super::binary_cache::Entry;
use super::failed;
use crate::error::Error;

pub struct BuildJob {
    pub text: String,
    pub options: String,
    pub cache_entry: Entry,
    pub is_for_hopper: bool,
    pub must_run_alone: bool,
}

pub struct Built {
    pub program: Program,
    pub was_cached: bool,
    /// Why its binary could not be cached.
    pub warning: Option<Error>,
}

pub struct BuildError {
    pub code: ClError,
    /// The compiler's messages.
    pub log: String,
}

impl BuildJob {
    pub fn run(&self, context: &Context, device: Device) -> Result<Built, BuildError> {
        // A build that Ctrl-C left behind may still be running.
        static BUILDING: Mutex<()> = Mutex::new(());
        let _alone = self.must_run_alone.then(|| BUILDING.lock());
        let load = |binary: &[u8]| {
            // SAFETY: the device belongs to the context, and the binary is whole.
            self.build(unsafe { Program::create_from_binary(context, &[device.id()], &[binary]) }, device)
        };
        if let Some(Ok(program)) = self.cache_entry.load().map(|binary| load(&binary)) {
            return Ok(Built { program, was_cached: true, warning: None });
        }
        let mut program = self.build(Program::create_from_source(context, &self.text), device)?;
        let mut binary = Vec::new();
        let mut warning = None;
        match program.get_binaries() {
            // Only the device that it was built for has one.
            Ok(binaries) => {
                binary = binaries.into_iter().find(|binary| !binary.is_empty()).unwrap_or_default()
            }
            Err(code) => warning = Some(failed("read a program's binary")(code)),
        }
        if self.is_for_hopper {
            binary = enable_wgmma(&binary);
            program = load(&binary)?;
        }
        if !binary.is_empty() {
            self.cache_entry.store(&binary);
        }
        Ok(Built { program, was_cached: false, warning })
    }

    fn build(&self, created: Result<Program, ClError>, device: Device) -> Result<Program, BuildError> {
        let mut program = created.map_err(|code| BuildError { code, log: String::new() })?;
        if let Err(code) = program.build(&[device.id()], &self.options) {
            let log = program.get_build_log(device.id());
            let log = log.unwrap_or_else(|code| format!("reading the log gave {code}"));
            return Err(BuildError { code, log });
        }
        Ok(program)
    }
}

/// NVIDIA's OpenCL compiler refuses `wgmma`, but its loader takes it. So the Hopper kernels write those
/// instructions as PTX comments, and this uncomments them in the binary and names the target that has them.
fn enable_wgmma(ptx: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(ptx)
        .replace("//@@", "")
        .replacen(".target sm_90", ".target sm_90a", 1)
        .into_bytes()
}
