//! A generated kernel's parameters, and the entry point that calls its device function.

use super::template::{Code, template};
use super::{Argument, DeviceFunction, GROUP_SIZE, buffer_dtype, c};
use crate::array::DType;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Step, Task};

/// Local memory is declared as an array of `ulong4`, which is aligned for any use.
pub const SMEM_UNIT_BYTES: usize = 32;
/// With more local memory than this, a group has its compute unit to itself.
const MAX_LOCAL_BYTES_FOR_TWO_GROUPS: usize = 64 << 10;

pub struct Signature {
    /// The first `reads` are only read.
    buffers: Vec<DType>,
    reads: usize,
    params: usize,
    has_fault_record: bool,
}

impl Signature {
    pub fn of(step: &Step) -> Signature {
        let buffers: Vec<DType> = (0..step.buffers.len()).map(|buffer| buffer_dtype(step, buffer)).collect();
        if let Task::ArgSort(_) = step.task {
            // A sort takes keys and positions, gives both, and is told the length of the runs so far.
            return Signature { buffers: buffers.repeat(2), reads: 2, params: 1, has_fault_record: false };
        }
        Signature {
            buffers,
            reads: step.reads,
            params: step.params.len(),
            has_fault_record: step.uses_fault_record(),
        }
    }

    pub fn arguments(&self) -> impl Iterator<Item = Argument> {
        let buffers = (0..self.buffers.len()).map(Argument::Buffer);
        let params = (0..self.params).map(|position| Argument::Param { position, bytes: size_of::<u64>() });
        buffers.chain(params).chain(self.has_fault_record.then_some(Argument::FaultRecord))
    }

    /// The list that a device function is declared with.
    pub fn parameter_list(&self) -> String {
        self.declarations("")
    }

    /// The list that passes them all on.
    pub fn argument_list(&self) -> String {
        name_list(self.arguments())
    }

    fn declarations(&self, buffer_qualifier: &str) -> String {
        let declare = |argument| match argument {
            Argument::Buffer(position) => {
                let constness = if position < self.reads { "const " } else { "" };
                let element = c::storage_type(self.buffers[position]);
                format!("__global {constness}{element} *{buffer_qualifier}{}", name(argument))
            }
            Argument::Param { .. } => format!("ulong {}", name(argument)),
            Argument::FaultRecord => format!("__global uint *{}", name(argument)),
        };
        self.arguments().map(declare).collect::<Vec<_>>().join(", ")
    }
}

fn name(argument: Argument) -> String {
    match argument {
        Argument::Buffer(position) => format!("b{position}"),
        Argument::Param { position, .. } => format!("p{position}"),
        Argument::FaultRecord => "fault".into(),
    }
}

pub fn name_list(arguments: impl Iterator<Item = Argument>) -> String {
    arguments.map(name).collect::<Vec<_>>().join(", ")
}

pub fn parameter_list(step: &Step) -> String {
    Signature::of(step).parameter_list()
}

template! {
    struct EntryPoint in "entry.cl" {
        function: Code,
        attribute: String,
        parameters: String,
        arguments: String,
        smem_array: String,
        smem: &'static str,
    }
}

pub fn entry_point(signature: &Signature, function: DeviceFunction) -> Code {
    let smem_len = function.local_bytes.div_ceil(SMEM_UNIT_BYTES);
    let has_smem = smem_len > 0;
    let entry_point = EntryPoint {
        attribute: group_size_attribute(&function),
        function: function.code,
        // Only here, since Oclgrind cannot run what a compiler makes of `restrict` on an inlined function.
        parameters: signature.declarations("restrict "),
        arguments: signature.argument_list(),
        smem_array: if has_smem { format!("__local ulong4 smem[{smem_len}];") } else { String::new() },
        smem: if has_smem { "smem" } else { "0" },
    };
    entry_point.fill()
}

fn group_size_attribute(function: &DeviceFunction) -> String {
    let Geometry::Explicit { local: Some([size, ..]), .. } = function.geometry else { return String::new() };
    // The cap on registers is there to fit two usual groups on a compute unit.
    if size > GROUP_SIZE || function.local_bytes > MAX_LOCAL_BYTES_FOR_TWO_GROUPS {
        format!("REQUIRE_GROUP_SIZE({size}) ")
    } else {
        format!("REQUIRE_GROUP_SIZE_UNLESS_CAPPED({size}) ")
    }
}
