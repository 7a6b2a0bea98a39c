//! The least work that a step must do, to set its time against.

use super::{Kernel, Level, Opcode, Step, Task};

impl Step {
    /// Bytes read and written, with each element counted once.
    pub fn bytes_moved(&self) -> usize {
        if let Task::Bundle(members) = &self.task {
            return members.iter().map(Step::bytes_moved).sum();
        }
        let Task::Fused(kernel) = &self.task else {
            return self.buffers.iter().map(|(_, spec)| spec.byte_len()).sum();
        };
        let mut touched = vec![0; self.buffers.len()];
        for line in kernel.insts() {
            if let Some(buffer) = line.buffer() {
                touched[buffer] +=
                    line.layout().map_or(kernel.size(), |layout| layout.footprint(&kernel.dims));
            }
        }
        for store in &kernel.stores {
            touched[store.buffer] += store.layout.footprint(&kernel.dims) * kernel.segments();
        }
        self.buffers
            .iter()
            .zip(touched)
            .map(|((_, spec), touched)| touched.min(spec.len) * spec.dtype.width())
            .sum()
    }

    /// Operations on floats, with each function counted as one. `None` if they cannot be counted.
    pub fn flops(&self) -> Option<usize> {
        match &self.task {
            Task::Fused(kernel) => Some(flops(kernel)),
            Task::Matmul(matmul, epilogue) => Some(2 * matmul.multiply_adds() + flops(epilogue)),
            Task::Bundle(members) => members.iter().map(Step::flops).sum(),
            _ => None,
        }
    }
}

fn flops(kernel: &Kernel) -> usize {
    let lines = kernel.insts().iter().zip(kernel.levels()).filter(|(line, _)| line.compute_type.is_float());
    let count = lines.map(|(line, level)| match (&line.opcode, level) {
        (Opcode::Reduce(_), _) | (Opcode::Unary(_) | Opcode::Binary(_), Level::Element) => kernel.size(),
        (Opcode::Unary(_) | Opcode::Binary(_), Level::Row) => kernel.rows(),
        _ => 0,
    });
    count.sum()
}
