//! Chooses the kernels that a new plan's first run waits for, and has them built.
//!
//! A known formula at a new shape waits for none, since its general kernels are there. On a GPU, a new formula gets
//! its specialised kernels too: most programs keep to their first shape, and a GPU would be thousands of steps
//! further by the time that a background build ended. If an earlier process left the general kernels, the first runs
//! take those, since the plan may be wanted only once.

use std::rc::Rc;

use super::OpenCl;
use super::build::Priority;
use super::forms::{Form, cheapest};
use super::hot_shapes::MIN_WORK;
use super::kernel_table::Kernel;
use super::launch::Launch;
use crate::error::Result;
use crate::evaluator::DeviceKind;
use crate::plan::Task;

/// A first run waits for this many general kernels that it does not launch, so that the next shape finds them
/// ready. If there are more, they are built in the background.
const MAX_AWAITED_SPARES: usize = 4;
/// With more distinct steps than this for each core, general kernels alone make a much shorter first run.
const MAX_SPECIALISED_PER_WORKER: usize = 32;

/// When a plan's launches get their specialised kernels.
#[derive(Clone, Copy, PartialEq)]
pub enum Specialise {
    AtOnce,
    /// After a few runs, the last of which waits for them.
    OnRepeat,
    WhenHot,
}

pub fn when_to_specialise(device: &OpenCl, launches: &[&Launch]) -> Result<Specialise> {
    if device.resources.kernel_form.get().is_some() {
        return Ok(Specialise::WhenHot);
    }
    // Only a specialised kernel can be tuned.
    if device.resources.tuner.borrow().tunes_at_first_launch() {
        return Ok(Specialise::AtOnce);
    }
    let work = total_work(launches.iter().copied());
    let is_huge = launches.len() > MAX_SPECIALISED_PER_WORKER * device.kernels.builder.workers();
    if device.kind == DeviceKind::Cpu || work < MIN_WORK || is_huge {
        return Ok(Specialise::WhenHot);
    }
    let mut unbuilt = 0;
    let mut unseen = 0;
    for launch in launches {
        let general = general_to_run(launch)?;
        unbuilt += usize::from(general.as_ref().is_none_or(|form| !form.kernel.is_at_hand()));
        unseen += usize::from(general.is_none_or(|form| !form.kernel.is_requested()));
    }
    let is_most = |count: usize| 2 * count > launches.len();
    Ok(if is_most(unbuilt) {
        Specialise::AtOnce
    } else if is_most(unseen) && !is_mostly_matvecs(launches, work) {
        Specialise::OnRepeat
    } else {
        Specialise::WhenHot
    })
}

fn total_work<'a>(launches: impl Iterator<Item = &'a Launch>) -> usize {
    launches.map(|launch| launch.work).fold(0, usize::saturating_add)
}

/// Matrix-vector products are bound by memory in either form, so they gain too little to be worth a stall.
fn is_mostly_matvecs(launches: &[&Launch], work: usize) -> bool {
    total_work(launches.iter().copied().filter(|launch| launch.step.has_matvec())) > work / 2
}

fn general_to_run(launch: &Launch) -> Result<Option<Rc<Form>>> {
    // Its configuration is known only once it is built.
    if let Task::Custom(_) = *launch.step.task {
        return Ok(None);
    }
    Ok(cheapest(&launch.general(launch.config()?)).cloned())
}

/// Tells each launch which forms to wait for, starts their builds, and gives their kernels in the order of use.
pub fn request(device: &OpenCl, launches: &[&Launch], when: Specialise) -> Result<Vec<Rc<Kernel>>> {
    let mut needed = Vec::new();
    let mut spares: Vec<(&Launch, Rc<Form>)> = Vec::new();
    for &launch in launches {
        let general = general_to_run(launch)?;
        let lacks_general = general.as_ref().is_none_or(|form| !form.kernel.is_done());
        let specialised = || launch.specialised(launch.chosen_variant());
        // Writing its text to look for it takes too long for a launch that could run at once.
        let was_hot = || launch.tuning.has_row() || specialised().kernel.is_at_hand();
        let is_free = launch.forms.only.get().is_none();
        let is_due = || when == Specialise::AtOnce || (lacks_general && was_hot());
        let runs_specialised = general.is_none() || (is_free && is_due());
        launch.specialises_on_repeat.set(when == Specialise::OnRepeat && is_free && !runs_specialised);
        if runs_specialised && !launch.is_spare {
            needed.push(launch.awaits(specialised()));
        }
        match general {
            Some(form) if !runs_specialised && !launch.is_spare => needed.push(launch.awaits(&form)),
            Some(form) if lacks_general => spares.push((launch, form)),
            _ => {}
        }
    }

    let mut background: Vec<Rc<Kernel>> = Vec::new();
    for (_, form) in spares.iter().filter(|(_, form)| !form.kernel.is_at_hand()) {
        if !background.iter().any(|kernel| Rc::ptr_eq(kernel, &form.kernel)) {
            background.push(form.kernel.clone());
        }
    }
    if background.len() <= MAX_AWAITED_SPARES {
        let missing = spares.iter().filter(|(_, form)| !form.kernel.is_at_hand());
        needed.extend(missing.map(|(launch, form)| launch.awaits(form)));
        background.clear();
    }
    needed.retain(|kernel| !kernel.is_done());
    device.request(&needed, Priority::Needed);
    device.request(&background, Priority::Background);
    Ok(needed)
}
