//! Builds the kernels that a plan lacks as one program, or loads that program's binary.

use std::rc::Rc;

use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use opencl3::kernel::Kernel;
use opencl3::program::Program;

use super::binary_cache::Entry;
use super::codegen::{Dialect, Source, program_text};
use super::{OpenCl, failed, hopper};
use crate::error::{Error, Result};
use crate::evaluator::count;

impl OpenCl {
    pub(super) fn kernel(&self, source: &Source) -> Result<Rc<Kernel>> {
        self.build_missing(&[source])?;
        Ok(self.kernels.borrow()[&source.name].clone())
    }

    pub(super) fn build_missing(&self, sources: &[&Source]) -> Result<()> {
        let mut kernels = self.kernels.borrow_mut();
        let mut missing: Vec<&Source> =
            sources.iter().copied().filter(|source| !kernels.contains_key(&source.name)).collect();
        let program_of = |source: &Source| match source.dialect {
            Dialect::Portable => Some(0),
            Dialect::Hopper => Some(1),
            Dialect::User(_) => None,
        };
        missing.sort_by_key(|source| (program_of(source), &source.name));
        missing.dedup_by_key(|source| &source.name);
        for together in missing.chunk_by(|a, b| program_of(a).is_some() && program_of(a) == program_of(b)) {
            let program = self.program(together)?;
            for source in together {
                let entry =
                    if let Dialect::User(user) = &source.dialect { &user.entry } else { &source.name };
                let kernel = Kernel::create(&program, entry);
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
        let user = if let Dialect::User(user) = &sources[0].dialect { Some(user) } else { None };
        let text = user.map_or_else(|| program_text(sources), |user| user.text.clone());
        let options = &(self.build_options() + user.map_or("", |user| &user.options));
        let versions = [self.handle.version(), self.handle.driver_version()].map(Result::unwrap_or_default);
        let entry = Entry::of(&[&self.device.model, &versions[0], &versions[1], options, &text]);
        if let Some(Ok(program)) = entry.load().map(|binary| self.load(&binary, options)) {
            count(|stats| stats.kernels_loaded += sources.len());
            return Ok(program);
        }

        let program = Program::create_from_source(self.context, &text).map_err(failed("create a program"))?;
        let mut program =
            self.build(program, options, |log| user.map_or(log.into(), |user| user.relabel(log)))?;
        count(|stats| stats.kernels_compiled += sources.len());
        // Only the device that it was built for has a binary.
        let mut binary =
            program.get_binaries().unwrap_or_default().into_iter().find(|binary| !binary.is_empty());
        if let Dialect::Hopper = sources[0].dialect {
            let opened = hopper::opened(&binary.unwrap_or_default());
            (program, binary) = (self.load(&opened, options)?, Some(opened));
        }
        binary.inspect(|binary| entry.store(binary));
        Ok(program)
    }

    fn load(&self, binary: &[u8], options: &str) -> Result<Program> {
        // SAFETY: the device belongs to the context, and the binary is whole.
        let program = unsafe { Program::create_from_binary(self.context, &[self.handle.id()], &[binary]) };
        self.build(program.map_err(failed("load a program"))?, options, str::to_owned)
    }

    fn build(
        &self,
        mut program: Program,
        options: &str,
        relabel: impl Fn(&str) -> String,
    ) -> Result<Program> {
        program.build(&[self.handle.id()], options).map_err(|code| {
            let log = relabel(&program.get_build_log(self.handle.id()).unwrap_or_default());
            Error::OpenCl { action: "compile a kernel", problem: format!("{code}\n{}", log.trim_end()) }
        })?;
        Ok(program)
    }
}
