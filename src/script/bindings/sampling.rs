//! Random draws from among a tensor's rows, or from given probabilities.

use rhai::Dynamic;

use super::random::{FixedDraw, draw_once, seed};
use crate::array::{DType, Dims, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor};
use crate::ops::nn::softmax;
use crate::ops::random::{Sampler, pick_by_weight};
use crate::ops::reduce::{Reducer, top_k};
use crate::ops::sampling;
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("shuffle(t, #{seed})",
        "The rows of `t`, in an order that is drawn once.",
        "sort(shuffle([3, 1, 2])) => [1, 2, 3]",
        shuffle),
    op("choice(t, count?, #{replace, p, seed})",
        "One fixed draw of a row of `t`, or of `count` rows. A plain integer stands for the integers below \
         it. Rows may repeat unless `replace` is false, and `p` gives their probabilities.",
        "choice([5, 6, 7], 2, #{p: [0, 1, 0]}) => [6, 6]",
        choice),
    op("multinomial(logits, count, #{seed})",
        "For each row of logits, `count` classes with the probabilities `softmax(logits)`, drawn anew on \
         every run.",
        "multinomial([[-inf, 0.0]], 3) => [[1, 1, 1]]",
        multinomial),
    op("sample(logits, #{temperature, top_k, top_p, seed})",
        "One class for each row of logits, drawn anew on every run from `softmax(logits / temperature)`. Only \
         the `top_k` likeliest count, and of those the fewest whose share reaches `top_p`. `temperature` is 1, \
         and may be a tensor; 0 takes the likeliest class.",
        "sample([[0, 1, 9], [9, 1, 0]], #{temperature: 0.7, top_p: 0.9}) => [2, 0]",
        sample),
];

fn draw(c: &Call, kind: FixedDraw, count: usize, dtype: DType) -> Result<Tensor> {
    draw_once(c, kind, Dims::from_slice(&[count]), dtype, seed(c)?)
}

fn shuffle(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    t.gather(&draw(c, FixedDraw::Permutation, t.extent(0)?, DType::I64)?, 0, false)
}

fn choice(c: &Call) -> Result<Tensor> {
    let rows = if c.raw("t").is_some_and(Dynamic::is_int) { None } else { Some(c.tensor("t")?) };
    let len = rows.as_ref().map_or_else(|| c.get("t"), |rows| rows.extent(0))?;
    let count = c.optional("count")?;
    let mut positions = chosen_positions(c, len, count.unwrap_or(1))?;
    if count.is_none() {
        positions = positions.reshape(&[])?;
    }
    rows.map_or(Ok(positions.clone()), |rows| rows.gather(&positions, 0, false))
}

fn chosen_positions(c: &Call, len: usize, count: usize) -> Result<Tensor> {
    let may_repeat = c.get_or("replace", true)?;
    if len == 0 || (count > len && !may_repeat) {
        bail!("{count} cannot be drawn from {len}{}", if may_repeat { "" } else { " without replacement" });
    }
    let Some(weights) = c.optional_tensor("p")? else {
        return match may_repeat {
            true => draw(c, FixedDraw::Integers([0, len as i64]), count, DType::I64),
            false => draw(c, FixedDraw::Permutation, len, DType::I64)?.narrow(0, None, Some(count as isize)),
        };
    };
    if weights.shape.dims().is_none_or(|dims| dims[..] != [len]) {
        bail!("`p` must have a probability for each of the {len} rows, not the shape {}", weights.shape);
    }
    let weights = weights.upcast()?;
    if may_repeat {
        return pick_by_weight(&weights, &draw(c, FixedDraw::Uniform, count, weights.dtype)?);
    }
    // Each row's exponential clock runs at its weight, and the first to ring are drawn.
    let speeds = weights.div(draw(c, FixedDraw::Uniform, len, weights.dtype)?.rsub(1)?.log()?.abs()?)?;
    let is_possible = weights.greater(0)?;
    let positions = top_k(&is_possible.select(&speeds, -1)?, count)?.remove(1);
    let are_enough = Reducer::default()
        .sum(&is_possible)?
        .greater_equal(c.graph().argument(DType::I64, Scalar::Int(count as i128))?)?;
    let is_proper = are_enough.and(Reducer::default().all(&weights.greater_equal(0)?)?)?;
    positions
        .guard(&is_proper, format!("choice: `p` must have {count} probabilities above 0, and none below"))
}

fn multinomial(c: &Call) -> Result<Tensor> {
    let logits = c.tensor("logits")?.upcast()?;
    let mut shape = logits.extents();
    if logits.rank()? == 0 {
        bail!("the logits must be a vector or a stack of them, not a scalar");
    }
    shape.pop();
    shape.push(Extent::Fixed(c.get("count")?));
    let sampler = Sampler { key: c.graph().random_key(seed(c)?)?, shape, dtype: logits.dtype };
    pick_by_weight(&softmax(&logits, &Reducer::along(&[-1]))?, &sampler.standard_uniform()?)
}

fn sample(c: &Call) -> Result<Tensor> {
    let logits = c.tensor("logits")?;
    let options = sampling::Options {
        temperature: c.tensor_or("temperature", 1.0)?,
        top_k: c.get_or("top_k", 0)?,
        top_p: c.get_or("top_p", 1.0)?,
        seed: seed(c)?,
    };
    sampling::sample(&logits, &options)
}
