//! Lowers attention's formula to code, and finds which keys each query sees.

use super::super::Lowering;
use super::super::reduce::only_axis;
use crate::array::{ComputeType, DType, Dims};
use crate::graph::{Binary, Op, Reduction, ScoreFormula, Term};
use crate::plan::code::Code;
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::kernel::reduced_dims;
use crate::plan::{BufferId, Inst, Kernel, Layout, Opcode, Rows, Scores, Task, VisibleRanges};

/// Work that is done again for each head, rather than stored as a matrix that the heads share.
const MAX_REPEATED_COST: usize = 32;
/// With no more keys than a few tiles hold, skipping some saves less than the launch that finds them.
const MAX_UNSEARCHED_LEN: usize = 128;

/// The results of a formula, as `Scores` has them, each in the shape of the scores.
#[derive(Clone)]
pub struct ScoreExprs {
    score: Expr,
    pub visible: Option<Expr>,
    gain: Option<Expr>,
    slope: Option<Expr>,
}

impl ScoreExprs {
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let others = [&mut self.visible, &mut self.gain, &mut self.slope];
        std::iter::once(&mut self.score).chain(others.into_iter().flatten())
    }

    pub fn to_scores(&self) -> Scores {
        let mut code = Code::default();
        let mut append = |expr: &Expr| expr.code.append_to(&mut code, &[expr.result])[0];
        let score = append(&self.score);
        let visible = self.visible.as_ref().map(&mut append);
        let gain = self.gain.as_ref().map(&mut append);
        let slope = self.slope.as_ref().map(&mut append);
        Scores { code, score, visible, gain, slope }
    }
}

/// A mask, and the axis along which its ranges run.
pub type RangesKey = (Code, Dims, usize);

impl Lowering<'_> {
    /// The formula's operands are the node's inputs from the fourth on.
    pub(super) fn score_exprs(&mut self, formula: &ScoreFormula, dims: &[usize]) -> ScoreExprs {
        let mut exprs: Vec<Expr> = Vec::with_capacity(formula.terms.len());
        for (term, dtype) in &formula.terms {
            exprs.push(match term {
                Term::Product => Expr::leaf(dims, Opcode::Accumulator, ComputeType::F32),
                Term::Operand(operand) => self.score_operand(3 + operand, dims),
                Term::Apply(op, args) => {
                    let args: Vec<&Expr> = args.iter().map(|&arg| &exprs[arg]).collect();
                    apply(op, *dtype, &args, dims)
                }
            });
        }
        let result = |term: usize| exprs[term].clone();
        ScoreExprs {
            score: result(formula.score),
            visible: formula.visible.map(result),
            gain: formula.gain.map(result),
            slope: formula.slope.map(result),
        }
    }

    fn score_operand(&mut self, position: usize, dims: &[usize]) -> Expr {
        let points: usize = dims.iter().product();
        let is_indirect =
            |inst: &Inst| matches!(inst.opcode, Opcode::Gather(_) | Opcode::Unpack(..) | Opcode::Guard);
        let must_materialise = |expr: &Expr| {
            let is_costly = expr.size() < points && expr.cost() > MAX_REPEATED_COST;
            is_costly || expr.insts().iter().any(is_indirect)
        };
        self.operand_materialised_if(position, must_materialise).broadcast(dims)
    }

    /// For each query the keys that it sees, or along the queries' axis the reverse. Equal masks share them.
    pub(super) fn visible_ranges(&mut self, visible: &Expr, axis: usize) -> Option<VisibleRanges> {
        if visible.dims[axis] <= MAX_UNSEARCHED_LEN {
            return None;
        }
        // The mask is searched once for all the heads that share it.
        let mut dims = visible.dims.clone();
        for other in (0..dims.len()).filter(|&other| other != axis) {
            if visible.insts().iter().filter_map(Inst::layout).all(|layout| layout.strides[other] == 0) {
                dims[other] = 1;
            }
        }
        let visible = visible.clone().restrided(&dims, Layout::clone);
        let key = (visible.code.clone(), dims.clone(), axis);
        let buffers = match self.attention.ranges.get(&key) {
            Some(&buffers) => buffers,
            None => self.search_mask(&visible, axis),
        };
        self.attention.ranges.insert(key, buffers);

        dims.remove(axis);
        let [starts, ends, counts] = buffers.map(|buffer| Rows { buffer, layout: Layout::contiguous(&dims) });
        Some(VisibleRanges { starts, ends, counts })
    }

    /// The starts, ends and counts, from one kernel.
    fn search_mask(&mut self, visible: &Expr, axis: usize) -> [BufferId; 3] {
        let dims = &visible.dims;
        let reduced = only_axis(axis, dims.len());
        let strides = reduced.iter().map(|&is_along| isize::from(is_along));
        let index =
            Expr::index(dims, Layout::contiguous(&[]).with_strides(strides)).converted(ComputeType::I32);
        let len = Expr::sized_number(dims, dims[axis] as i64, ComputeType::I32);
        let next_index = index.clone().with_number(Binary::Add, 1);
        let zero = Expr::number(dims, 0, ComputeType::I32);
        let totals = [
            visible.clone().select(&index, &len).reduced(Reduction::Min),
            visible.clone().select(&next_index, &zero).reduced(Reduction::Max),
            visible.clone().reduced(Reduction::Sum),
        ];

        let row_dims = reduced_dims(dims, &reduced);
        let buffers = [(); 3].map(|()| self.new_buffer(DType::I32, &row_dims));
        let kernels = (totals.into_iter().zip(buffers))
            .map(|(total, buffer)| Kernel::new(total, &reduced, buffer, Layout::contiguous(&row_dims)));
        let kernel = kernels.reduce(Kernel::with_stores_of).expect("there are three");
        self.add_draft(Task::Fused(kernel), WriteMode::Exclusive, &[]);
        buffers
    }
}

fn apply(op: &Op, dtype: DType, args: &[&Expr], dims: &[usize]) -> Expr {
    let compute_type = dtype.compute_type();
    match (op, args) {
        (&Op::Literal(bits), []) => Expr::leaf(dims, Opcode::Literal(bits), compute_type),
        (&Op::Unary(op), &[x]) => x.clone().apply(Opcode::Unary(op), compute_type, &[]).narrowed(dtype),
        (&Op::Binary(op), &[left, right]) => left.clone().binary(op, right).narrowed(dtype),
        (Op::Select, &[condition, if_true, if_false]) => condition.clone().select(if_true, if_false),
        (Op::Cast, &[x]) => x.clone().cast(dtype),
        _ => unreachable!("a formula has only elementwise ops"),
    }
}
