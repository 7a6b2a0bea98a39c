//! `Runtime`: all the state behind one shell or script. A front end makes one from a console and some settings,
//! and hands it to the interpreter. Two runtimes in one process share nothing that a script can see.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::array::{Array, DType, DefaultDTypes, DeviceId, HostPool, PrintOptions, Value};
use crate::console::Console;
use crate::error::{Result, invalid, place_of};
use crate::evaluator::opencl::HelperCommand;
use crate::evaluator::{Devices, KernelForm, Resources, Stats};
use crate::graph::{Graph, Op, Tensor};
use crate::session::{Feed, Session};
use crate::threads::Threads;
use crate::tuner::Tuner;

/// What is fixed when a runtime starts.
#[derive(Default)]
pub struct Settings {
    /// For work on the host. `None` is one for each core.
    pub threads: Option<usize>,
    /// Keeps every device to the kernels that any vendor's would run.
    pub is_portable: bool,
    /// Gives a Hopper GPU the kernels of NVIDIA's other GPUs.
    pub avoids_wgmma: bool,
    /// Keeps every OpenCL kernel to one form.
    pub kernel_form: Option<KernelForm>,
    /// Starts a process for builds. Without one, a thread does them all.
    pub helper_command: Option<HelperCommand>,
    /// Where the tuner's tables are stored, if anywhere.
    pub tuner_folder: Option<PathBuf>,
}

pub struct Runtime {
    pub console: Console,
    pub graph: Graph,
    pub devices: Rc<Devices>,
    /// The session that `eval`, `run` and printing use.
    pub session: Session,
    /// For maths on plain numbers, which no device should be woken for.
    pub calculator: Session,
    pub print_options: Cell<PrintOptions>,
    /// Each op that needs no feed runs when it is built.
    pub is_eager: Cell<bool>,
    /// The nodes of recent plain numbers, by dtype and bits, which the rounds of a loop share.
    numbers: RefCell<FxHashMap<(DType, u64, DefaultDTypes), Tensor>>,
}

impl Runtime {
    pub fn new(console: Console, settings: Settings) -> Result<Runtime> {
        let graph = Graph::new(console.clone());
        let devices = Rc::new(Devices::new(Resources {
            console: console.clone(),
            checks: graph.checks.clone(),
            threads: Threads::on_demand(settings.threads, console.interrupt.clone())?,
            host_pool: HostPool::default(),
            tuner: RefCell::new(Tuner::new(settings.tuner_folder.as_deref(), console.clone())),
            stats: RefCell::default(),
            is_portable: settings.is_portable,
            avoids_wgmma: settings.avoids_wgmma,
            kernel_form: settings.kernel_form.into(),
            helper_command: settings.helper_command,
        }));
        let session = Session::new(graph.clone(), devices.clone());
        let calculator = Session::new(graph.clone(), devices.clone()).native_only();
        let print_options = Cell::default();
        Ok(Runtime {
            console,
            graph,
            devices,
            session,
            calculator,
            print_options,
            is_eager: Cell::new(false),
            numbers: RefCell::default(),
        })
    }

    pub fn new_session(&self) -> Session {
        Session::new(self.graph.clone(), self.devices.clone())
    }

    pub fn threads(&self) -> &Threads {
        &self.devices.resources.threads
    }

    pub fn tuner(&self) -> RefMut<'_, Tuner> {
        self.devices.resources.tuner.borrow_mut()
    }

    /// Warns about the script's line that is running, once for each subject.
    pub fn warn_of_line(&self, subject: &str, message: impl Display) {
        let place = place_of(self.graph.context().origin.as_ref());
        self.console.warn_once(&format!("{place}{subject}"), format_args!("{place}{message}"));
    }

    pub fn stats(&self) -> Stats {
        *self.devices.resources.stats.borrow()
    }

    /// A script's number, from its bits as a float64 or an int64.
    pub fn plain_number(&self, dtype: DType, bits: u64) -> Result<Tensor> {
        const MAX_NUMBERS: usize = 1024;
        let key = (dtype, bits, self.graph.defaults.get());
        let mut numbers = self.numbers.borrow_mut();
        if let Some(known) = numbers.get(&key).filter(|known| known.device == self.graph.context().device) {
            return Ok(known.clone());
        }
        if numbers.len() >= MAX_NUMBERS {
            numbers.clear();
        }
        let number = self.graph.plain(Array::from_slice(dtype, &[], &[bits])?)?;
        numbers.insert(key, number.clone());
        Ok(number)
    }

    pub fn device_name(&self, id: DeviceId) -> String {
        self.devices.get(id).name.clone()
    }

    /// The device that holds a tensor's value, or that would compute it.
    pub fn device_of(&self, tensor: &Tensor) -> DeviceId {
        let usual = self.session.device.get();
        let found = match tensor.stored() {
            None if tensor.kept().is_some() => tensor.kept().map(|kept| kept.value.buffer.home()),
            Some(value) if tensor.op == Op::Constant => tensor.device.or(value.buffer.device()),
            Some(value) => tensor.device.or(value.buffer.device()).or(usual),
            None => {
                let placement = self.session.placement(std::slice::from_ref(tensor), &Feed::new()).ok();
                let planned = placement.and_then(|placement| Some(placement.nodes.last()?.1.device));
                planned.or(tensor.device).or(usual)
            }
        };
        found.unwrap_or(DeviceId::HOST)
    }

    /// A tensor's value, wherever it lies.
    pub fn value_of(&self, tensor: &Tensor) -> Result<Value> {
        at_hand(tensor).map_or_else(|| self.session.value_of(tensor), Ok)
    }

    /// A tensor's values on the host. Plain values keep their full precision.
    pub fn evaluate(&self, tensor: &Tensor) -> Result<Array> {
        match tensor.plain() {
            Some(plain) => Ok(plain.clone()),
            None => self.value_of(tensor)?.to_host(),
        }
    }

    /// As [`Runtime::evaluate`], in one run, so that tensors that share a random node see the same draw. `None` is
    /// for a node that has no value.
    pub fn evaluate_together(&self, tensors: &[Tensor]) -> Result<Vec<Option<Array>>> {
        let mut arrays = vec![None; tensors.len()];
        let mut pending = Vec::new();
        for (position, tensor) in tensors.iter().enumerate() {
            if tensor.plain().is_some() || at_hand(tensor).is_some() {
                arrays[position] = Some(self.evaluate(tensor)?);
            } else {
                pending.push(position);
            }
        }
        let fetches: Vec<Tensor> = pending.iter().map(|&position| tensors[position].clone()).collect();
        for (position, value) in pending.into_iter().zip(self.session.run(&fetches, &Feed::new())?) {
            arrays[position] = value.map(|value| value.to_host()).transpose()?;
        }
        Ok(arrays)
    }

    /// [`Runtime::evaluate_together`], for tensors that must all have values.
    pub fn evaluate_all(&self, tensors: &[Tensor]) -> Result<Vec<Array>> {
        let arrays = tensors.iter().zip(self.evaluate_together(tensors)?);
        arrays
            .map(|(tensor, array)| array.ok_or_else(|| invalid!("`{}` has no value", tensor.name())))
            .collect()
    }
}

#[cfg(test)]
impl Runtime {
    /// One that stores nothing, with all that it writes.
    pub fn captured() -> (Rc<Runtime>, crate::console::Capture) {
        let output = crate::console::Capture::default();
        let runtime = Runtime::new(Console::new(output.clone()), Settings::default()).unwrap();
        (Rc::new(runtime), output)
    }
}

/// A value that needs no run.
fn at_hand(tensor: &Tensor) -> Option<Value> {
    tensor.stored().filter(|_| tensor.hook().is_none())
}
