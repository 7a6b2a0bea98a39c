//! Computes once what follows from a model's weights alone, such as a transposed filter or a dequantised matrix, and
//! keeps it for all the times that the model is applied.

use std::cell::RefCell;
use std::ops::Range;

use crate::array::DType;
use crate::error::Result;
use crate::graph::{Op, Tensor, post_order};
use crate::runtime::Runtime;

/// A longer formula is left to each run.
const MAX_NODES: usize = 128;
/// The oldest value goes, so that a formula that depends on the inputs' shapes cannot pile them up.
const MAX_VALUES: usize = 12;
/// A constant of this size is told by its elements, since shape arithmetic makes it anew each time.
const MAX_SMALL_LEN: usize = 64;

/// The values of one step of the model, by their formulas.
#[derive(Default)]
pub struct Precomputed(RefCell<Vec<(Vec<Term>, Tensor)>>);

/// One node of a formula.
#[derive(PartialEq)]
enum Term {
    Weight(u64),
    Small(DType, Vec<usize>, Vec<u8>),
    /// With the positions of its inputs.
    Apply(Op, DType, Vec<usize>),
}

/// Which nodes are whose, by their ids.
pub struct Ids {
    pub of_model: Range<u64>,
    /// The model is being applied from this id on. Older nodes that are not the model's are the user's.
    pub first_applied: u64,
}

/// Through a value that was precomputed, to its formula.
fn operands(node: &Tensor) -> &[Tensor] {
    if node.op == Op::Surrogate { &node.inputs[1..] } else { &node.inputs }
}

/// `None` unless the tensor is a short and cheap formula of the model's constants.
fn formula_of(tensor: &Tensor, ids: &Ids) -> Option<Vec<Term>> {
    // A broadcast would be stored at its full size.
    let is_cheap = |node: &Tensor| !node.op.is_costly() && !matches!(node.op, Op::Broadcast(_));
    let is_followed = |node: &Tensor| node.id >= ids.first_applied && is_cheap(node);
    let visited = std::cell::Cell::new(0);
    let nodes = post_order(std::slice::from_ref(tensor), |node| {
        visited.update(|count| count + 1);
        if is_followed(node) && visited.get() <= MAX_NODES { operands(node) } else { &[] }
    });
    let has_weight = nodes.iter().any(|node| ids.of_model.contains(&node.id));
    if nodes.len() > MAX_NODES || !has_weight {
        return None;
    }
    let term = |node: &&Tensor| match &node.op {
        Op::Constant if ids.of_model.contains(&node.id) => Some(Term::Weight(node.id)),
        _ if !is_followed(node) => None,
        Op::Constant => {
            node.shape.size().filter(|&len| len <= MAX_SMALL_LEN)?;
            let array = node.stored()?.to_host().ok()?;
            Some(Term::Small(node.dtype, array.dims().to_vec(), array.bytes().to_vec()))
        }
        op => {
            let position = |input: &Tensor| nodes.iter().position(|other| other.id == input.id);
            Some(Term::Apply(
                op.clone(),
                node.dtype,
                operands(node).iter().map(position).collect::<Option<_>>()?,
            ))
        }
    };
    nodes.iter().map(term).collect()
}

impl Precomputed {
    /// The tensor's stored value, or the tensor itself if that may change or depends on the model's inputs.
    pub fn value_of(&self, tensor: &Tensor, ids: &Ids, runtime: &Runtime) -> Result<Tensor> {
        let may_gain = tensor.volatility.is_fixed() && !tensor.inputs.is_empty();
        let Some(formula) = may_gain.then(|| formula_of(tensor, ids)).flatten() else {
            return Ok(tensor.clone());
        };
        let mut values = self.0.borrow_mut();
        let position = match values.iter().position(|(known, _)| *known == formula) {
            Some(position) => position,
            None => {
                // On the host, so that a device builds no kernel for it, and holds only the result.
                let value = runtime.new_session().native_only().value_of(tensor)?;
                if values.len() == MAX_VALUES {
                    values.remove(0);
                }
                values.push((formula, runtime.graph.detached(|| runtime.graph.constant(value))));
                values.len() - 1
            }
        };
        // A script may still ask for the gradient of a constant weight.
        let value = &values[position].1;
        if value.dtype.is_float() { value.with_gradient_of(tensor) } else { Ok(value.clone()) }
    }
}
