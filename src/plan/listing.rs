//! A step as text, in the form that both evaluators are given.

use std::fmt;

use super::{Opcode, Step, Task};

impl Task {
    pub fn kind(&self) -> &'static str {
        match self {
            Task::Fused(kernel) if kernel.reduces() => "reduce",
            Task::Fused(_) => "map",
            Task::Matmul(..) => "matmul",
            Task::Bundle(_) => "bundle",
            Task::Scan { .. } => "scan",
            Task::ArgSort(_) | Task::TopK(..) => "sort",
            Task::Scatter(_) => "scatter",
            Task::SumOverRanks(_) => "all_reduce",
            Task::Custom(custom) => custom.call.op.name,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers: Vec<String> = (0..)
            .zip(&self.buffers)
            .map(|(at, (_, spec))| format!("b{at}: {} x {}", spec.len, spec.dtype))
            .collect();
        writeln!(f, "{}({})", self.task.kind(), buffers.join(", "))?;
        let Some(kernel) = self.task.kernel() else { return Ok(()) };
        writeln!(
            f,
            "    over {:?}, reducing the axes {:?}",
            kernel.dims,
            kernel.axes(true).collect::<Vec<_>>()
        )?;
        for (reg, line) in kernel.insts().iter().enumerate() {
            let operands = match &line.opcode {
                Opcode::Load(buffer, layout) => format!("b{buffer}, strides {:?}", layout.strides),
                Opcode::Index(layout) => format!("strides {:?}", layout.strides),
                Opcode::Gather(buffer) => format!("b{buffer}, v{}", line.args[0]),
                Opcode::Param(param) => format!("p{param}"),
                Opcode::Literal(bits) => format!("{bits:#x}"),
                _ => line.args.iter().map(|arg| format!("v{arg}")).collect::<Vec<_>>().join(", "),
            };
            writeln!(f, "    v{reg}: {} = {}({operands})", line.compute_type.dtype(), line.opcode.name())?;
        }
        kernel.stores.iter().try_for_each(|store| {
            writeln!(f, "    store(b{}, strides {:?}, v{})", store.buffer, store.layout.strides, store.value)
        })
    }
}
