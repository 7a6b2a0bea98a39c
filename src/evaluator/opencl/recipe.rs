//! Makes one program from its text, or from its cached binary. Any thread may do so.

use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::ClError;
use opencl3::program::Program;

use super::binary_cache::Entry;
use super::{failed, hopper};
use crate::error::Error;

pub struct Recipe {
    pub text: String,
    pub options: String,
    pub entry: Entry,
    pub is_for_hopper: bool,
}

pub struct Made {
    pub program: Program,
    pub was_cached: bool,
    /// Why its binary could not be cached.
    pub warning: Option<Error>,
}

/// A driver's refusal, with its compiler's log.
pub struct Refusal {
    pub action: &'static str,
    pub code: ClError,
    pub log: String,
}

impl Recipe {
    pub fn make(&self, context: &Context, device: Device) -> Result<Made, Refusal> {
        let load = |binary: &[u8]| {
            // SAFETY: the device belongs to the context, and the binary is whole.
            self.build(unsafe { Program::create_from_binary(context, &[device.id()], &[binary]) }, device)
        };
        if let Some(Ok(program)) = self.entry.load().map(|binary| load(&binary)) {
            return Ok(Made { program, was_cached: true, warning: None });
        }
        let mut program = self.build(Program::create_from_source(context, &self.text), device)?;
        // Only the device that it was built for has a binary.
        let binaries = program.get_binaries().map_err(failed("read a program's binary"));
        let (mut binary, warning) = match binaries {
            Ok(all) => (all.into_iter().find(|binary| !binary.is_empty()), None),
            Err(error) => (None, Some(error)),
        };
        if self.is_for_hopper {
            let opened = hopper::opened(&binary.unwrap_or_default());
            (program, binary) = (load(&opened)?, Some(opened));
        }
        binary.inspect(|binary| self.entry.store(binary));
        Ok(Made { program, was_cached: false, warning })
    }

    fn build(&self, created: Result<Program, ClError>, device: Device) -> Result<Program, Refusal> {
        let mut program =
            created.map_err(|code| Refusal { action: "create a program", code, log: String::new() })?;
        program.build(&[device.id()], &self.options).map_err(|code| Refusal {
            action: "compile a kernel",
            code,
            log: program
                .get_build_log(device.id())
                .unwrap_or_else(|code| format!("reading the log gave {code}")),
        })?;
        Ok(program)
    }
}
