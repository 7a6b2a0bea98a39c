//! The elementwise formula that takes attention from `q · k` to its scores, cut out of the graph so that a kernel
//! can run it on each tile.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::array::{ComputeType, DType, Scalar, Shape};
use crate::error::Result;
use crate::graph::{Binary, Graph, Op, Tensor, gradients};

/// A longer formula is not fused. Its slope may add a few times as many terms.
const MAX_TERMS: usize = 96;
/// Work that does not depend on the product joins the formula only while that is this short.
const MAX_TERMS_FOR_SIDE_WORK: usize = 48;

/// A position in [`ScoreFormula::terms`].
pub type TermId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// `q · k`.
    Product,
    /// One of the tensors that the formula reads, which broadcast against the scores.
    Operand(usize),
    /// An elementwise op or a literal.
    Apply(Op, SmallVec<[TermId; 3]>),
}

/// Its results are those of the planner's `Scores`. All that follows from the product is computed in float32.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScoreFormula {
    /// Each comes after its arguments.
    pub terms: Vec<(Term, DType)>,
    pub operand_count: usize,
    pub score: TermId,
    pub visible: Option<TermId>,
    pub gain: Option<TermId>,
    pub slope: Option<TermId>,
}

/// The same results, as nodes of the graph.
pub struct ScoreNodes {
    pub product: Tensor,
    pub score: Tensor,
    pub visible: Option<Tensor>,
    pub gain: Option<Tensor>,
}

impl ScoreFormula {
    /// Gives the formula and its operands, if there is one. `dependents` are the nodes that the product flows into.
    pub(super) fn capture(
        nodes: &ScoreNodes,
        scores_shape: &Shape,
        dependents: &FxHashSet<u64>,
    ) -> Option<(ScoreFormula, Vec<Tensor>)> {
        let mut capture =
            Capture { writer: Writer::default(), operands: Vec::new(), scores_shape, dependents };
        let product = capture.writer.push(Term::Product, DType::F32);
        capture.writer.term_of.insert(nodes.product.id, product);

        let score = capture.term(&nodes.score, 0)?;
        let mut side_term = |node: &Option<Tensor>| match node {
            Some(node) if dependents.contains(&node.id) => None,
            Some(node) => capture.term(node, 0).map(Some),
            None => Some(None),
        };
        let visible = side_term(&nodes.visible)?;
        let gain = side_term(&nodes.gain)?;

        let Capture { writer, operands, .. } = capture;
        let operand_count = operands.len();
        let formula = ScoreFormula { terms: writer.terms, operand_count, score, visible, gain, slope: None };
        (formula.terms.len() <= MAX_TERMS).then_some((formula, operands))
    }

    /// With the derivative of the score, which the usual rules find on a copy of the formula over scalars.
    pub(super) fn with_slope(&self, graph: &Graph) -> Result<ScoreFormula> {
        let mut copies: Vec<Tensor> = Vec::with_capacity(self.terms.len());
        for (term, dtype) in &self.terms {
            copies.push(match term {
                Term::Product | Term::Operand(_) => graph.placeholder(*dtype, Shape::known(&[])),
                Term::Apply(op, args) => {
                    graph.build(op.clone(), *dtype, args.iter().map(|&arg| copies[arg].clone()))?
                }
            });
        }
        let slope = match gradients(&copies[self.score], &copies[..1])?.remove(0) {
            Some(slope) => slope,
            None => copies[0].zero_scalar()?,
        };

        let term_of = copies.iter().map(|copy| copy.id).zip(0..).collect();
        let mut writer = Writer { terms: self.terms.clone(), term_of };
        let slope = writer.copy_scalar_formula(&slope)?;
        Ok(ScoreFormula { terms: writer.terms, slope: Some(slope), ..*self })
    }
}

#[derive(Default)]
struct Writer {
    terms: Vec<(Term, DType)>,
    /// By the id of the node that a term stands for.
    term_of: FxHashMap<u64, TermId>,
}

impl Writer {
    fn push(&mut self, term: Term, dtype: DType) -> TermId {
        self.terms.push((term, dtype));
        self.terms.len() - 1
    }

    fn apply(&mut self, op: Op, dtype: DType, args: &[TermId]) -> TermId {
        self.push(Term::Apply(op, args.into()), dtype)
    }

    /// For nodes that gradient rules built, whose only new leaves are their own numbers.
    fn copy_scalar_formula(&mut self, node: &Tensor) -> Result<TermId> {
        if let Some(&term) = self.term_of.get(&node.id) {
            return Ok(term);
        }
        let dtype = widened(node.dtype);
        let term = if let Some(number) = node.stored() {
            let bits = number.to_host()?.get(0).bits(dtype.compute_type());
            self.apply(Op::Literal(bits), dtype, &[])
        } else if matches!(node.op, Op::StopGradient | Op::Identity) {
            self.copy_scalar_formula(&node.inputs[0])?
        } else {
            let args: Result<Vec<TermId>> =
                node.inputs.iter().map(|input| self.copy_scalar_formula(input)).collect();
            self.apply(node.op.clone(), dtype, &args?)
        };
        self.term_of.insert(node.id, term);
        Ok(term)
    }
}

fn widened(dtype: DType) -> DType {
    if dtype.is_float() { dtype.compute_type().dtype() } else { dtype }
}

struct Capture<'a> {
    writer: Writer,
    operands: Vec<Tensor>,
    scores_shape: &'a Shape,
    dependents: &'a FxHashSet<u64>,
}

impl Capture<'_> {
    /// `None` if the product reaches the node in a way that a tile cannot follow.
    fn term(&mut self, node: &Tensor, depth: usize) -> Option<TermId> {
        if let Some(&term) = self.writer.term_of.get(&node.id) {
            return Some(term);
        }
        // Placement sees only a node's inputs, so a dtype that a device may lack must not hide in the formula.
        let is_portable = !matches!(node.dtype, DType::F64 | DType::Text);
        let can_join = node.op.is_elementwise() && is_portable;
        let term_count = self.writer.terms.len() + depth;

        let term = if self.dependents.contains(&node.id) {
            (can_join && term_count < MAX_TERMS).then_some(())?;
            self.apply(node, widened(node.dtype), depth)?
        } else if can_join && term_count < MAX_TERMS_FOR_SIDE_WORK && self.is_as_large_as_scores(node) {
            self.apply(node, node.dtype, depth)?
        } else {
            self.operands.push(node.clone());
            self.writer.push(Term::Operand(self.operands.len() - 1), node.dtype)
        };
        self.writer.term_of.insert(node.id, term);
        Some(term)
    }

    /// Such a value, as dropout's mask is, would be stored if the forward and backward passes shared it.
    fn is_as_large_as_scores(&self, node: &Tensor) -> bool {
        *node.shape == *self.scores_shape && node.status().is_none()
    }

    fn apply(&mut self, node: &Tensor, dtype: DType, depth: usize) -> Option<TermId> {
        let args: Vec<TermId> =
            node.inputs.iter().map(|input| self.term(input, depth + 1)).collect::<Option<_>>()?;
        Some(match node.op {
            Op::Identity => args[0],
            // A division for each score would cost a GPU as much as the rest of its softmax.
            Op::Binary(Binary::Div) if node.inputs[1].shape.size() == Some(1) && dtype == DType::F32 => {
                let one = Scalar::Int(1).bits(ComputeType::F32);
                let one = self.writer.apply(Op::Literal(one), dtype, &[]);
                let reciprocal = self.writer.apply(Op::Binary(Binary::Div), dtype, &[one, args[1]]);
                self.writer.apply(Op::Binary(Binary::Mul), dtype, &[args[0], reciprocal])
            }
            _ => self.writer.apply(node.op.clone(), dtype, &args),
        })
    }
}
