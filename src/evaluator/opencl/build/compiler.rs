//! Calls a driver's compiler: from a program's text to its binary, and from a binary to a program that can run.
//! Nothing here touches a runtime, so any thread or process may do it.

use std::sync::{Arc, Mutex};

use opencl3::context::Context;
use opencl3::device::{CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device};
use opencl3::error_codes::ClError;
use opencl3::program::Program;

use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::{Dialect, Source, program_text};

/// Some drivers print warnings.
const NO_WARNINGS: &str = "-w";

/// All that the compiler is given for one program.
pub struct Unit {
    pub text: String,
    pub options: String,
    pub is_for_hopper: bool,
}

#[derive(Clone)]
pub struct BuildError {
    pub code: i32,
    /// The compiler's messages.
    pub log: String,
}

pub struct Compiler {
    pub context: Arc<Context>,
    pub device: Device,
}

impl Unit {
    /// The sources must be of one dialect, and a user's must be alone.
    pub fn of(sources: &[&Source], common_options: &str) -> Unit {
        let first = sources[0];
        Unit {
            text: if let Dialect::User(user) = &first.dialect { user.text() } else { program_text(sources) },
            options: Unit::options_for(first, common_options),
            is_for_hopper: matches!(first.dialect, Dialect::Hopper | Dialect::Wgmma),
        }
    }

    pub fn options_for(source: &Source, common_options: &str) -> String {
        match &source.dialect {
            Dialect::User(user) if user.options.contains("-Werror") => {
                format!("{} {}", common_options.trim_start_matches(NO_WARNINGS), user.options)
            }
            Dialect::User(user) if !user.options.is_empty() => format!("{common_options} {}", user.options),
            _ => common_options.into(),
        }
    }
}

/// What every program for a device is built with.
pub fn common_options(device: Device, limits: Option<&Limits>) -> Result<String, ClError> {
    let mut options = String::from(NO_WARNINGS);
    // Without this, `6 / 3` may be a little under 2.
    if device.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0 {
        options += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    // One register more leaves room for one matmul group on each compute unit rather than two.
    if let Some(limits) = limits.filter(|limits| limits.is_nvidia) {
        options += " -cl-nv-maxrregcount=128 -DIS_NVIDIA";
        if limits.has_mma {
            options += " -DHAS_CACHE_HINTS";
        }
    }
    Ok(options)
}

/// Devices with equal identities take each other's binaries.
pub fn identity(device: Device) -> Result<String, ClError> {
    Ok([device.name()?.trim(), &device.version()?, &device.driver_version()?].join("\0"))
}

impl Compiler {
    /// The program, and its binary, which is empty if the driver gives none.
    pub fn compile(&self, unit: &Unit) -> Result<(Program, Vec<u8>), BuildError> {
        let program = self.build(&unit.options, || Program::create_from_source(&self.context, &unit.text))?;
        // Only the device that it was built for has one.
        let mut binaries = program.get_binaries().unwrap_or_default().into_iter();
        let binary = binaries.find(|binary| !binary.is_empty()).unwrap_or_default();
        if !unit.is_for_hopper {
            return Ok((program, binary));
        }
        let binary = enable_wgmma(&binary);
        Ok((self.load(&binary, &unit.options)?, binary))
    }

    /// The binary must be whole, since a damaged one can abort a driver.
    pub fn load(&self, binary: &[u8], options: &str) -> Result<Program, BuildError> {
        // SAFETY: the device belongs to the context.
        self.build(options, || unsafe {
            Program::create_from_binary(&self.context, &[self.device.id()], &[binary])
        })
    }

    fn build(
        &self,
        options: &str,
        create: impl FnOnce() -> Result<Program, ClError>,
    ) -> Result<Program, BuildError> {
        // The specification allows builds at once, but some drivers then crash, and the others take turns anyway.
        static BUILDING: Mutex<()> = Mutex::new(());
        let _alone = BUILDING.lock();
        let mut program = create().map_err(|ClError(code)| BuildError { code, log: String::new() })?;
        if let Err(ClError(code)) = program.build(&[self.device.id()], options) {
            let log = program.get_build_log(self.device.id());
            let log = log.unwrap_or_else(|code| format!("reading the log gave {code}"));
            return Err(BuildError { code, log });
        }
        Ok(program)
    }
}

/// NVIDIA's OpenCL compiler refuses `wgmma`, but its loader takes it. So the Hopper kernels write those
/// instructions as PTX comments, and this uncomments them in the binary and names the target that has them.
fn enable_wgmma(binary: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(binary) else { return binary.into() };
    text.replace("//@@", "").replacen(".target sm_90", ".target sm_90a", 1).into_bytes()
}
