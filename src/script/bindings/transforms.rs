//! The functions that make one graph out of another: gradients, Jacobians and `vmap`.

use rhai::Dynamic;

use crate::array::{Shape, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{self, Batch, Extent, Mapped, Tensor};
use crate::ops::products::move_axes;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe, tensors_in};
use crate::script::engine::declaration::{Function, plain};
use crate::script::engine::tree::{PlainArrays, Structure, Tree};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("gradients(y, xs, #{stop_gradients, grad_ys, name})",
        "The gradient of the sum of `y` for each of `xs`, an array or a map, as tensors, and so to any order. \
         Zeros where `y` does not depend on one. `stop_gradients` lists tensors that count as constants, and \
         `grad_ys` weights the elements of `y`.",
        "let x = variable(3.0); gradients(x * x, [x]) => [6.0]",
        gradients),
    plain("jacobian(y, x, #{name})",
        "The derivative of each element of `y` by each of `x`, of the shape `y.shape + x.shape`. An array or a \
         map of tensors as `x` gives one of Jacobians.",
        "let x = constant([1.0, 2.0]); jacobian(x * x, x) => [[2.0, 0.0], [0.0, 4.0]]",
        jacobian),
    plain("hessian(y, x, #{name})",
        "The second derivatives of the sum of `y`, of the shape `x.shape + x.shape`. An array of tensors as `x` \
         gives the blocks, as an array of arrays.",
        "let x = constant([1.0, 2.0]); hessian(x[0] * x[1] ** 2, x) => [[0.0, 4.0], [4.0, 2.0]]",
        hessian),
    plain("custom_gradient(y, inputs, rule, #{name})",
        "`y`, with a gradient of your own toward `inputs` and none toward anything else. The closure takes the \
         gradient for `y`, and gives one for each input, or () for none.",
        "let x = constant(0.3); gradients(custom_gradient(round(x), [x], |g| [g]), [x]) => [1.0]",
        custom_gradient),
    plain("vmap(body, args, #{axes, name})",
        "What the closure gives for each example, stacked, from one batched graph. `args` has its arguments, \
         whose examples lie along their first axes or along `axes`: one for each, or () for one that all share.",
        "vmap(|a, b| dot(a, b), [[[1, 2], [3, 4]], [1, 10]], #{axes: [0, ()]}) => [21, 43]",
        vmap),
];

/// The argument `name` as tensors to differentiate toward.
fn sources(c: &Call, name: &str) -> Result<Tree> {
    Tree::flatten(&c.get(name)?, &format!("`{name}`"), PlainArrays::AreTensors, c.runtime())
}

fn gradients(c: &Call) -> Result<Dynamic> {
    let mut xs = sources(c, "xs")?;
    match xs.structure {
        Structure::Leaf => xs.structure = Structure::Array(vec![Structure::Leaf]),
        Structure::Unit => bail!("`xs` must be a tensor, or an array or a map of them, not ()"),
        _ => {}
    }
    let stops = c.optional::<OneOrMore<Tensor>>("stop_gradients")?.map_or(Vec::new(), |stops| stops.0);
    let is_list = c.raw("y").is_some_and(|y| y.is_array() && !tensors_in(y).is_empty());
    let ys = if is_list { c.tensors("y")? } else { vec![c.tensor("y")?] };

    let first_id = c.graph().next_id();
    for y in &ys {
        graph::check_differentiable(y, &xs.leaves)?;
    }
    let ys = Tree { structure: Structure::Array(vec![Structure::Leaf; ys.len()]), leaves: ys };
    let weights = given_gradients(c, &c.get("grad_ys")?, "`grad_ys`", &ys)?;
    let seeds = or_filled(weights, &ys.leaves, 1)?;
    let gradients = graph::pull_back_all(&ys.leaves, seeds, &xs.leaves, &stops)?;
    warn_if_none(c, "gradients", "xs", &ys.leaves[0], &gradients);
    let gradients = or_filled(gradients, &xs.leaves, 0)?;
    c.graph().loops.note_gradient(c.graph(), first_id);
    c.label_tree(&xs.structure, gradients)
}

/// Each tensor that is missing becomes one like its match in `likes`, filled with a number.
fn or_filled(tensors: Vec<Option<Tensor>>, likes: &[Tensor], number: i64) -> Result<Vec<Tensor>> {
    tensors
        .into_iter()
        .zip(likes)
        .map(|(tensor, like)| tensor.map_or_else(|| like.full_like(number), Ok))
        .collect()
}

/// The gradients that a script gives for the leaves of `tree`, each in its leaf's shape and dtype, or `None` for `()`.
fn given_gradients(c: &Call, given: &Dynamic, name: &str, tree: &Tree) -> Result<Vec<Option<Tensor>>> {
    let parts = match &tree.leaves[..] {
        // A single one may come with or without an array around it.
        [leaf] if !given.is_map() => {
            let has_one_row = leaf.shape.extent(0).ok() == Some(Some(1));
            let is_listed = |[item]: &[Dynamic; 1]| !has_one_row || item.is_unit() || item.is::<Tensor>();
            Some(c.read(given)?.filter(is_listed).map_or_else(|| vec![given.clone()], Vec::from))
        }
        _ => tree.structure.parts_of(given),
    };
    let Some(parts) = parts else {
        bail!("{name} must have a tensor or () for each tensor of {tree}, but is {}", describe(given))
    };
    let fitted = |(part, leaf): (&Dynamic, &Tensor)| {
        if part.is_unit() {
            return Ok(None);
        }
        let Some(gradient) = c.read::<Tensor>(part)? else {
            bail!("{name} must hold tensors, not {}", describe(part))
        };
        let is_number = gradient.plain().is_some_and(|plain| plain.dims().is_empty());
        if !is_number && !gradient.shape.may_equal(&leaf.shape) {
            bail!(
                "{name} has the shape {} for `{}`, of the shape {}",
                gradient.shape,
                leaf.name(),
                leaf.shape
            );
        }
        gradient.cast(leaf.dtype)?.broadcast_to(&leaf.extents()).map(Some)
    };
    parts.iter().zip(&tree.leaves).map(fitted).collect()
}

fn warn_if_none(c: &Call, function: &str, sources: &str, y: &Tensor, results: &[Option<Tensor>]) {
    if results.is_empty() || results.iter().any(Option::is_some) {
        return;
    }
    c.runtime().warn_of_line(
        "no gradient",
        format_args!(
            "{function}: `{}` depends on none of `{sources}`, so they are all zeros; a result of `eval` has \
             no history, and a name that is rebound stands for a new tensor",
            y.name()
        ),
    );
}

/// With zeros where `y` does not depend on one of `xs`.
fn or_zero_blocks(jacobians: Vec<Option<Tensor>>, y: &Tensor, xs: &[Tensor]) -> Result<Vec<Tensor>> {
    let zeros = |x: &Tensor| x.zero_scalar()?.broadcast_to(&[y.extents(), x.extents()].concat());
    jacobians.into_iter().zip(xs).map(|(jacobian, x)| jacobian.map_or_else(|| zeros(x), Ok)).collect()
}

fn jacobian(c: &Call) -> Result<Dynamic> {
    let y = c.tensor("y")?;
    let xs = sources(c, "x")?;
    let jacobians = graph::jacobians(&y, &xs.leaves)?;
    warn_if_none(c, "jacobian", "x", &y, &jacobians);
    c.label_tree(&xs.structure, or_zero_blocks(jacobians, &y, &xs.leaves)?)
}

fn hessian(c: &Call) -> Result<Dynamic> {
    let y = c.tensor("y")?;
    let Tree { structure, leaves: xs } = sources(c, "x")?;
    if let Some(x) = xs.iter().find(|x| x.dtype.is_complex()) {
        bail!("`{}` is complex; differentiate toward its real and imaginary parts", x.name());
    }
    let gradients = graph::gradients(&y, &xs)?;
    warn_if_none(c, "hessian", "x", &y, &gradients);
    let mut blocks = Vec::new();
    for (gradient, x) in gradients.iter().zip(&xs) {
        let row = match gradient {
            Some(gradient) => graph::jacobians(gradient, &xs)?,
            None => vec![None; xs.len()],
        };
        blocks.extend(or_zero_blocks(row, x, &xs)?);
    }
    c.label_tree(&structure.with_leaves(&structure), blocks)
}

fn custom_gradient(c: &Call) -> Result<Dynamic> {
    let y = c.tensor("y")?;
    let inputs = sources(c, "inputs")?;
    if !y.dtype.is_inexact() {
        bail!("only floats have gradients, and `{}` holds {} values", y.name(), y.dtype);
    }
    let cotangent = y.cotangent_toward(&inputs.leaves)?;
    let result = c.invoke_lazily("rule", vec![Dynamic::from(cotangent.clone())])?;
    let gradients = given_gradients(c, &result, "the closure's result", &inputs)?;
    let pair = |(input, gradient): (Tensor, Option<Tensor>)| Some((input, gradient?));
    let pairs: Vec<_> = inputs.leaves.into_iter().zip(gradients).filter_map(pair).collect();
    c.label(y.with_custom_gradient(&cotangent, &pairs)?).map(Dynamic::from)
}

fn vmap(c: &Call) -> Result<Dynamic> {
    let mut args = arguments(c)?;
    let axes = axes(c, args.len())?;
    let first_id = c.graph().next_id();

    let mut batches = Vec::new();
    let mut stand_ins = Vec::new();
    for (position, (arg, axis)) in args.iter_mut().zip(axes).enumerate() {
        let Some(axis) = axis else { continue };
        let name = format!("args[{position}]");
        let tree = Tree::flatten(arg, &format!("`{name}`"), PlainArrays::AreTensors, c.runtime())?;
        let first = stand_ins.len();
        for (leaf, path) in tree.leaves.iter().zip(tree.structure.paths(&name)) {
            let examples = examples_first(leaf, axis, &path)?;
            let shape: Shape =
                examples.shape.extents().expect("it has a rank")[1..].iter().copied().collect();
            stand_ins.push(c.graph().stand_in(examples.dtype, shape));
            batches.push((examples, path));
        }
        *arg = tree.structure.rebuild(&mut stand_ins[first..].iter().cloned());
        c.note_operands(&tree.leaves);
    }
    let batch = Batch { extent: common_extent(&batches)?, first_id };

    let result = c.invoke_lazily("body", args)?;
    let result = Tree::flatten(&result, "the closure's result", PlainArrays::AreStates, c.runtime())?;
    let mut inputs = Vec::new();
    for (stand_in, (examples, _)) in stand_ins.into_iter().zip(batches) {
        // An extent that is unknown now is checked by the run.
        let mut extents = examples.extents();
        extents[0] = batch.extent.clone();
        inputs.push((stand_in, Mapped::batched(examples.reshape(&extents)?)));
    }
    let outputs = batch.apply(&result.leaves, &inputs)?;
    c.label_tree(&result.structure, outputs.iter().map(|output| batch.stack(output)).collect::<Result<_>>()?)
}

/// A single argument needs no array around it, unless it is an array of arrays or of tensors.
fn arguments(c: &Call) -> Result<Vec<Dynamic>> {
    let args: Dynamic = c.get("args")?;
    let is_number = |item: &Dynamic| item.is_int() || item.is_float() || item.is_bool();
    let list =
        c.read::<Vec<Dynamic>>(&args)?.filter(|items| items.is_empty() || !items.iter().all(is_number));
    Ok(list.unwrap_or_else(|| vec![args]))
}

/// For each argument, the axis of its examples, or `None` if they all share it.
fn axes(c: &Call, count: usize) -> Result<Vec<Option<isize>>> {
    let given = c.get_or("axes", Dynamic::ZERO)?;
    let axes = c.read::<Vec<Dynamic>>(&given)?.unwrap_or_else(|| vec![given; count]);
    if axes.len() != count {
        bail!("`axes` has {} items, but there are {count} arguments", axes.len());
    }
    let read = |axis: &Dynamic| match c.read::<isize>(axis)? {
        None if !axis.is_unit() => bail!("each of `axes` must be an integer or (), not {}", describe(axis)),
        axis => Ok(axis),
    };
    axes.iter().map(read).collect()
}

fn examples_first(leaf: &Tensor, axis: isize, path: &str) -> Result<Tensor> {
    if resolve_axis(axis, leaf.rank()?).is_err() {
        bail!(
            "`{path}` is {}, which has no axis {axis} to map over; give () in `axes` for an argument that all \
             examples share",
            leaf.type_name()
        );
    }
    move_axes(&leaf.cast(leaf.dtype)?, &[axis], &[0])
}

/// The number of examples, from tensors that have them along their first axes, each with its path.
fn common_extent(batches: &[(Tensor, String)]) -> Result<Extent<Tensor>> {
    let Some((first, _)) = batches.first() else { bail!("there must be at least one tensor to map over") };
    let mut known = batches.iter().filter_map(|(examples, path)| Some((examples.extent(0).ok()?, path)));
    let Some((count, path)) = known.next() else { return Ok(first.extent_along(0, 0)) };
    if let Some((other_count, other_path)) = known.find(|(other, _)| *other != count) {
        bail!("`{path}` has {count} examples, but `{other_path}` has {other_count}");
    }
    Ok(Extent::Fixed(count))
}
