//! Lowers linear algebra, whose routines work on whole buffers.

use super::Lowering;
use crate::graph::Linalg;
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Layout, LinalgTask, Opcode, Param, Task};

impl<'a> Lowering<'a> {
    pub(super) fn linalg(&mut self, routine: Linalg) -> Expr {
        let operand_count = self.trace.nodes[self.node].inputs.len();
        let mut task = self.linalg_task(routine, operand_count);
        if let Some(fault) = routine.breakdown().filter(|_| self.target().has_late_faults) {
            let message = task.fault_message("{}", fault);
            task.site = Some(self.new_param(Param::Site { node: self.node, message }));
        }
        self.library_call(Task::Linalg(task), operand_count)
    }

    /// A view of the packed results.
    pub(super) fn factor(&mut self, routine: Linalg, position: usize) -> Expr {
        let offset = self.linalg_task(routine, 1).offset_of(position);
        let packed = self.whole_operand(1);
        let dims = self.result_dims();
        let layout = Layout::contiguous(dims).shifted(offset as isize);
        Expr::leaf(dims, Opcode::Load(packed, layout), self.dtype().compute_type())
    }

    fn linalg_task(&self, routine: Linalg, operand_count: usize) -> LinalgTask {
        let split = |position| self.element_dims(position).split_last_chunk().expect("they are matrices");
        LinalgTask {
            routine,
            count: split(0).0.iter().product(),
            sides: (0..operand_count).map(|position| *split(position).1).collect(),
            is_complex: self.trace.nodes[self.input(0)].dtype.is_complex(),
            working_type: self.target().linalg_type,
            site: None,
        }
    }

    /// An input's dims, without the axis of a complex number's parts.
    pub(super) fn element_dims(&self, position: usize) -> &'a [usize] {
        let dims = self.input_dims(position);
        let is_complex = self.trace.nodes[self.input(position)].dtype.is_complex();
        &dims[..dims.len() - usize::from(is_complex)]
    }

    pub(super) fn whole_operand(&mut self, position: usize) -> BufferId {
        let operand = self.operand(position);
        self.materialise(operand, self.dtype())
    }

    pub(super) fn library_call(&mut self, task: Task, operand_count: usize) -> Expr {
        let mut buffers: Vec<BufferId> =
            (0..operand_count).map(|position| self.whole_operand(position)).collect();
        let result = self.new_buffer(self.dtype(), self.result_dims());
        buffers.push(result);
        self.add_draft(task, WriteMode::Exclusive, &buffers);
        Expr::load(self.result_dims(), result, self.dtype())
    }
}
