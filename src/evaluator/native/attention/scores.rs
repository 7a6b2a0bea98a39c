//! Interprets attention's formula on a tile, which has a row for each key and in that a column for each query, or
//! the reverse.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::matrix::{LANES, Line};
use super::rows::Item;
use crate::array::{ComputeType, with_element};
use crate::evaluator::native::fused::Elementwise;
use crate::evaluator::native::scalar_ops::{Number, Stored, with_compute_type};
use crate::evaluator::native::simd::vectorised;
use crate::plan::{Inst, Layout, Opcode, Reg, Scores};

/// The formula, arranged for the interpreter.
pub struct Formula {
    insts: Vec<Inst>,
    /// The instructions that are the same for all tiles.
    constants: Vec<Reg>,
    /// For a tile in which all is visible, and for any other.
    programs: [Program; 2],
    product: Reg,
    gain: Option<Reg>,
    slope: Option<Reg>,
}

struct Program {
    steps: Vec<Reg>,
    score: Reg,
}

/// Where a tile lies among the scores.
pub struct Tile {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
    pub is_masked: bool,
    /// Each row is a query's, with a column for each key.
    pub has_keys_in_rows: bool,
}

impl Tile {
    /// Of something for the queries and something for the keys: that for the rows, and that for the columns.
    fn arranged<T>(&self, queries: T, keys: T) -> [T; 2] {
        if self.has_keys_in_rows { [queries, keys] } else { [keys, queries] }
    }

    pub fn width(&self) -> usize {
        self.arranged(&self.queries, &self.keys)[1].len().next_multiple_of(LANES)
    }

    fn len(&self) -> usize {
        self.arranged(&self.queries, &self.keys)[0].len() * self.width()
    }
}

impl Formula {
    pub fn new(scores: &Scores) -> Formula {
        let mut code = scores.code.clone();
        let product = code.push(Inst::new(Opcode::Accumulator, ComputeType::F32, &[]));
        let masked_score = scores.visible.map_or(scores.score, |visible| {
            let hidden = Opcode::Literal(f32::NEG_INFINITY.bits());
            let hidden = code.push(Inst::new(hidden, ComputeType::F32, &[]));
            code.push(Inst::new(Opcode::Select, ComputeType::F32, &[visible, scores.score, hidden]))
        });

        let mut varies: Vec<bool> = Vec::with_capacity(code.0.len());
        for (reg, inst) in code.0.iter().enumerate() {
            varies
                .push(reg == product || inst.layout().is_some() || inst.args.iter().any(|&arg| varies[arg]));
        }
        let regs = || (0..code.0.len()).filter(|&reg| reg != product);
        let programs = [scores.score, masked_score].map(|score| {
            let needed = code.needed_by([Some(score), scores.gain, scores.slope].into_iter().flatten());
            Program { steps: regs().filter(|&reg| needed[reg] && varies[reg]).collect(), score }
        });
        let constants = regs().filter(|&reg| !varies[reg]).collect();
        Formula { insts: code.0, constants, programs, product, gain: scores.gain, slope: scores.slope }
    }
}

/// One thread's registers, each of which holds a tile.
pub struct Interpreter<'a> {
    formula: &'a Formula,
    registers: Vec<Vec<Line>>,
}

/// A tile's results, line by line.
pub struct Results<'a> {
    pub scores: &'a [Line],
    pub gains: Option<&'a [Line]>,
    pub slopes: Option<&'a [Line]>,
}

impl<'a> Interpreter<'a> {
    /// No tile will have more than `max_len` elements, with its padding.
    pub fn new(formula: &'a Formula, item: &Item, max_len: usize) -> Interpreter<'a> {
        let lines = |inst: &Inst| max_len * inst.compute_type.dtype().width() / size_of::<Line>();
        let registers = formula.insts.iter().map(|inst| vec![Line::zeroed(); lines(inst)]).collect();
        let mut interpreter = Interpreter { formula, registers };
        for &reg in &formula.constants {
            interpreter.compute(reg, item, max_len);
        }
        interpreter
    }

    /// Where `q · k` is to be put.
    pub fn products(&mut self) -> &mut [Line] {
        &mut self.registers[self.formula.product]
    }

    pub fn run(&mut self, item: &Item, tile: &Tile) -> Results<'_> {
        let formula = self.formula;
        let program = &formula.programs[usize::from(tile.is_masked)];
        for &reg in &program.steps {
            match &formula.insts[reg].opcode {
                Opcode::Load(buffer, layout) => with_element!(item.dtypes[*buffer], T => {
                    // SAFETY: the offsets are those of the layout at the item's scores.
                    self.fill(reg, item, tile, layout, |at| unsafe { item.buffers[*buffer].at::<T>(at).read().load() })
                }),
                Opcode::Index(layout) if formula.insts[reg].compute_type == ComputeType::I32 => {
                    self.fill(reg, item, tile, layout, |at| at as i32)
                }
                Opcode::Index(layout) => self.fill(reg, item, tile, layout, |at| at as i64),
                _ => self.compute(reg, item, tile.len()),
            }
        }
        let lines = |reg: Reg| &self.registers[reg][..tile.len() / LANES];
        Results {
            scores: lines(program.score),
            gains: formula.gain.map(lines),
            slopes: formula.slope.map(lines),
        }
    }

    /// Gives each point of the tile the value at a layout's offset for it. The padding stays as it is.
    fn fill<T: Pod>(
        &mut self,
        reg: Reg,
        item: &Item,
        tile: &Tile,
        layout: &Layout,
        value_at: impl Fn(isize) -> T,
    ) {
        let [.., query_stride, key_stride] = layout.strides[..] else { unreachable!("it has both") };
        let [row_stride, column_stride] = tile.arranged(query_stride, key_stride);
        let [rows, columns] = tile.arranged(&tile.queries, &tile.keys);
        let start = item.start_of(layout) + columns.start as isize * column_stride;
        let register: &mut [T] = bytemuck::cast_slice_mut(&mut self.registers[reg]);
        vectorised!(item.arch, {
            for (number, row) in rows.clone().zip(register.chunks_exact_mut(tile.width())) {
                let first = start + number as isize * row_stride;
                let row = &mut row[..columns.len()];
                if column_stride == 0 {
                    row.fill(value_at(first));
                    continue;
                }
                for (column, element) in row.iter_mut().enumerate() {
                    *element = value_at(first + column as isize * column_stride);
                }
            }
        });
    }

    fn compute(&mut self, reg: Reg, item: &Item, len: usize) {
        let insts = &self.formula.insts;
        let Inst { opcode, compute_type, args } = &insts[reg];
        let (earlier, rest) = self.registers.split_at_mut(reg);
        let out: &mut [u8] = bytemuck::cast_slice_mut(&mut rest[0]);
        let bits = match *opcode {
            Opcode::Param(param) => item.params[param],
            Opcode::Literal(bits) | Opcode::Size(bits) => bits,
            _ => {
                let operand = |position| args.get(position).map_or(&[][..], |&arg: &Reg| &earlier[arg]);
                return item.arch.dispatch(Elementwise {
                    opcode,
                    compute_type: *compute_type,
                    operand_type: insts[args[0]].compute_type,
                    out,
                    args: [0, 1, 2].map(|position| bytemuck::cast_slice(operand(position))),
                    len,
                });
            }
        };
        with_compute_type!(*compute_type, T => bytemuck::cast_slice_mut(out).fill(T::of_bits(bits)));
    }
}
