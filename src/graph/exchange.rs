//! Every collective of an MPI job is an all-reduce that sums. This says which one a sum stands for, since
//! ranks that differ in that would mix up their data.

use super::Reduction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    Sum,
    Mean,
    /// The last axis has a place for each rank, and is reduced afterwards.
    Gather(Reduction),
    Broadcast(usize),
    /// A bucket of an optimizer's gradients.
    Gradients,
}

impl Exchange {
    /// What a rank does, for a sum with these extents.
    pub fn describe(self, dims: &[usize]) -> String {
        let reduces = |op: &str, dims: &[usize]| format!("takes the {op} of a tensor of shape {dims:?}");
        match self {
            Exchange::Sum => reduces("sum", dims),
            Exchange::Mean => reduces("mean", dims),
            Exchange::Gather(op) => reduces(op.name().trim_start_matches("reduce_"), &dims[..dims.len() - 1]),
            Exchange::Broadcast(root) => format!("shares a tensor of shape {dims:?} from rank {root}"),
            Exchange::Gradients => format!("averages gradients of {} values", dims[0]),
        }
    }
}
