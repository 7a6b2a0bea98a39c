//! The least memory traffic and arithmetic that a step needs. A profile sets the step's time against these.

use super::{Kernel, Level, Opcode, Scatter, ScatterPass, Step, Task};

impl Step {
    /// Bytes read and written, with each element counted once.
    pub fn bytes_moved(&self) -> usize {
        match &*self.task {
            Task::Fused(kernel) => self.bytes_moved_by(kernel),
            Task::Bundle(members) | Task::Sequence(members) => members.iter().map(Step::bytes_moved).sum(),
            Task::Scatter(Scatter { pass: ScatterPass::ChunkSums { .. }, .. }) => {
                self.outputs()[0].1.byte_len()
            }
            Task::Scatter(_) => {
                let read: usize = self.inputs().iter().map(|(_, spec)| spec.byte_len()).sum();
                let updates = self.buffers[1].1.byte_len();
                read + updates.min(self.outputs()[0].1.byte_len())
            }
            _ => self.buffers.iter().map(|(_, spec)| spec.byte_len()).sum(),
        }
    }

    fn bytes_moved_by(&self, kernel: &Kernel) -> usize {
        let mut elements = vec![0; self.buffers.len()];
        for inst in kernel.insts() {
            if let Some(buffer) = inst.buffer() {
                elements[buffer] += inst.elements_read(&kernel.dims);
            }
        }
        for store in &kernel.stores {
            elements[store.buffer] += store.layout.footprint(&kernel.dims) * kernel.segments();
        }
        let specs = self.buffers.iter().map(|(_, spec)| spec);
        specs.zip(elements).map(|(spec, elements)| elements.min(spec.len) * spec.dtype.width()).sum()
    }

    /// Operations on floats, with each function counted as one. `None` if they cannot be counted.
    pub fn flops(&self) -> Option<usize> {
        match &*self.task {
            Task::Fused(kernel) => Some(flops(kernel)),
            Task::Matmul(matmul, epilogue) => Some(2 * matmul.multiply_adds() + flops(epilogue)),
            Task::Attention(attention) => Some(attention.multiply_adds().saturating_mul(2)),
            Task::Bundle(members) | Task::Sequence(members) => members.iter().map(Step::flops).sum(),
            _ => None,
        }
    }
}

fn flops(kernel: &Kernel) -> usize {
    let mut flops = 0;
    for (inst, level) in kernel.insts().iter().zip(kernel.levels()) {
        flops += match (&inst.opcode, level) {
            _ if !inst.compute_type.is_float() => 0,
            (Opcode::Reduce(_), _) | (Opcode::Unary(_) | Opcode::Binary(_), Level::Element) => kernel.size(),
            (Opcode::Unary(_) | Opcode::Binary(_), Level::Row) => kernel.rows(),
            _ => 0,
        };
    }
    flops
}
