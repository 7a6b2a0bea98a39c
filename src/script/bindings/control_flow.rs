//! Branches and loops in the graph, and `recompute`. Each calls its closures once, to build a graph.

use rhai::{Dynamic, FnPtr};

use crate::array::{DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Carry, LoopResults, OpenLoop, Tensor};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{describe, tensors_in};
use crate::script::engine::declaration::{Function, plain};
use crate::script::engine::tree::{PlainArrays, Structure, Tree};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("cond(predicate, a, b, #{name})",
        "`a` if the predicate holds, or else `b`. Each is a tensor, an array or a map of tensors, or a closure that \
         builds those. Only the branch taken has any effect.",
        "cond(constant(2) > 1, 10, 20) => 10",
        |c| choose(c, &[[c.get("predicate")?, c.get("a")?]], &c.get("b")?)),
    plain("case_of(cases, otherwise, #{name})",
        "The value of the first `[predicate, value]` pair whose predicate holds, or else `otherwise`. The values \
         are as for `cond`.",
        "let x = constant(5); case_of([[x < 0, -1], [x < 10, 1]], 2) => 1",
        |c| choose(c, &c.get::<Vec<[Dynamic; 2]>>("cases")?, &c.get("otherwise")?)),
    plain("scan(body, init, xs, #{reverse, name})",
        "A loop along the first axis of `xs`, or over `0..xs` if that is a count. `body` takes the state and a row, \
         and gives `[state, y]`. The result is the last state and the stacked `y`s. A state, `xs` and `y` are each \
         a tensor, `()`, or an array or a map of those.",
        "scan(|total, x| [total + x, total], 0, [1, 2, 3])[1] => [0, 1, 3]",
        scan),
    plain("while_loop(test, body, state, #{max_steps, name})",
        "The state that is left once `test` of it fails, or after `max_steps` rounds. `body` gives each next state.",
        "while_loop(|x| x < 100, |x| x * 2, 1) => 128",
        while_loop),
    plain("recompute(body)",
        "What the closure gives. A gradient computes the values inside it again, so they are not stored meanwhile.",
        "let x = constant(0.0); gradients(recompute(|| sin(sin(x))), [x]) => [1.0]",
        |c| c.graph().recomputing(|| c.invoke("body", ()))),
];

fn tree(c: &Call, value: &Dynamic, name: &str, arrays: PlainArrays) -> Result<Tree> {
    Tree::flatten(value, name, arrays, c.runtime())
}

/// The value of the first case whose predicate holds.
fn choose(c: &Call, cases: &[[Dynamic; 2]], otherwise: &Dynamic) -> Result<Dynamic> {
    let mut undecided = Vec::new();
    let mut last = otherwise;
    for [predicate, value] in cases {
        let predicate = predicate_of(c, &c.value_or_result(predicate)?)?;
        // In eager mode, building another branch would run it.
        if !c.graph().context().is_eager
            || predicate.shape.size() != Some(1)
            || predicate.volatility.needs_feed()
        {
            undecided.push((predicate, branch(c, value)?));
        } else if c.runtime().evaluate(&predicate.cast(DType::Bool)?)?.get(0) == Scalar::Bool(true) {
            last = value;
            break;
        }
    }
    let mut chosen = branch(c, last)?;
    if undecided.is_empty() {
        return c.label_tree(&chosen.structure, chosen.leaves);
    }
    let name = c.optional::<String>("name")?;
    for (predicate, value) in undecided.into_iter().rev() {
        if value.structure != chosen.structure {
            bail!(
                "the branches must give the same number of tensors, nested alike, not {value} and {chosen}"
            );
        }
        for (if_true, if_false) in value.leaves.into_iter().zip(&mut chosen.leaves) {
            let first_id = c.graph().next_id();
            let node = predicate.cond(&if_true, if_false)?;
            let operands = [predicate.clone(), if_true, if_false.clone()];
            *if_false = node.labelled("cond", name.as_deref(), operands, first_id);
        }
    }
    Ok(chosen.structure.rebuild(&mut chosen.leaves.into_iter()))
}

fn predicate_of(c: &Call, value: &Dynamic) -> Result<Tensor> {
    match c.read::<Tensor>(value)? {
        Some(predicate) if predicate.has_value => Ok(predicate),
        _ => bail!("a predicate must be one boolean, not {}", describe(value)),
    }
}

fn branch(c: &Call, value: &Dynamic) -> Result<Tree> {
    let branch = tree(c, &c.value_or_result(value)?, "a branch", PlainArrays::AreTensors)?;
    if branch.structure == Structure::Unit {
        bail!("a branch must give a tensor, not ()");
    }
    Ok(branch)
}

/// A loop's state, and the stand-ins that its closures are called on.
struct LoopState {
    initial: Tree,
    carries: Vec<Carry>,
}

impl LoopState {
    fn new(initial: Tree) -> Result<LoopState> {
        if let Some(effect) = initial.leaves.iter().find(|leaf| !leaf.has_value) {
            bail!("`{}` has no value, so it cannot be part of the state", effect.name());
        }
        Ok(LoopState { carries: initial.leaves.iter().cloned().map(Carry::new).collect(), initial })
    }

    fn argument(&self) -> Dynamic {
        self.initial.structure.rebuild(&mut self.carries.iter().map(|carry| carry.stand_in.clone()))
    }

    /// The first state with each plain number in the dtype that a round gives it, if that changes any. So `0.0`
    /// may start a sum of float64 values.
    fn widened_for(&self, next: &Tree) -> Result<Option<Tree>> {
        let mut widened = self.initial.clone();
        let mut has_changed = false;
        for (leaf, next) in widened.leaves.iter_mut().zip(&next.leaves) {
            let is_other_width =
                next.has_value && next.dtype != leaf.dtype && next.dtype.kind() == leaf.dtype.kind();
            if leaf.plain().is_some() && next.plain().is_none() && is_other_width {
                *leaf = leaf.cast(next.dtype)?;
                has_changed = true;
            }
        }
        Ok(has_changed.then_some(widened))
    }

    fn set_next(&mut self, next: Tree) -> Result<()> {
        let before = &self.initial;
        if next.structure != before.structure {
            bail!("the state must stay nested alike, but the body turns {before} into {next}");
        }
        let paths = before.structure.paths("state");
        for ((carry, mut next), path) in self.carries.iter_mut().zip(next.leaves).zip(paths) {
            if !next.has_value {
                bail!("`{}` has no value, so it cannot be part of the state", next.name());
            }
            let dtype = carry.stand_in.dtype;
            if next.plain().is_some() && next.dtype.kind() <= dtype.kind() {
                next = next.cast(dtype)?;
            }
            carry.set_next(next, &format!("`{path}`"))?;
        }
        Ok(())
    }
}

/// Calls `round` on stand-ins for the argument `name`. It gives the next state, and anything else.
fn build_round<T>(
    c: &Call,
    name: &str,
    round: impl Fn(Dynamic) -> Result<(Dynamic, T)>,
) -> Result<(LoopState, T)> {
    let initial = tree(c, &c.get(name)?, &format!("`{name}`"), PlainArrays::AreStates)?;
    c.note_operands(&initial.leaves);
    let mut state = LoopState::new(initial)?;
    loop {
        let (next, rest) = round(state.argument())?;
        let next = tree(c, &next, "the next state", PlainArrays::AreStates)?;
        match state.widened_for(&next)? {
            Some(widened) if next.structure == widened.structure => state = LoopState::new(widened)?,
            _ => {
                state.set_next(next)?;
                return Ok((state, rest));
            }
        }
    }
}

/// A number of rounds, as a scalar.
fn count_of(c: &Call, count: &Tensor, name: &str) -> Result<Tensor> {
    if count.dtype.kind() != Kind::Int || count.shape.rank() != Some(0) {
        bail!("`{name}` must be one integer, not {}", count.type_name());
    }
    match count.plain().map(|plain| plain.get(0)) {
        Some(given) if given.as_int() < 0 => bail!("the count of rounds cannot be {}", given.as_int()),
        Some(given) => c.graph().argument(DType::I64, given),
        None => Ok(count.clone()),
    }
}

/// The number of rows that all of `xs` have.
fn common_length(c: &Call, xs: &Tree) -> Result<Tensor> {
    let mut known: Option<(usize, String)> = None;
    for (leaf, path) in xs.leaves.iter().zip(xs.structure.paths("xs")) {
        if !leaf.has_value || leaf.shape.rank() == Some(0) {
            bail!(
                "`{path}` is {}, which has no rows to go through; a count must be an integer",
                leaf.type_name()
            );
        }
        match (leaf.shape.extent(0)?, &known) {
            (Some(rows), Some((count, first))) if rows != *count => {
                bail!("`{first}` has {count} rows, but `{path}` has {rows}")
            }
            (Some(rows), None) => known = Some((rows, path)),
            _ => {}
        }
    }
    match (known, xs.leaves.first()) {
        (Some((count, _)), _) => c.graph().argument(DType::I64, Scalar::Int(count as i128)),
        (None, Some(first)) => first.count(Some(&[0])),
        (None, None) => bail!("`xs` must be a count, or hold a tensor to go through"),
    }
}

fn scan(c: &Call) -> Result<Dynamic> {
    c.get::<FnPtr>("body")?;
    let xs = tree(c, &c.get("xs")?, "`xs`", PlainArrays::AreTensors)?;
    c.note_operands(&xs.leaves);
    let is_count = |leaf: &Tensor| leaf.shape.rank() == Some(0) && leaf.dtype.kind() == Kind::Int;
    let given_count = xs.leaves.first().filter(|leaf| xs.structure == Structure::Leaf && is_count(leaf));
    let count = given_count.map_or_else(|| common_length(c, &xs), |count| count_of(c, count, "xs"))?;

    let open = match given_count {
        Some(given) => OpenLoop::new(count, position_dtype(given), &[]),
        None => OpenLoop::new(count, DType::I64, &xs.leaves),
    };
    let mut rows = open.rows().into_iter().chain([open.position.clone()]);
    let row = xs.structure.rebuild(&mut rows);

    let (state, ys) = build_round(c, "init", |state| {
        let result = c.invoke_for_loop("body", vec![state, row.clone()])?;
        let is_pair = result.is_array();
        match c.read::<[Dynamic; 2]>(&result)?.filter(|_| is_pair) {
            Some([next, y]) => Ok((next, y)),
            None => bail!(
                "the body must give `[state, y]`, where `y` may be (), not {}",
                describe_result(&result)
            ),
        }
    })?;
    let ys = tree(c, &ys, "`y`", PlainArrays::AreStates)?;
    let is_reversed = c.get_or("reverse", false)?;
    let open = OpenLoop { carries: state.carries, outputs: ys.leaves, is_reversed, ..open };
    let LoopResults { last, stacked, .. } = open.build()?;
    Ok(vec![c.label_tree(&state.initial.structure, last)?, c.label_tree(&ys.structure, stacked)?].into())
}

/// That of the count, or a wider one if it is too narrow to compute in.
fn position_dtype(count: &Tensor) -> DType {
    if count.dtype.compute_type().dtype() == DType::I32 { DType::I32 } else { DType::I64 }
}

fn describe_result(result: &Dynamic) -> String {
    match (&tensors_in(result)[..], result.read_lock::<rhai::Array>()) {
        (_, Some(items)) => format!("an array of {}", items.len()),
        ([tensor], None) if result.is::<Tensor>() => tensor.type_name(),
        _ => describe(result).to_string(),
    }
}

fn while_loop(c: &Call) -> Result<Dynamic> {
    let graph = c.graph();
    c.get::<FnPtr>("test")?;
    let count = match c.optional::<Tensor>("max_steps")? {
        Some(limit) => count_of(c, &limit, "max_steps")?,
        None => graph.argument(DType::I64, Scalar::Int(i64::MAX.into()))?,
    };
    let open = OpenLoop::new(count, DType::I64, &[]);
    let (state, ()) = build_round(c, "state", |state| Ok((c.invoke_for_loop("body", vec![state])?, ())))?;

    let result = c.invoke_for_loop("test", vec![state.argument()])?;
    let is_boolean = |test: &Tensor| {
        test.has_value && test.dtype == DType::Bool && test.shape.size().is_none_or(|size| size == 1)
    };
    let Some(test) = c.read::<Tensor>(&result)?.filter(is_boolean) else {
        bail!("the test must give one boolean, not {}", describe_result(&result));
    };
    let test = Some(graph.detached(|| test.reshape(&[]))?);
    let open = OpenLoop { carries: state.carries, test, ..open };
    c.label_tree(&state.initial.structure, open.build()?.last)
}
