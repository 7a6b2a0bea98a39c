//! The forms of a launch's kernel, which all give the same bits. A *general* one takes its extents as arguments, and
//! serves many shapes. The *specialised* one has them as constants, and is faster.
//!
//! A launch runs the best form that is built. `first_run` sees to it that one is, and `hot_shapes` asks for better ones.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;

use super::codegen::{self, Request};
use super::geometry::Geometry;
use super::kernel_table::Kernel;
use super::launch::Launch;
use crate::error::{Error, Result};
use crate::evaluator::KernelForm;
use crate::plan::Task;
use crate::tuner::{Config, Lws};

/// A kernel, as one launch uses it.
pub struct Form {
    pub kernel: Rc<Kernel>,
    pub geometry: Geometry,
    /// The last argument of a general kernel.
    pub extents: Option<Vec<u8>>,
}

/// The fastest first. The others stand in for it, and the last of all serves the most shapes.
pub type GeneralForms = SmallVec<[Rc<Form>; 2]>;

pub struct Forms {
    /// One for each variant.
    specialised: Vec<OnceCell<Rc<Form>>>,
    /// For the configuration that was last asked about.
    general: RefCell<Option<(Config, GeneralForms)>>,
    /// The form to keep to, if the user chose one or the driver refused to launch the other.
    pub only: Cell<Option<KernelForm>>,
}

impl Form {
    pub fn is_general(&self) -> bool {
        self.extents.is_some()
    }

    /// The global and local sizes, given the tuner's choice.
    pub fn range(&self, lws: Lws) -> ([usize; 3], Option<Lws>) {
        let own = self.geometry.fixed_local_size().filter(|_| self.is_general());
        self.geometry.range(own.unwrap_or(lws))
    }
}

impl Forms {
    pub fn new(variants: usize, only: Option<KernelForm>) -> Forms {
        Forms { specialised: vec![OnceCell::new(); variants], general: RefCell::default(), only: only.into() }
    }
}

/// The one to have built, if none is: the best that is at hand, or else the one that serves the most shapes.
pub fn cheapest(forms: &GeneralForms) -> Option<&Rc<Form>> {
    forms.iter().find(|form| form.kernel.is_at_hand()).or(forms.last())
}

impl Launch {
    /// It writes the kernel's text, which takes a while.
    pub fn specialised(&self, variant: usize) -> &Rc<Form> {
        self.forms.specialised[variant].get_or_init(|| {
            let source = codegen::generate(&self.step, &self.variants[variant], &self.limits);
            let geometry = source.geometry;
            Rc::new(Form { kernel: self.device.specialised_kernel(source), geometry, extents: None })
        })
    }

    /// Those up to the first that is built. A user's kernel has none.
    pub fn general(&self, config: Config) -> GeneralForms {
        let mut known = self.forms.general.borrow_mut();
        match &*known {
            _ if self.forms.only.get() == Some(KernelForm::Specialised) => GeneralForms::new(),
            Some((asked, forms)) if *asked == config => forms.clone(),
            _ => known.insert((config, self.find_general(config))).1.clone(),
        }
    }

    fn find_general(&self, Config { variant, lws }: Config) -> GeneralForms {
        let request =
            Request { step: &self.step, variant: &self.variants[variant], lws, limits: &self.limits };
        let mut forms = GeneralForms::new();
        while let Some(general) = codegen::general(request, forms.len()) {
            let kernel =
                self.device.general_kernel(general.key, || codegen::general_source(request, forms.len()));
            let form = Form { kernel, geometry: general.geometry, extents: Some(general.extents) };
            // Whoever asks for general kernels wants to see them at their best.
            let is_last = self.is_ready(&form, lws) || self.device.resources.kernel_form.get().is_some();
            forms.push(Rc::new(form));
            if is_last {
                break;
            }
        }
        forms
    }

    /// Whether it is built, and may have the work-group that it needs.
    pub fn is_ready(&self, form: &Form, lws: Lws) -> bool {
        matches!(self.device.poll(&form.kernel), Some(Ok(_))) && self.exceeded_limit(form, lws).is_none()
    }

    /// The items that a built kernel is allowed in a work-group, if it needs more. It must not be launched then.
    pub fn exceeded_limit(&self, form: &Form, lws: Lws) -> Option<usize> {
        // NVIDIA's driver reports 256 items for kernels that it runs with 1,024. A user's kernel has the size that
        // its author gave it.
        if self.limits.is_nvidia || matches!(*self.step.task, Task::Custom(_)) {
            return None;
        }
        let max_items = self.device.poll(&form.kernel)?.ok()?.max_items;
        let items = form.range(lws).1?.into_iter().fold(1, usize::saturating_mul);
        (items > max_items).then_some(max_items)
    }

    pub fn ready_specialised(&self, config: Config) -> Option<&Rc<Form>> {
        let form = self.forms.specialised[config.variant].get()?;
        (self.forms.only.get() != Some(KernelForm::General) && self.is_ready(form, config.lws))
            .then_some(form)
    }

    /// The best form that is ready.
    pub fn ready_form(&self, config: Config) -> Option<Rc<Form>> {
        let general = || self.general(config).into_iter().find(|form| self.is_ready(form, config.lws));
        self.ready_specialised(config).cloned().or_else(general)
    }

    /// If no form is ready, it waits for a general one, and failing that for the specialised one.
    pub fn form(&self, config: Config) -> Result<Rc<Form>> {
        if let Some(form) = self.ready_form(config) {
            return Ok(form);
        }
        if let Some(form) = cheapest(&self.general(config)) {
            match self.device.wait_for(&form.kernel) {
                Err(Error::Unfit(_)) => {}
                outcome => return outcome.map(|_| form.clone()),
            }
        }
        let form = self.specialised(config.variant);
        self.device.wait_for(&form.kernel).map(|_| form.clone())
    }
}
