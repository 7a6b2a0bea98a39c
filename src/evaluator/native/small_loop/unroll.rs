//! Unrolls the steps of a round into straight-line code, with an instruction for each op at each point.
//!
//! Each element of an intermediate buffer is just the register that was last stored to it, so views, copies and
//! concats cost nothing. What is the same at several points is computed once.

use super::assembler::{Assembler, Offset};
use super::interpret::{Instruction, Machine, Operation, Register};
use super::optimise::{Update, finish_round, gather_runs, is_costly, vectorise};
use super::{Role, RoundPlan, SmallLoop};
use crate::array::{ComputeType, DType, Value, with_element};
use crate::evaluator::native::launch::Address;
use crate::evaluator::native::scalar_ops::{Number, Stored};
use crate::graph::Binary;
use crate::plan::{BufferId, Kernel, Layout, Matmul, Opcode, Param, Step, Task};

/// Unrolling gives up after this many ops at points.
const MAX_VISITS: usize = 1 << 14;
// What a round and a step take as plans, and a function such as `exp` here, in simple instructions.
const ROUND_COST: usize = 800;
const STEP_COST: usize = 200;
const FUNCTION_COST: usize = 12;

/// Where a buffer's elements are.
#[derive(Clone)]
enum Place {
    /// `None` until a step writes it.
    Registers(Vec<Option<Register>>),
    Memory(Address),
}

#[derive(Default)]
pub struct Unroller {
    assembler: Assembler,
    visits: usize,
}

/// A plan that is being unrolled.
struct Frame<'a> {
    round: &'a RoundPlan<'a>,
    /// One for each of its buffers, once it is used.
    places: Vec<Option<Place>>,
}

fn address_of(value: &Value) -> Option<Address> {
    Some(Address(value.buffer.host().ok()?.start()))
}

impl Unroller {
    pub fn unroll(small: &SmallLoop) -> Option<Machine> {
        let mut unroller = Unroller::default();
        let mut state = Vec::new();
        for value in small.state {
            unroller.spend(value.buffer.len())?;
            let start = address_of(value)?;
            let dtype = value.buffer.dtype();
            let load = |at: usize| {
                Some(unroller.assembler.new_register(read(start, dtype, at as isize), dtype.compute_type()))
            };
            state.push((0..value.buffer.len()).map(load).collect::<Vec<_>>());
        }

        let mut steps = small.body.plan.steps.len();
        if let Some(test) = &small.test {
            let frame = unroller.unroll_plan(test, &state, &[], small)?;
            let holds = unroller.output(&frame, 0)?[0];
            unroller.assembler.emit(Operation::Continue, &[holds]);
            steps += ROUND_COST / STEP_COST + test.plan.steps.len();
        }
        let frame = unroller.unroll_plan(&small.body, &state, small.stacks, small)?;
        let mut updates = Vec::new();
        for (position, (registers, value)) in state.iter().zip(small.state).enumerate() {
            let next = unroller.output(&frame, position).filter(|next| next.len() == registers.len())?;
            let compute_type = value.buffer.dtype().compute_type();
            updates.extend(registers.iter().flatten().zip(next).map(|(&state, next)| Update {
                state,
                next,
                compute_type,
            }));
        }
        finish_round(&mut unroller.assembler.machine, updates);

        let cost = |instruction: &Instruction| match instruction.operation {
            Operation::Unary(op, _) if is_costly(op) => FUNCTION_COST,
            Operation::Binary(Binary::Pow | Binary::Atan2 | Binary::Threefry, _) => FUNCTION_COST,
            Operation::Lanes(..) => 4 * FUNCTION_COST,
            _ => 1,
        };
        let mut machine = unroller.assembler.machine;
        vectorise(&mut machine);
        let is_quicker = machine.code.iter().map(cost).sum::<usize>() <= ROUND_COST + STEP_COST * steps;
        gather_runs(&mut machine);
        is_quicker.then_some(machine)
    }

    fn spend(&mut self, visits: usize) -> Option<()> {
        self.visits = self.visits.saturating_add(visits);
        (self.visits <= MAX_VISITS).then_some(())
    }

    fn unroll_plan<'a>(
        &mut self,
        round: &'a RoundPlan<'a>,
        state: &[Vec<Option<Register>>],
        stacks: &[Value],
        small: &SmallLoop,
    ) -> Option<Frame<'a>> {
        let plan = round.plan;
        for param in &plan.params {
            if let Param::Begin { input, extent, reach, .. } = *param {
                let is_in_range = |position: usize| {
                    position < extent && (0..extent as isize).contains(&(position as isize + reach))
                };
                match round.inputs[input].0 {
                    Role::Invariant => {}
                    Role::Position
                        if is_in_range(small.positions.start) && is_in_range(small.positions.end - 1) => {}
                    _ => return None,
                }
            }
        }
        let mut places = vec![None; plan.buffers.len()];
        for (place, (role, value)) in places.iter_mut().zip(round.inputs) {
            *place = Some(match *role {
                Role::Position => Place::Registers(vec![Some(
                    self.assembler.emit(Operation::Position(value.dtype().compute_type()), &[]),
                )]),
                Role::Carried(position) => Place::Registers(state[position].clone()),
                Role::Invariant => Place::Memory(address_of(value)?),
            });
        }
        for (output, stack) in plan.outputs.iter().rev().zip(stacks.iter().rev()) {
            let (buffer, _) = output.as_ref().filter(|(_, dims)| *dims == stack.dims)?;
            places[*buffer] = Some(Place::Memory(address_of(stack)?));
        }
        let mut frame = Frame { round, places };
        for step in &plan.steps {
            match &*step.task {
                Task::Fused(kernel) => self.kernel(&mut frame, step, kernel, &[])?,
                Task::Matmul(matmul, epilogue) => {
                    let products = self.matmul(&frame, step, matmul)?;
                    self.kernel(&mut frame, step, epilogue, &products)?;
                }
                _ => return None,
            }
        }
        Some(frame)
    }

    fn output(&mut self, frame: &Frame, position: usize) -> Option<Vec<Register>> {
        let (buffer, _) = frame.round.plan.outputs[position].as_ref()?;
        let len = frame.round.plan.buffers[*buffer].len;
        self.spend(len)?;
        (0..len as isize).map(|start| self.load(frame, *buffer, Offset { start, step: 0 })).collect()
    }

    /// `products` are the values of `Opcode::Accumulator`.
    fn kernel(
        &mut self,
        frame: &mut Frame,
        step: &Step,
        kernel: &Kernel,
        products: &[Register],
    ) -> Option<()> {
        self.spend(kernel.size().saturating_mul(kernel.insts().len()))
            .filter(|_| kernel.segment.is_none())?;
        let row_len = kernel.row_len();
        let offsets = |frame: &Frame, layout: &Layout| -> Vec<Offset> {
            let Offset { start, step } = frame.start_of(layout, step);
            let [rows, along] = [false, true].map(|reduced| kernel.strided_axes(layout, reduced));
            let distance = |point: usize| rows.offset_of(point / row_len) + along.offset_of(point % row_len);
            (0..kernel.size()).map(|point| Offset { start: start + distance(point), step }).collect()
        };

        // For each of the kernel's registers, ours at each point.
        let mut values: Vec<Vec<Register>> = Vec::new();
        for inst in kernel.insts() {
            let compute_type = inst.compute_type;
            let operand_type =
                inst.args.first().map_or(compute_type, |&arg| kernel.insts()[arg].compute_type);
            let operation = match inst.opcode {
                Opcode::Unary(op) => Some(Operation::Unary(op, compute_type)),
                Opcode::Binary(op) => Some(Operation::Binary(op, operand_type)),
                Opcode::Select => Some(Operation::Select(compute_type)),
                Opcode::Guard => Some(Operation::Guard(compute_type)),
                Opcode::Convert => Some(Operation::Convert(operand_type, compute_type)),
                Opcode::Narrow(dtype) => Some(Operation::Narrow(dtype)),
                _ => None,
            };
            let each: Option<Vec<Register>> = match &inst.opcode {
                _ if let Some(operation) = operation => {
                    let operands =
                        |point: usize| Vec::from_iter(inst.args.iter().map(|&arg| values[arg][point]));
                    (0..kernel.size())
                        .map(|point| Some(self.assembler.emit(operation, &operands(point))))
                        .collect()
                }
                Opcode::Load(buffer, layout) => offsets(frame, layout)
                    .into_iter()
                    .map(|at| self.load(frame, step.buffers[*buffer].0, at))
                    .collect(),
                Opcode::Index(layout) => offsets(frame, layout)
                    .into_iter()
                    .map(|at| Some(self.assembler.index(at, compute_type)))
                    .collect(),
                Opcode::Gather(buffer) => values[inst.args[0]]
                    .iter()
                    .map(|&at| self.gather(frame, step.buffers[*buffer].0, at, operand_type))
                    .collect(),
                Opcode::Param(param) => {
                    Some(vec![self.param(frame, step.params[*param], compute_type)?; kernel.size()])
                }
                Opcode::Literal(bits) | Opcode::Size(bits) => {
                    Some(vec![self.assembler.constant(*bits, compute_type); kernel.size()])
                }
                Opcode::Accumulator => Some(products.to_vec()),
                Opcode::Reduce(op) => {
                    let operation = Operation::Binary(op.binary(), compute_type);
                    let rows = values[inst.args[0]].chunks(row_len);
                    Some(rows.flat_map(|row| vec![self.assembler.fold(operation, row); row_len]).collect())
                }
                _ => None,
            };
            values.push(each?);
        }
        for store in &kernel.stores {
            for (at, &value) in offsets(frame, &store.layout).into_iter().zip(&values[store.value]) {
                self.store(frame, step.buffers[store.buffer].0, at, value)?;
            }
        }
        Some(())
    }

    fn matmul(&mut self, frame: &Frame, step: &Step, matmul: &Matmul) -> Option<Vec<Register>> {
        let is_plain =
            matmul.operands.iter().all(|operand| operand.bounds.is_empty() && operand.block_type.is_none());
        self.spend(matmul.multiply_adds().saturating_mul(4))
            .filter(|_| is_plain && matmul.k_slices() == 1)?;
        let [multiply, add] =
            [Binary::Mul, Binary::Add].map(|op| Operation::Binary(op, matmul.dtype.compute_type()));
        let mut products = Vec::new();
        for point in 0..matmul.batch * matmul.m * matmul.n {
            let batch = point / (matmul.m * matmul.n);
            let outers = [point / matmul.n % matmul.m, point % matmul.n];
            let mut terms = Vec::new();
            for inner in 0..matmul.k {
                let mut factors = Vec::new();
                for (operand, outer) in matmul.operands.iter().zip(outers) {
                    let map = &operand.address;
                    let mut at = frame.start_of(&operand.start, step);
                    at.start +=
                        map.batch.offset_of(batch) + map.outer.offset_of(outer) + map.inner.offset_of(inner);
                    factors.push(self.load(frame, step.buffers[operand.buffer].0, at)?);
                }
                terms.push(self.assembler.emit(multiply, &factors));
            }
            products.push(self.assembler.fold(add, &terms));
        }
        Some(products)
    }

    fn param(&mut self, frame: &Frame, param: usize, compute_type: ComputeType) -> Option<Register> {
        match frame.round.plan.params[param] {
            Param::Input(input) => self.load(frame, input, Offset { start: 0, step: 0 }),
            _ if frame.follows_position(param) => {
                Some(self.assembler.emit(Operation::Position(compute_type), &[]))
            }
            _ => Some(self.assembler.constant(frame.round.params[param], compute_type)),
        }
    }

    fn load(&mut self, frame: &Frame, buffer: BufferId, at: Offset) -> Option<Register> {
        let dtype = frame.dtype(buffer);
        match (frame.places[buffer].as_ref()?, at.step) {
            (Place::Registers(elements), 0) => elements[at.start as usize],
            (Place::Registers(_), _) => {
                let address = self.assembler.index(at, ComputeType::I64);
                self.gather(frame, buffer, address, ComputeType::I64)
            }
            (&Place::Memory(start), 0) => {
                Some(self.assembler.constant(read(start, dtype, at.start), dtype.compute_type()))
            }
            (&Place::Memory(start), _) => {
                let access = self.assembler.access(start, dtype, at);
                Some(self.assembler.emit(Operation::Load(dtype, access), &[]))
            }
        }
    }

    fn gather(
        &mut self,
        frame: &Frame,
        buffer: BufferId,
        address: Register,
        address_type: ComputeType,
    ) -> Option<Register> {
        let dtype = frame.dtype(buffer);
        let address = match address_type {
            ComputeType::I64 => address,
            _ => self.assembler.emit(Operation::Convert(address_type, ComputeType::I64), &[address]),
        };
        let operation = match frame.places[buffer].as_ref()? {
            &Place::Memory(start) => {
                Operation::Gather(dtype, self.assembler.access(start, dtype, Offset { start: 0, step: 0 }))
            }
            Place::Registers(elements) => {
                self.spend(elements.len())?;
                let first = self.assembler.machine.tables.len() as u32;
                self.assembler.machine.tables.extend(elements.iter().copied().collect::<Option<Vec<_>>>()?);
                Operation::Pick(dtype.compute_type(), first)
            }
        };
        Some(self.assembler.emit(operation, &[address]))
    }

    fn store(&mut self, frame: &mut Frame, buffer: BufferId, at: Offset, mut value: Register) -> Option<()> {
        let dtype = frame.dtype(buffer);
        if frame.places[buffer].is_none() {
            let len = frame.round.plan.buffers[buffer].len;
            self.spend(len)?;
            frame.places[buffer] = Some(Place::Registers(vec![None; len]));
        }
        match frame.places[buffer].as_mut()? {
            Place::Registers(_) if at.step != 0 => return None,
            Place::Registers(elements) => {
                if dtype != dtype.compute_type().dtype() && dtype != DType::Bool {
                    value = self.assembler.emit(Operation::Narrow(dtype), &[value]);
                }
                elements[at.start as usize] = Some(value);
            }
            &mut Place::Memory(start) => {
                let access = self.assembler.access(start, dtype, at);
                self.assembler.emit(Operation::Store(dtype, access), &[value]);
            }
        }
        Some(())
    }
}

impl Frame<'_> {
    fn dtype(&self, buffer: BufferId) -> DType {
        self.round.plan.buffers[buffer].dtype
    }

    fn follows_position(&self, param: usize) -> bool {
        matches!(self.round.plan.params[param], Param::Begin { input, .. } if self.round.inputs[input].0 == Role::Position)
    }

    fn start_of(&self, layout: &Layout, step: &Step) -> Offset {
        let mut offset = Offset { start: layout.offset, step: 0 };
        for &(own, stride) in &layout.dynamic_offsets {
            let param = step.params[own];
            if self.follows_position(param) {
                offset.step += stride;
            } else {
                offset.start += self.round.params[param] as isize * stride;
            }
        }
        offset
    }
}

/// The bits of an element in its compute type.
fn read(buffer: Address, dtype: DType, offset: isize) -> u64 {
    // SAFETY: the offset is that of a plan's load, and the loop holds the buffer.
    with_element!(dtype, T => unsafe { buffer.at::<T>(offset).read() }.load().bits())
}
