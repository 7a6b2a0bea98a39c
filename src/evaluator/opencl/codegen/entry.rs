//! A generated kernel's parameters, and the entry point that calls its device function.

use smallvec::SmallVec;

use super::extents::Form;
use super::function::DeviceFunction;
use super::template::{Code, Value, template};
use super::{Argument, buffer_dtype, c};
use crate::array::DType;
use crate::plan::{Step, Task};

/// Local memory is declared as an array of `ulong4`, which is aligned for any use.
pub const SMEM_UNIT_BYTES: usize = 32;
/// With more local memory than this, a group has its compute unit to itself.
pub const MAX_LOCAL_BYTES_FOR_TWO_GROUPS: usize = 64 << 10;

/// As a placeholder's value, it is the list that a device function is declared with.
#[derive(Clone, Hash)]
pub struct Signature {
    /// The first `reads` are only read.
    buffers: SmallVec<[DType; 16]>,
    reads: usize,
    params: usize,
    /// A buffer may change other than by an item's own stores to it.
    may_alias: bool,
    has_fault_record: bool,
    has_extents: bool,
}

impl Signature {
    pub fn of(step: &Step, form: Form) -> Signature {
        Signature {
            buffers: (0..step.buffers.len()).map(|buffer| buffer_dtype(step, buffer)).collect(),
            reads: step.reads,
            params: step.params.len(),
            may_alias: step.overwrites.is_some() || matches!(*step.task, Task::Sequence(_)),
            has_fault_record: step.uses_fault_record(),
            has_extents: form == Form::General,
        }
    }

    /// For one of a step's several kernels, which is told by one parameter which pass it makes.
    pub fn of_pass(inputs: &[DType], outputs: &[DType], form: Form) -> Signature {
        Signature {
            buffers: inputs.iter().chain(outputs).copied().collect(),
            reads: inputs.len(),
            params: 1,
            may_alias: false,
            has_fault_record: false,
            has_extents: form == Form::General,
        }
    }

    /// All but the extents, which come last.
    pub fn arguments(&self) -> impl Iterator<Item = Argument> {
        let buffers = (0..self.buffers.len()).map(Argument::Buffer);
        let params = (0..self.params).map(|position| Argument::Param { position, bytes: size_of::<u64>() });
        buffers.chain(params).chain(self.has_fault_record.then_some(Argument::FaultRecord))
    }

    /// The list that passes them all on.
    pub fn argument_list(&self) -> String {
        name_list(self.arguments().chain(self.has_extents.then_some(Argument::Extents { bytes: 0 })))
    }

    fn declarations(&self, buffer_qualifier: &str) -> Code {
        let declare = |argument| match argument {
            Argument::Buffer(position) => {
                let constness = if position < self.reads { "const " } else { "" };
                let element = c::storage_type(self.buffers[position]);
                format!("__global {constness}{element} *{buffer_qualifier}{}", name(argument))
            }
            Argument::Param { .. } => format!("ulong {}", name(argument)),
            Argument::FaultRecord => format!("__global uint *{}", name(argument)),
            Argument::Extents { .. } => unreachable!("their type has the kernel's name"),
            Argument::Local(_) => unreachable!("only a user's kernel has one"),
        };
        let mut code = Code::default();
        code.push_str(&self.arguments().map(declare).collect::<Vec<_>>().join(", "));
        if self.has_extents {
            code.push_str(", const ");
            code.push_name();
            code.push_str("_Extents extents");
        }
        code
    }
}

impl Value for Signature {
    fn write_to(&self, code: &mut Code, indent: &str) {
        self.declarations("").write_to(code, indent);
    }
}

fn name(argument: Argument) -> String {
    match argument {
        Argument::Buffer(position) => format!("b{position}"),
        Argument::Param { position, .. } => format!("p{position}"),
        Argument::FaultRecord => "fault".into(),
        Argument::Extents { .. } => "extents".into(),
        Argument::Local(_) => unreachable!("only a user's kernel has one"),
    }
}

pub fn name_list(arguments: impl Iterator<Item = Argument>) -> String {
    arguments.map(name).collect::<Vec<_>>().join(", ")
}

template! {
    struct EntryPoint in "entry.cl" {
        function: Code,
        attribute: String,
        parameters: Code,
        arguments: String,
        smem_array: String,
        smem: &'static str,
    }
}

pub fn entry_point(signature: &Signature, function: &DeviceFunction) -> Code {
    let smem_len = function.local_bytes.div_ceil(SMEM_UNIT_BYTES);
    let has_smem = smem_len > 0;
    let entry_point = EntryPoint {
        attribute: group_size_attribute(function),
        function: function.code(),
        // Only here, since Oclgrind cannot run what a compiler makes of `restrict` on an inlined function.
        parameters: signature.declarations(if signature.may_alias { "" } else { "restrict " }),
        arguments: signature.argument_list(),
        smem_array: if has_smem { format!("__local ulong4 smem[{smem_len}];") } else { String::new() },
        smem: if has_smem { "smem" } else { "0" },
    };
    entry_point.fill()
}

fn group_size_attribute(function: &DeviceFunction) -> String {
    let Some(size) = function.group_size else { return String::new() };
    if function.caps_registers {
        format!("REQUIRE_GROUP_SIZE_UNLESS_CAPPED({size}) ")
    } else {
        format!("REQUIRE_GROUP_SIZE({size}) ")
    }
}
