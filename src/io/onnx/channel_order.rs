//! ONNX has channels first, and our layers have them last. So each layer transposes its input and its result, and
//! the operators between two layers are moved inside those transposes, which then cancel.

use crate::array::resolve_axis;
use crate::error::Result;
use crate::graph::{Op, Permutation, Tensor, post_order};

/// An operator that is a longer chain of primitives stays as it is.
const MAX_DEPTH: usize = 12;

pub fn channels_last(x: &Tensor) -> Result<Tensor> {
    let order = [0].into_iter().chain(2..x.rank()?).chain([1]);
    permuted(x, &Vec::from_iter(order))
}

pub fn channels_first(x: &Tensor) -> Result<Tensor> {
    let last = x.rank()? - 1;
    permuted(x, &Vec::from_iter([0, last].into_iter().chain(1..last)))
}

/// A transpose, merged with any that made `x`.
fn permuted(x: &Tensor, order: &[usize]) -> Result<Tensor> {
    let (source, own) = untransposed(x);
    let order = match own {
        Some(own) if own.len() == order.len() => order.iter().map(|&axis| own[axis]).collect(),
        Some(_) => return x.permute(Permutation::Order(order.to_vec())),
        None => order.to_vec(),
    };
    let changes_nothing = order.is_sorted() && source.shape.rank() == Some(order.len());
    if changes_nothing { Ok(source.clone()) } else { source.permute(Permutation::Order(order)) }
}

/// What lies below any transposes, and the one order that they make together.
fn untransposed(mut x: &Tensor) -> (&Tensor, Option<Vec<usize>>) {
    let mut total: Option<Vec<usize>> = None;
    while let Op::Permute(permutation) = &x.op
        && let Some(Ok(order)) = x.shape.rank().map(|rank| permutation.order(rank))
    {
        total = Some(total.map_or(order.clone(), |outer| outer.iter().map(|&axis| order[axis]).collect()));
        x = &x.inputs[0];
    }
    (x, total)
}

/// Turns `f(transpose(x))` into `transpose(f(x))`, where `f` is the nodes from `first_id` on.
pub fn with_transpose_last(result: &Tensor, first_id: u64) -> Result<Tensor> {
    let operator = Operator { first_id };
    let is_transpose = matches!(result.op, Op::Permute(_));
    match operator.order_of(result, MAX_DEPTH) {
        Some(order) if !is_transpose && !operator.is_costly(result) => {
            operator.before_transpose(result, &order)?.permute(Permutation::Order(order))
        }
        _ => Ok(result.clone()),
    }
}

/// The nodes that one operator built.
struct Operator {
    first_id: u64,
}

impl Operator {
    /// A reduction is not moved, and what it reads would then be computed in both orders.
    fn is_costly(&self, result: &Tensor) -> bool {
        let is_own = |node: &Tensor| node.id >= self.first_id;
        let roots = std::slice::from_ref(result);
        let nodes = post_order(roots, |node| if is_own(node) { &node.inputs[..] } else { &[] });
        nodes.into_iter().any(|node| is_own(node) && node.op.is_costly())
    }

    /// The order of the transpose that can be taken out of a node, which all its large operands must share.
    fn order_of(&self, node: &Tensor, depth: usize) -> Option<Vec<usize>> {
        if let (_, Some(order)) = untransposed(node) {
            return (!order.is_sorted()).then_some(order);
        }
        let depth = depth.checked_sub(1).filter(|_| node.id >= self.first_id)?;
        let operands: Vec<&Tensor> = match (&node.op, &node.inputs[..]) {
            (Op::Concat(_), parts) => parts.iter().collect(),
            (Op::Slice(_), [x, ..]) => vec![x],
            (Op::UpdateSlice(_), [base, x, ..]) if base.shape.rank() == x.shape.rank() => vec![x],
            (Op::Gather { along: false, .. }, [x, indices]) if indices.shape.rank() == Some(1) => vec![x],
            (Op::StopGradient | Op::Surrogate, all) => all.iter().collect(),
            (op, all) if op.is_elementwise() && all.iter().all(|input| input.shape.rank().is_some()) => {
                all.iter().filter(|input| input.shape == node.shape).collect()
            }
            _ => return None,
        };
        let (first, others) = operands.split_first()?;
        let order = self.order_of(first, depth)?;
        others.iter().all(|other| self.order_of(other, depth).as_ref() == Some(&order)).then_some(order)
    }

    /// The tensor whose transpose by `order` is this node, or broadcasts as it does.
    fn before_transpose(&self, node: &Tensor, order: &[usize]) -> Result<Tensor> {
        let rank = node.rank()?;
        if rank == 0 {
            return Ok(node.clone());
        }
        let is_movable = self.order_of(node, MAX_DEPTH).is_some_and(|own| own == order);
        if !is_movable || matches!(node.op, Op::Permute(_)) {
            let full = (rank..order.len()).try_fold(node.clone(), |x, _| x.expand_dims(0))?;
            return permuted(&full, &Permutation::Order(order.to_vec()).inverse().order(order.len())?);
        }

        let mut op = node.op.clone();
        let axes: Vec<&mut isize> = match &mut op {
            Op::Concat(axis) | Op::Gather { axis, .. } => vec![axis],
            Op::Slice(spans) | Op::UpdateSlice(spans) => spans.iter_mut().map(|(axis, _)| axis).collect(),
            _ => Vec::new(),
        };
        for axis in axes {
            *axis = order[resolve_axis(*axis, rank)?] as isize;
        }
        let mut inputs = node.inputs.to_vec();
        let count = if matches!(op, Op::Gather { .. }) { 1 } else { op.data_inputs(inputs.len()) };
        for input in &mut inputs[..count] {
            *input = self.before_transpose(input, order)?;
        }
        node.graph.build(op, node.dtype, inputs)
    }
}
