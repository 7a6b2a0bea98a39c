//! Launches a user's kernel for `check_op`: in each way that the tuner might, and on buffers that lie within larger
//! ones, so that a stray access does no harm and can be seen.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};

use super::OpenCl;
use super::launch::Launch;
use super::memory::Memory;
use crate::array::Block;
use crate::error::{Cause, Error, Result, Unfit};
use crate::evaluator::TestBench;
use crate::plan::Step;
use crate::tuner::{Config, DRIVER_CHOICE, Lws, Mode, Space};

pub struct Bench {
    launch: Launch,
    configs: Vec<Config>,
}

impl Bench {
    pub fn new(device: &Rc<OpenCl>, step: &Step) -> Result<Bench> {
        let launch = Launch::new(device, &Rc::new(step.clone()), &Rc::new(device.limits.clone()));
        let configs = configs_of(&launch);
        device.kernels.end_wait();
        device.kernels.forget_failures();
        Ok(Bench { configs: configs?, launch })
    }
}

/// The launch that the kernel gets now comes first.
fn configs_of(launch: &Launch) -> Result<Vec<Config>> {
    let usual = launch.config()?;
    let mut configs = vec![usual];
    let others = (0..launch.variants.len()).filter(|&variant| variant != usual.variant);
    for variant in std::iter::once(usual.variant).chain(others) {
        let space = match launch.space(variant) {
            // The tuner leaves out a setting that is too large for the device.
            Err(Error::Unfit(Unfit { cause: Cause::Launch, .. })) => continue,
            space => space?,
        };
        let sizes = if variant == usual.variant { telling_sizes(&space) } else { vec![space.first_guess()] };
        for config in sizes.into_iter().map(|lws| Config { variant, lws }) {
            if !configs.contains(&config) {
                configs.push(config);
            }
        }
    }
    Ok(configs)
}

/// The extremes, since a driver may compile for each size. Small ones come first: they overrun no local array.
fn telling_sizes(space: &Space) -> Vec<Lws> {
    let mut candidates = space.candidates(Mode::Normal);
    candidates.retain(|&lws| lws != DRIVER_CHOICE);
    candidates.sort_by_key(|[x, y, _]| x * y);
    let uneven = candidates.iter().find(|[x, y, _]| !(x * y).is_power_of_two());
    let tallest = candidates.iter().max_by_key(|[_, y, _]| y);
    let picks = [candidates.first(), uneven, tallest, candidates.last()].into_iter().flatten().copied();
    let sizes = [[1, 1, 1], space.first_guess()].into_iter().chain(picks).chain([DRIVER_CHOICE]);
    sizes.filter(|&lws| space.allows(lws)).collect()
}

impl TestBench for Bench {
    fn launches(&self) -> usize {
        self.configs.len()
    }

    fn describe(&self, launch: usize) -> String {
        let Config { variant, lws } = self.configs[launch];
        let size = match lws {
            DRIVER_CHOICE => "a local size of the driver's choice".into(),
            _ => format!("the local size {lws:?}"),
        };
        match self.launch.tuning.variant_names[variant].as_str() {
            "" => size,
            setting => format!("{setting} and {size}"),
        }
    }

    fn run(&self, launch: usize, blocks: Vec<Block>, margin: usize, params: &[u64]) -> Result<Vec<Block>> {
        let device = &self.launch.device;
        let upload = |block: Block| {
            let memory = device.take_memory(block.bytes().len())?;
            device.queue.upload(memory.handle(), &Rc::new(block)).map(|()| memory)
        };
        let wholes: Vec<Memory> = blocks.into_iter().map(upload).collect::<Result<_>>()?;
        let middle = |whole: &Memory| {
            let parent = ManuallyDrop::new(Buffer::<u8>::new(whole.handle()));
            // SAFETY: the driver checks the region, and the parent outlives it.
            let part = unsafe {
                parent.create_sub_buffer(CL_MEM_READ_WRITE, margin, (whole.len() - 2 * margin).max(1))
            };
            part.map_err(device.queue.refused("allocate a buffer"))
        };
        let parts: Vec<Buffer<u8>> = wholes.iter().map(middle).collect::<Result<_>>()?;
        let handles: Vec<_> = parts.iter().map(ClMem::get).collect();

        let config = self.configs[launch];
        let form = self.launch.specialised(config.variant);
        let launched = self.launch.enqueue_as(form, config, &handles, params, false);
        launched.map_err(|refusal| self.launch.explain(refusal, config))?;
        wholes.iter().map(Memory::read).collect()
    }
}
