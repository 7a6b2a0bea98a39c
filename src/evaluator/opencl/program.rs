//! Builds the kernels that a plan lacks as one program, or loads that program's binary.

use std::rc::Rc;

use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use opencl3::kernel::Kernel;
use opencl3::program::Program;

use super::binary_cache::Entry;
use super::codegen::{Source, program_text};
use super::{OpenCl, failed};
use crate::error::{Error, Result};
use crate::evaluator::count;

impl OpenCl {
    pub(super) fn kernel(&self, source: &Source) -> Result<Rc<Kernel>> {
        self.build_missing(std::slice::from_ref(source))?;
        Ok(self.kernels.borrow()[&source.name].clone())
    }

    pub(super) fn build_missing(&self, sources: &[Source]) -> Result<()> {
        let mut kernels = self.kernels.borrow_mut();
        let mut missing: Vec<&Source> =
            sources.iter().filter(|source| !kernels.contains_key(&source.name)).collect();
        missing.sort_by_key(|source| (source.user.is_some(), &source.name));
        missing.dedup_by_key(|source| &source.name);
        for together in missing.chunk_by(|a, b| a.user.is_none() && b.user.is_none()) {
            let program = self.program(together)?;
            for source in together {
                let kernel =
                    Kernel::create(&program, source.user.as_ref().map_or(&source.name, |user| &user.entry));
                kernels.insert(source.name.clone(), Rc::new(kernel.map_err(failed("create a kernel"))?));
            }
        }
        Ok(())
    }

    fn build_options(&self) -> String {
        // Warnings are off since some drivers print them.
        let mut options = String::from("-w");
        // Without this, `6 / 3` may be a little under 2.
        if self.handle.single_fp_config().is_ok_and(|bits| bits & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0) {
            options += " -cl-fp32-correctly-rounded-divide-sqrt";
        }
        // One register more leaves room for one matmul group on each compute unit rather than two.
        if self.handle.extensions().is_ok_and(|extensions| extensions.contains("cl_nv_compiler_options")) {
            options += " -cl-nv-maxrregcount=128 -DREGISTERS_CAPPED";
        }
        options
    }

    fn program(&self, sources: &[&Source]) -> Result<Program> {
        let user = sources[0].user.as_ref();
        let text = user.map_or_else(|| program_text(sources), |user| user.text.clone());
        let device = [self.handle.id()];
        let options = &(self.build_options() + user.map_or("", |user| &user.options));
        let versions = [self.handle.version(), self.handle.driver_version()].map(Result::unwrap_or_default);
        let entry = Entry::of(&[&self.device.model, &versions[0], &versions[1], options, &text]);

        // SAFETY: the device belongs to the context, and the binary has passed its checksum.
        let loaded = entry.load().and_then(|binary| {
            unsafe { Program::create_from_binary(self.context, &device, &[&binary]) }.ok()
        });
        if let Some(mut program) = loaded
            && program.build(&device, options).is_ok()
        {
            count(|stats| stats.kernels_loaded += sources.len());
            return Ok(program);
        }

        let mut program =
            Program::create_from_source(self.context, &text).map_err(failed("create a program"))?;
        program.build(&device, options).map_err(|code| {
            let log = program.get_build_log(device[0]).unwrap_or_default();
            let log = user.map_or(log.clone(), |user| user.relabel(&log));
            Error::OpenCl { action: "compile a kernel", problem: format!("{code}\n{}", log.trim_end()) }
        })?;
        count(|stats| stats.kernels_compiled += sources.len());
        // Only the device that it was built for has a binary.
        if let Some(binary) =
            program.get_binaries().unwrap_or_default().iter().find(|binary| !binary.is_empty())
        {
            entry.store(binary);
        }
        Ok(program)
    }
}
