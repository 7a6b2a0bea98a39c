//! Builds the kernels that a plan lacks, as few programs.

use std::rc::Rc;
use std::thread;

use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use opencl3::error_codes::ClError;
use opencl3::kernel::Kernel;
use opencl3::program::Program;

use super::binary_cache::Entry;
use super::codegen::{Argument, Dialect, Source, program_text};
use super::recipe::{Made, Recipe, Refusal};
use super::{OpenCl, failed};
use crate::error::{Error, Result, bail};

/// Past this many, those that no plan uses are released.
const MOST_KERNELS: usize = 4096;
/// Each program has a cost of its own, of about one small kernel.
const FEWEST_TOGETHER: usize = 2;
const MOST_BUILDERS: usize = 8;
const COMPILER_STACK_BYTES: usize = 32 << 20;

impl OpenCl {
    pub(super) fn kernel(&self, source: &Source) -> Result<Rc<Kernel>> {
        self.build_missing(&[source])?;
        Ok(self.kernels.borrow()[&source.name].clone())
    }

    pub(super) fn build_missing(&self, sources: &[&Source]) -> Result<()> {
        let mut kernels = self.kernels.borrow_mut();
        if kernels.len() > MOST_KERNELS {
            kernels.retain(|_, kernel| Rc::strong_count(kernel) > 1);
        }
        let mut missing: Vec<&Source> =
            sources.iter().copied().filter(|source| !kernels.contains_key(&source.name)).collect();
        let program_of = |source: &Source| match source.dialect {
            Dialect::Portable => Some(0),
            Dialect::Hopper => Some(1),
            Dialect::User(_) => None,
        };
        missing.sort_by_key(|source| (program_of(source), &source.name));
        missing.dedup_by_key(|source| &source.name);
        missing.iter().try_for_each(|source| self.check_arguments(source))?;
        if missing.is_empty() {
            return Ok(());
        }
        let dialects = missing.chunk_by(|a, b| program_of(a).is_some() && program_of(a) == program_of(b));
        let groups: Vec<&[&Source]> = dialects
            .flat_map(|all| all.chunks(all.len().div_ceil(self.builders()).max(FEWEST_TOGETHER)))
            .collect();
        for (together, program) in groups.iter().zip(self.programs(&groups)?) {
            for source in *together {
                let entry =
                    if let Dialect::User(user) = &source.dialect { &user.entry } else { &source.name };
                let kernel = Kernel::create(&program, entry);
                kernels.insert(source.name.clone(), Rc::new(kernel.map_err(failed("create a kernel"))?));
            }
        }
        Ok(())
    }

    fn check_arguments(&self, source: &Source) -> Result<()> {
        let size =
            |argument: &Argument| if let Argument::Param { bytes, .. } = argument { *bytes } else { 8 };
        let most = self.handle.max_parameter_size().map_err(failed("query a device"))?;
        match source.arguments.iter().map(size).sum::<usize>() {
            bytes if bytes > most => {
                bail!("the kernel's arguments take {bytes} bytes, and {} allows {most}", self.name)
            }
            _ => Ok(()),
        }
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

    /// How many programs are built at once. The specification allows any number, but some drivers then crash.
    fn builders(&self) -> usize {
        let cores = thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_BUILDERS));
        if self.limits.is_nvidia { cores } else { 1 }
    }

    fn recipe(&self, sources: &[&Source]) -> Result<Recipe, ClError> {
        let user = if let Dialect::User(user) = &sources[0].dialect { Some(user) } else { None };
        let text = user.map_or_else(|| program_text(sources), |user| user.text.clone());
        let options = self.build_options()? + user.map_or("", |user| &user.options);
        let (version, driver) = (self.handle.version()?, self.handle.driver_version()?);
        let entry = Entry::of(&[&self.model, &version, &driver, &options, &text]);
        Ok(Recipe { text, options, entry, is_for_hopper: matches!(sources[0].dialect, Dialect::Hopper) })
    }

    fn programs(&self, groups: &[&[&Source]]) -> Result<Vec<Program>> {
        let recipes = groups.iter().map(|sources| self.recipe(sources)).collect::<Result<Vec<_>, _>>();
        let (recipes, context, device) =
            (recipes.map_err(failed("query a device"))?, &*self.context, self.handle);
        let made = recipes
            .chunks(2 * self.builders() - 1)
            .flat_map(|some| side_by_side(some, |recipe| recipe.make(context, device)));
        let check = |(sources, made): (&&[&Source], Result<Made, Refusal>)| match made {
            Ok(Made { program, was_cached, warning }) => {
                warning.inspect(|error| self.resources.warn_once(error));
                let mut stats = self.resources.stats.borrow_mut();
                if was_cached {
                    stats.kernels_loaded += sources.len();
                } else {
                    stats.kernels_compiled += sources.len();
                }
                Ok(program)
            }
            Err(Refusal { action, code, log }) => {
                let log =
                    if let Dialect::User(user) = &sources[0].dialect { user.relabel(&log) } else { log };
                Err(Error::OpenCl { action, problem: format!("{code}\n{log}").trim_end().into() })
            }
        };
        groups.iter().zip(made).map(check).collect()
    }
}

/// The first item is this thread's, and so is any for which no thread can be had.
fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let start = |(position, item)| {
            let (builder, work) = (thread::Builder::new().stack_size(COMPILER_STACK_BYTES), &work);
            (position > 0).then(|| builder.spawn_scoped(scope, move || work(item)).ok())?
        };
        let started: Vec<_> = items.iter().enumerate().map(start).collect();
        let finish = |(item, thread): (&T, Option<thread::ScopedJoinHandle<R>>)| match thread {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => work(item),
        };
        items.iter().zip(started).map(finish).collect()
    })
}
