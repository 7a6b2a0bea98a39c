//! Ensembles of decision trees. All rows go down all trees together, one level in each round of a loop in the graph.

use rustc_hash::FxHashMap;

use super::classical::{PostTransform, classify, optional_table, rows_of, table};
use super::control_flow::{Round, open_loop};
use super::{Node, Operator, op, ops};
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::ops::reduce::Reducer;
use crate::ops::slicing::pick;

macro_rules! with_nodes {
    ($others:literal) => {
        concat!(
            "nodes_treeids nodes_nodeids nodes_featureids nodes_modes nodes_values nodes_values_as_tensor \
             nodes_truenodeids nodes_falsenodeids nodes_missing_value_tracks_true nodes_hitrates \
             nodes_hitrates_as_tensor base_values base_values_as_tensor post_transform ",
            $others
        )
    };
}

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("ai.onnx.ml.TreeEnsembleRegressor",
        with_nodes!("target_treeids target_nodeids target_ids target_weights target_weights_as_tensor n_targets \
                     aggregate_function"),
        regress),
    ops("ai.onnx.ml.TreeEnsembleClassifier",
        with_nodes!("class_treeids class_nodeids class_ids class_weights class_weights_as_tensor classlabels_int64s \
                     classlabels_strings"),
        classifier),
];

/// Each node has a weight for each target.
const MAX_WEIGHTS: usize = 1 << 28;

/// A feature is below a node's threshold, equal to it, above it, or NaN.
const OUTCOMES: usize = 4;

/// For each comparison, the outcomes in which it holds.
const MODES: [(&str, [bool; OUTCOMES]); 6] = [
    ("BRANCH_LEQ", [true, true, false, false]),
    ("BRANCH_LT", [true, false, false, false]),
    ("BRANCH_GTE", [false, true, true, false]),
    ("BRANCH_GT", [false, false, true, false]),
    ("BRANCH_EQ", [false, true, false, false]),
    ("BRANCH_NEQ", [true, false, true, true]),
];

/// The nodes of all trees, by their positions in the attributes.
struct Forest {
    roots: Tensor,
    features: Tensor,
    thresholds: Tensor,
    /// For each node and outcome, flattened. A leaf leads to itself.
    successors: Tensor,
    /// `[nodes, targets]`.
    weights: Tensor,
    has_negative_weights: bool,
    depth: usize,
}

/// An attribute with one item for each of `len` others.
fn column<'a>(n: &Node<'a>, name: &str, len: usize) -> Result<&'a [i64]> {
    let items: &[i64] = n.get(name)?;
    if items.len() != len {
        bail!("`{name}` has {} items in place of {len}", items.len());
    }
    Ok(items)
}

impl Forest {
    /// `prefix` starts the names of the leaves' attributes. With one target, all weights go to that.
    fn read(n: &Node, prefix: &str, targets: usize) -> Result<Forest> {
        let modes: &[String] = n.get("nodes_modes")?;
        let count = modes.len();
        if count.saturating_mul(targets) > MAX_WEIGHTS {
            bail!("its {count} nodes with {targets} targets each make more than {MAX_WEIGHTS} weights");
        }
        let trees = column(n, "nodes_treeids", count)?;
        let ids = trees.iter().copied().zip(column(n, "nodes_nodeids", count)?.iter().copied());
        let positions: FxHashMap<(i64, i64), usize> = ids.zip(0..).collect();
        let position_of = |tree, id| {
            positions.get(&(tree, id)).copied().ok_or_else(|| invalid!("tree {tree} has no node {id}"))
        };
        let children = [column(n, "nodes_falsenodeids", count)?, column(n, "nodes_truenodeids", count)?];
        let tracks_true: &[i64] = n.get_or("nodes_missing_value_tracks_true", &[][..])?;
        let mut features = column(n, "nodes_featureids", count)?.to_vec();
        let mut successors = Vec::new();
        for (node, mode) in modes.iter().enumerate() {
            if mode == "LEAF" {
                features[node] = 0;
                successors.push([node; OUTCOMES]);
                continue;
            }
            let Some(&(_, mut holds)) = MODES.iter().find(|(name, _)| name == mode) else {
                bail!("the mode \"{mode}\" is not supported")
            };
            holds[OUTCOMES - 1] |= tracks_true.get(node).is_some_and(|&flag| flag != 0);
            let next =
                [position_of(trees[node], children[0][node])?, position_of(trees[node], children[1][node])?];
            successors.push(holds.map(|holds| next[usize::from(holds)]));
        }
        let (roots, depth) = roots_and_depth(&successors, modes)?;

        let given = n
            .application
            .runtime
            .evaluate(&table(n, &[&format!("{prefix}_weights"), &format!("{prefix}_weights_as_tensor")])?)?;
        let of_leaves = |name| column(n, &format!("{prefix}_{name}"), given.len());
        let leaves = of_leaves("treeids")?.iter().zip(of_leaves("nodeids")?).zip(of_leaves("ids")?);
        let weights = Array::filled_by(DType::F64, &[count, targets], |bytes| {
            let weights: &mut [f64] = bytemuck::cast_slice_mut(bytes);
            for (((&tree, &id), &target), weight) in leaves.zip(given.scalars()) {
                let column = if targets == 1 { 0 } else { target as usize };
                if column >= targets {
                    bail!("a leaf has the target {target}, but there are {targets}");
                }
                weights[position_of(tree, id)? * targets + column] += weight.as_f64();
            }
            Ok(())
        })?;

        let thresholds = table(n, &["nodes_values", "nodes_values_as_tensor"])?;
        if thresholds.shape.extents() != Some(&[Some(count)]) {
            bail!("it has thresholds of shape {} for {count} nodes", thresholds.shape);
        }
        let vector = |items: &[usize]| {
            let scalars = items.iter().map(|&item| Scalar::Int(item as i128));
            Array::from_scalars(DType::I64, &[items.len()], scalars).map(|array| n.graph().constant(array))
        };
        Ok(Forest {
            roots: vector(&roots)?,
            features: n.graph().constant(Array::from_slice(DType::I64, &[count], &features)?),
            thresholds,
            successors: vector(successors.as_flattened())?,
            weights: n.graph().constant(weights.convert(given.dtype())?),
            has_negative_weights: given.scalars().any(|weight| weight.as_f64() < 0.0),
            depth,
        })
    }

    /// The sum over the trees of the weights of each row's leaf.
    fn total(&self, n: &Node) -> Result<Tensor> {
        let x = rows_of(n)?.upcast()?;
        if x.rank()? != 2 || x.shape.extent(1)? == Some(0) {
            bail!("it takes a matrix of features, not the shape {}", x.shape);
        }
        let features = x.checked_indices(&self.features, 1)?;
        let starts = self.roots.broadcast_to(&[x.extent_along(0, 0), self.roots.extent_along(0, 0)])?;
        let open = open_loop(n.integer_tensor(self.depth as isize)?, &[starts], &[], |_, state, _| {
            let nodes = &state[0];
            let feature = x.gather(&features.gather(nodes, 0, false)?, 1, true)?;
            let threshold = self.thresholds.gather(nodes, 0, false)?;
            let order =
                feature.greater_equal(&threshold)?.cast(DType::I64)?.add(feature.greater(&threshold)?)?;
            let outcome = feature.is_nan()?.not()?.select(&order, OUTCOMES as i64 - 1)?;
            let next = self.successors.gather(&nodes.mul(OUTCOMES as i64)?.add(outcome)?, 0, false)?;
            Ok(Round { next: vec![next], outputs: Vec::new(), test: None })
        })?;
        Reducer::along(&[1]).sum(&self.weights.gather(&open.build()?.last[0], 0, false)?)
    }
}

/// The nodes that no other leads to, and the most steps from one of them to a leaf.
fn roots_and_depth(successors: &[[usize; OUTCOMES]], modes: &[String]) -> Result<(Vec<usize>, usize)> {
    let children = |node: usize| successors[node].into_iter().filter(move |_| modes[node] != "LEAF");
    let mut parents = vec![0usize; successors.len()];
    (0..successors.len()).flat_map(children).for_each(|child| parents[child] += 1);
    let roots = Vec::from_iter((0..parents.len()).filter(|&node| parents[node] == 0));
    let mut level = roots.clone();
    let mut levels = 0usize;
    while !level.is_empty() {
        let is_reached = |child: &usize| {
            parents[*child] -= 1;
            parents[*child] == 0
        };
        level = level.into_iter().flat_map(children).filter(is_reached).collect();
        levels += 1;
    }
    if parents.iter().any(|&left| left > 0) {
        bail!("a tree has a cycle");
    }
    Ok((roots, levels.saturating_sub(1)))
}

fn base_values(n: &Node) -> Result<Option<Tensor>> {
    Ok(optional_table(n, &["base_values", "base_values_as_tensor"])?
        .filter(|base| base.shape.size() != Some(0)))
}

fn regress(n: &Node) -> Result<Tensor> {
    let forest = n.prepared(|| Forest::read(n, "target", n.get_or("n_targets", 1)?))?;
    let mut total = forest.total(n)?;
    if n.choice("aggregate_function", &[("SUM", false), ("AVERAGE", true)])? {
        total = total.div(forest.roots.count(None)?)?;
    }
    let scores = base_values(n)?.iter().try_fold(total, |total, base| total.add(base))?;
    PostTransform::of(n)?.apply(&scores)?.cast(DType::F32)
}

/// For two classes, exporters store only the second one's score: a probability, or else a margin.
fn classifier(n: &Node) -> Result<Vec<Tensor>> {
    let labels = table(n, &["classlabels_int64s", "classlabels_strings"])?;
    let classes: &[i64] = n.get("class_ids")?;
    let is_binary = labels.extent(0)? == 2 && classes.iter().all(|class| *class == classes[0]);
    let forest = n.prepared(|| Forest::read(n, "class", if is_binary { 1 } else { labels.extent(0)? }))?;
    let mut scores = forest.total(n)?;
    if let Some(base) = base_values(n)? {
        scores = scores.add(if is_binary { pick(&base, 0, -1)? } else { base })?;
    }
    if is_binary {
        let first = match PostTransform::of(n)? {
            PostTransform::None if !forest.has_negative_weights => scores.rsub(1)?,
            _ => scores.neg()?,
        };
        scores = Tensor::concat(&[first, scores], 1)?;
    }
    classify(n, &labels, &scores)
}
