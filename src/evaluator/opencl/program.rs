//! Gives a device the kernels that a plan lacks. It puts their sources together as few programs, has `build`
//! build those, and keeps the kernels by name.

use std::rc::Rc;
use std::thread;

use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use opencl3::error_codes::ClError;
use opencl3::kernel::Kernel;

use super::binary_cache::Entry;
use super::build::{BuildError, BuildJob, Built};
use super::codegen::{Argument, Dialect, Source, program_text};
use super::{OpenCl, failed};
use crate::error::{Cause, Error, Result};

/// Past this many, those that no plan uses are released.
const MAX_KERNELS: usize = 4096;
/// Each program has a cost of its own, of about one small kernel.
const MIN_KERNELS_PER_PROGRAM: usize = 2;
const MAX_BUILDERS: usize = 8;
const POINTER_BYTES: usize = 8;

/// Kernels with equal keys can share a program. A user's kernel shares with none.
fn sharing_key(source: &Source) -> Option<u8> {
    match source.dialect {
        Dialect::Portable => Some(0),
        Dialect::Hopper => Some(1),
        Dialect::User(_) => None,
    }
}

impl OpenCl {
    pub(super) fn kernel(&self, source: &Source) -> Result<Rc<Kernel>> {
        self.build_missing(&[source])?;
        Ok(self.kernels.borrow()[&source.name].clone())
    }

    pub(super) fn build_missing(&self, sources: &[&Source]) -> Result<()> {
        let missing = self.missing(sources);
        if missing.is_empty() {
            return Ok(());
        }
        missing.iter().try_for_each(|source| self.check_arguments(source))?;

        let builders = self.builders();
        let dialects = missing.chunk_by(|a, b| sharing_key(a).is_some() && sharing_key(a) == sharing_key(b));
        let programs: Vec<&[&Source]> = dialects
            .flat_map(|all| all.chunks(all.len().div_ceil(builders).max(MIN_KERNELS_PER_PROGRAM)))
            .collect();
        // With room for both of our dialects at once, if there are several builders.
        programs.chunks(2 * builders - 1).try_for_each(|batch| self.build_at_once(batch))
    }

    fn build_at_once(&self, programs: &[&[&Source]]) -> Result<()> {
        let mut builds = Vec::new();
        for sources in programs {
            let job = self.build_job(sources).map_err(failed("query a device"))?;
            let context = self.context.clone();
            let device = self.handle;
            builds.push(move || job.run(&context, device));
        }
        let results = self.resources.console.interrupt.wait_for_all(builds)?;
        for (sources, result) in programs.iter().zip(results) {
            self.keep_kernels(sources, result.map_err(|error| self.describe(error, sources[0]))?)?;
        }
        Ok(())
    }

    /// Those that are not built, each once, with those of one dialect together.
    fn missing<'a>(&self, sources: &[&'a Source]) -> Vec<&'a Source> {
        let mut kernels = self.kernels.borrow_mut();
        if kernels.len() > MAX_KERNELS {
            kernels.retain(|_, kernel| Rc::strong_count(kernel) > 1);
        }
        let mut missing = sources.to_vec();
        missing.retain(|source| !kernels.contains_key(&source.name));
        missing.sort_by_key(|source| (sharing_key(source), &source.name));
        missing.dedup_by_key(|source| &source.name);
        missing
    }

    fn check_arguments(&self, source: &Source) -> Result<()> {
        let size = |argument: &Argument| match argument {
            Argument::Param { bytes, .. } => *bytes,
            _ => POINTER_BYTES,
        };
        let bytes: usize = source.arguments.iter().map(size).sum();
        let allowed = self.handle.max_parameter_size().map_err(failed("query a device"))?;
        if bytes > allowed {
            let detail = format_args!("its arguments take {bytes} bytes, and the device allows {allowed}");
            return Err(self.unfit(Cause::Build, detail));
        }
        Ok(())
    }

    /// How many programs are built at once. The specification allows any number, but some drivers then crash.
    fn builders(&self) -> usize {
        if !self.limits.is_nvidia {
            return 1;
        }
        thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_BUILDERS))
    }

    fn build_options(&self) -> Result<String, ClError> {
        // Warnings are off since some drivers print them.
        let mut options = String::from("-w");
        // Without this, `6 / 3` may be a little under 2.
        if self.handle.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0 {
            options += " -cl-fp32-correctly-rounded-divide-sqrt";
        }
        // One register more leaves room for one matmul group on each compute unit rather than two.
        if self.limits.is_nvidia {
            options += " -cl-nv-maxrregcount=128 -DREGISTERS_CAPPED";
        }
        Ok(options)
    }

    fn build_job(&self, sources: &[&Source]) -> Result<BuildJob, ClError> {
        let dialect = &sources[0].dialect;
        let mut options = self.build_options()?;
        let text = match dialect {
            Dialect::User(user) => {
                options += &user.options;
                user.text.clone()
            }
            _ => program_text(sources),
        };
        let version = self.handle.version()?;
        let driver = self.handle.driver_version()?;
        let cache_entry = Entry::of(&[&self.model, &version, &driver, &options, &text]);
        Ok(BuildJob {
            text,
            options,
            cache_entry,
            is_for_hopper: matches!(dialect, Dialect::Hopper),
            must_run_alone: !self.limits.is_nvidia,
        })
    }

    fn keep_kernels(&self, sources: &[&Source], built: Built) -> Result<()> {
        if let Some(warning) = &built.warning {
            self.resources.warn_once(warning);
        }
        for source in sources {
            let entry = if let Dialect::User(user) = &source.dialect { &user.entry } else { &source.name };
            let kernel =
                Kernel::create(&built.program, entry).map_err(|code| self.unfit(Cause::Build, code))?;
            self.kernels.borrow_mut().insert(source.name.clone(), Rc::new(kernel));
        }
        let mut stats = self.resources.stats.borrow_mut();
        if built.was_cached {
            stats.kernels_loaded += sources.len();
        } else {
            stats.kernels_compiled += sources.len();
        }
        Ok(())
    }

    /// The log of a user's kernel names the user's file.
    fn describe(&self, BuildError { code, log }: BuildError, source: &Source) -> Error {
        let log = if let Dialect::User(user) = &source.dialect { user.relabel(&log) } else { log };
        self.unfit(Cause::Build, format!("{code}\n{log}").trim_end())
    }
}
