//! Prints a step as text, in the form that both evaluators are given. `:kernels` shows it for the host.

use std::fmt;

use super::{Attention, AttentionPass, Inst, Opcode, Step, Store, Task};

impl Task {
    /// The ids in the tuner's stored tables start with these names.
    pub fn kind(&self) -> &'static str {
        match self {
            Task::Fused(kernel) if kernel.reduces() => "reduce",
            Task::Fused(_) => "map",
            Task::Matmul(..) => "matmul",
            Task::Attention(_) => "attention",
            Task::Bundle(_) => "bundle",
            Task::Sequence(_) => "sequence",
            Task::Scan { .. } => "scan",
            Task::Sort(_) => "sort",
            Task::TopK(_) => "top_k",
            Task::Scatter(_) => "scatter",
            Task::SumOverRanks(_) => "all_reduce",
            Task::Linalg(task) => task.routine.name(),
            Task::Fourier(..) | Task::FftPass(_) => "fft",
            Task::Custom(custom) => custom.call.op.name,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut buffers = Vec::new();
        for (position, (_, spec)) in self.buffers.iter().enumerate() {
            buffers.push(format!("b{position}: {} x {}", spec.len, spec.dtype));
        }
        writeln!(f, "{}({})", self.task.kind(), buffers.join(", "))?;

        if let Task::Attention(attention) = &*self.task {
            return attention.fmt(f);
        }
        let Some(kernel) = self.task.kernel() else { return Ok(()) };
        let reduced: Vec<usize> = kernel.axes(true).collect();
        writeln!(f, "    over {:?}, reducing the axes {reduced:?}", kernel.dims)?;
        write_insts(f, kernel.insts())?;
        for Store { buffer, layout, value } in &kernel.stores {
            writeln!(f, "    store(b{buffer}, strides {:?}, v{value})", layout.strides)?;
        }
        Ok(())
    }
}

impl fmt::Display for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attention { batch, queries, keys, depth, value_depth, scores, .. } = self;
        let results = match &self.pass {
            AttentionPass::Forward { .. } => "output",
            AttentionPass::Backward { dk_dv: None, .. } => "dq",
            AttentionPass::Backward { dq: None, .. } => "dk and dv",
            AttentionPass::Backward { .. } => "dq, dk and dv",
        };
        writeln!(
            f,
            "    {results} over {batch:?}, with {queries} queries, {keys} keys, and depths {depth} and {value_depth}"
        )?;
        write_insts(f, &scores.code.0)?;
        let named = [
            ("score", Some(scores.score)),
            ("visible", scores.visible),
            ("gain", scores.gain),
            ("slope", scores.slope),
        ];
        for (name, reg) in named {
            if let Some(reg) = reg {
                writeln!(f, "    {name} = v{reg}")?;
            }
        }
        Ok(())
    }
}

fn write_insts(f: &mut fmt::Formatter<'_>, insts: &[Inst]) -> fmt::Result {
    for (reg, inst) in insts.iter().enumerate() {
        let dtype = inst.compute_type.dtype();
        writeln!(f, "    v{reg}: {dtype} = {}({})", inst.opcode.name(), operands(inst))?;
    }
    Ok(())
}

fn operands(inst: &Inst) -> String {
    match &inst.opcode {
        Opcode::Load(buffer, layout) => format!("b{buffer}, strides {:?}", layout.strides),
        Opcode::Index(layout) => format!("strides {:?}", layout.strides),
        Opcode::Gather(buffer) | Opcode::Unpack(buffer, _) => format!("b{buffer}, v{}", inst.args[0]),
        Opcode::Param(param) => format!("p{param}"),
        Opcode::Literal(bits) | Opcode::Size(bits) => format!("{bits:#x}"),
        _ => inst.args.iter().map(|arg| format!("v{arg}")).collect::<Vec<_>>().join(", "),
    }
}
