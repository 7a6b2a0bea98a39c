//! The layers of neural networks: activations, normalisations and losses.

use rhai::Dynamic;

use super::elementwise::unary;
use super::random::seed;
use super::reductions::{along_axis, axes};
use crate::error::{Result, bail};
use crate::graph::{Tensor, Unary};
use crate::ops::embedding::{self, Partition};
use crate::ops::normalisation::{self, Batch};
use crate::ops::reduce::Reducer;
use crate::ops::{attention, nn, rotary, slicing};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, maths, op};
use crate::session::Feed;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    maths("relu(t)",
        "`maximum(t, 0)`, with gradient 0 at 0.",
        "relu([-1.0, 2.0]) => [0.0, 2.0]",
        |c| unary(c, Unary::Relu)),
    maths("relu6(t)",
        "`relu`, capped at 6.",
        "relu6([-1.0, 9.0]) => [0.0, 6.0]",
        |c| nn::relu6(&c.tensor("t")?)),
    maths("leaky_relu(t, slope?)",
        "`t` where it is positive, and `slope` (0.2) times `t` elsewhere.",
        "leaky_relu([-1.0, 2.0], 0.1) => [-0.1, 2.0]",
        leaky_relu),
    maths("elu(t, alpha?)",
        "`t` where it is positive, and `alpha` (1) times `exp(t) - 1` elsewhere.",
        "elu([-1.0, 2.0]) => [-0.632121, 2.0]",
        elu),
    maths("sigmoid(t)", "`1 / (1 + exp(-t))`.", "sigmoid([0]) => [0.5]", |c| unary(c, Unary::Sigmoid)),
    maths("softplus(t)",
        "`log(1 + exp(t))`, without overflow.",
        "softplus([0, 100]) => [0.693147, 100.0]",
        |c| unary(c, Unary::Softplus)),
    maths("silu(t)", "`t * sigmoid(t)`.", "silu([1]) => [0.731059]", |c| nn::silu(&c.tensor("t")?)),
    maths("gelu(t, #{approximate})",
        "`t` times the normal distribution function: exact, or by the tanh formula.",
        "gelu([1]) => [0.841345]",
        |c| nn::gelu(&c.tensor("t")?, c.get_or("approximate", false)?)),
    op("softmax(t, axis?)",
        "Probabilities along an axis (the last).",
        "softmax([1000, 1000]) => [0.5, 0.5]",
        |c| along_axis(c, -1, |t, axis| nn::softmax(t, &Reducer::along(&[axis])))),
    op("log_softmax(t, axis?)",
        "The logarithm of `softmax`, without underflow.",
        "log_softmax([0, 200]) => [-200.0, 0.0]",
        |c| along_axis(c, -1, |t, axis| nn::log_softmax(t, &Reducer::along(&[axis])))),
    op("bias_add(t, bias)",
        "Adds a vector along the last axis.",
        "bias_add([[1, 2]], [10, 20]) => [[11, 22]]",
        |c| nn::bias_add(&c.tensor("t")?, &c.tensor("bias")?)),
    op("dropout(t, rate, #{training, seed})",
        "Zeros each element with probability `rate`, and scales the others up to match. `training` may be a \
         tensor.",
        "dropout([1.0, 2.0], 0.5, #{training: false}) => [1.0, 2.0]",
        dropout),
    op("embedding_lookup(table, ids, #{partition_strategy})",
        "The rows of a table for some ids. With a `partition_strategy`, `table` is an array of shards: under \"mod\" \
         they take the ids in turn, and under \"div\" each has a run of them. Shards differ by one row at most, and \
         the longer ones come first.",
        "embedding_lookup([[1, 2], [3, 4]], [1]) => [[3, 4]]",
        embedding_lookup),
    op("layer_norm(t, scale?, bias?, #{epsilon, axis})",
        "Brings the last axis to mean 0 and variance 1, then scales and shifts. `epsilon` is 1e-5.",
        "layer_norm([10, 30]) => [-1.0, 1.0]",
        layer_norm),
    op("rms_norm(t, scale?, #{epsilon})",
        "`t / sqrt(mean(t ** 2) + epsilon) * scale`, with the mean along the last axis. `epsilon` is 1e-5.",
        "rms_norm([10, -70], 5) => [1.0, -7.0]",
        rms_norm),
    op("group_norm(t, groups, scale?, bias?, #{epsilon})",
        "Splits the channels of `[batch, …, channels]` into groups, brings each group of each example to mean 0 and \
         variance 1, then scales and shifts each channel. `epsilon` is 1e-5.",
        "group_norm([[10, 30, 8, 2]], 2) => [[-1.0, 1.0, 1.0, -1.0]]",
        group_norm),
    op("batch_norm(t, mean, variance, scale?, bias?, #{epsilon, training, momentum})",
        "Normalises by the given statistics, then scales and shifts. `epsilon` is 1e-5. If `training`, which may be a \
         tensor, it uses the batch's own moments for each channel of the last axis. A run that computes it or its \
         gradient then moves the variables `mean` and `variance` toward those by the share `momentum` (0.1), as \
         PyTorch does.",
        "batch_norm([30], 10, 100, 3, 1) => [7.0]",
        batch_norm),
    op("attention(q, k, v, #{causal, mask, bias, scale, length, dropout, seed})",
        "`softmax(q @ k.mT * scale + bias) @ v` on `[…, heads, length, depth]`, with no stored scores. `k` and `v` \
         may have fewer heads. `scale` is `1 / sqrt(depth)`, `causal` aligns the last query with the last key, \
         `mask` is true where a key is seen, and only the first `length` keys count. A row that sees no key gives \
         zeros.",
        "attention([[0], [0]], [[1], [2]], [[10], [30]], #{causal: true}) => [[10.0], [20.0]]",
        attention),
    op("rope(t, positions, #{base, frequencies, interleaved})",
        "Rotary position embedding of `[…, length, depth]`: turns pair `i` of each row by its position times \
         `base ** (-2 * i / depth)`, or times `frequencies[i]`. `base` is 10000, and `positions` broadcasts to \
         `[…, length]`. A pair is a channel from each half, or two neighbours if `interleaved`.",
        "rope([[1, 0], [1, 0]], [0, 1]) => [[1.0, 0.0], [0.540302, 0.841471]]",
        rope),
    op("softmax_cross_entropy(logits, labels)",
        "The loss against probabilities, along the last axis.",
        "softmax_cross_entropy([0, 0], [1, 0]) => 0.693147",
        |c| nn::softmax_cross_entropy(&c.tensor("logits")?, &c.tensor("labels")?)),
    op("sparse_softmax_cross_entropy(logits, classes, #{ignore_index, label_smoothing})",
        "The loss against class numbers, along the last axis. A row whose class is `ignore_index` gives 0. \
         `label_smoothing` is the share of each label that is spread evenly over all classes.",
        "sparse_softmax_cross_entropy([[0, 0]], [1]) => [0.693147]",
        sparse_softmax_cross_entropy),
    op("sigmoid_cross_entropy(logits, labels)",
        "The loss of each element against a probability.",
        "sigmoid_cross_entropy([0], [1]) => [0.693147]",
        |c| nn::sigmoid_cross_entropy(&c.tensor("logits")?, &c.tensor("labels")?)),
];

/// An optional tensor of a layer, which a misspelt map key would drop in silence.
fn layer_tensor(c: &Call, name: &str) -> Result<Option<Tensor>> {
    c.warn_of_stray_unit(name);
    c.optional_tensor(name)
}

fn leaky_relu(c: &Call) -> Result<Tensor> {
    c.warn_of_stray_unit("slope");
    nn::leaky_relu(&c.tensor("t")?, &c.tensor_or("slope", 0.2)?)
}

fn elu(c: &Call) -> Result<Tensor> {
    c.warn_of_stray_unit("alpha");
    nn::elu(&c.tensor("t")?, &c.tensor_or("alpha", 1.0)?)
}

fn embedding_lookup(c: &Call) -> Result<Tensor> {
    let partition = match c.optional::<String>("partition_strategy")?.as_deref() {
        Some("mod") => Partition::Mod,
        Some("div") => Partition::Div,
        Some(other) => bail!("unknown partition_strategy \"{other}\"; it is mod or div"),
        None => {
            warn_of_shards(c)?;
            return slicing::gather(&c.tensor("table")?, &c.tensor("ids")?, 0);
        }
    };
    let is_array = c.raw("table").is_some_and(Dynamic::is_array);
    let shards = if is_array { c.tensors("table")? } else { vec![c.tensor("table")?] };
    embedding::sharded_lookup(&shards, &c.tensor("ids")?, partition)
}

/// TensorFlow would read an array of matrices as shards.
fn warn_of_shards(c: &Call) -> Result<()> {
    let members = c.raw("table").and_then(Dynamic::read_lock::<rhai::Array>);
    let Some(first) = members.as_ref().and_then(|members| members.first()) else { return Ok(()) };
    if c.read::<Tensor>(first)?.is_some_and(|first| first.shape.rank() >= Some(2)) {
        c.runtime().warn_of_line(
            "shards",
            format_args!(
                "embedding_lookup: an array of matrices is one table, whose rows are those matrices; give a \
                 `partition_strategy` if they are shards, or else `stack` them"
            ),
        );
    }
    Ok(())
}

fn sparse_softmax_cross_entropy(c: &Call) -> Result<Tensor> {
    let logits = c.tensor("logits")?;
    let classes = c.tensor("classes")?;
    let smoothing = c.get_or("label_smoothing", 0.0)?;
    nn::sparse_softmax_cross_entropy(&logits, &classes, c.optional("ignore_index")?, smoothing)
}

fn dropout(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let rate = c.tensor("rate")?;
    let training = layer_tensor(c, "training")?;
    nn::dropout(&t, &rate, training.as_ref(), seed(c)?)
}

fn attention(c: &Call) -> Result<Tensor> {
    let options = attention::Options {
        softcap: None,
        is_causal: c.get_or("causal", false)?,
        mask: layer_tensor(c, "mask")?,
        bias: layer_tensor(c, "bias")?,
        scale: layer_tensor(c, "scale")?,
        length: layer_tensor(c, "length")?,
        dropout: layer_tensor(c, "dropout")?,
        seed: seed(c)?,
    };
    attention::attention(&c.tensor("q")?, &c.tensor("k")?, &c.tensor("v")?, options)
}

fn layer_norm(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let over = Reducer::along(&axes(c)?.unwrap_or(vec![-1]));
    let scale = layer_tensor(c, "scale")?;
    let bias = layer_tensor(c, "bias")?;
    normalisation::layer_norm(&t, scale.as_ref(), bias.as_ref(), &over, c.get_or("epsilon", 1e-5)?)
}

fn rms_norm(c: &Call) -> Result<Tensor> {
    normalisation::rms_norm(&c.tensor("t")?, layer_tensor(c, "scale")?.as_ref(), c.get_or("epsilon", 1e-5)?)
}

fn group_norm(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let scale = layer_tensor(c, "scale")?;
    let bias = layer_tensor(c, "bias")?;
    normalisation::group_norm(&t, c.get("groups")?, scale.as_ref(), bias.as_ref(), c.get_or("epsilon", 1e-5)?)
}

fn batch_norm(c: &Call) -> Result<Tensor> {
    c.warn_of_stray_unit("training");
    let is_training = c.raw("training").is_some_and(|flag| !flag.is_unit() && flag.as_bool() != Ok(false));
    if is_training {
        return batch_norm_in_training(c);
    }
    let t = c.tensor("t")?;
    let mean = c.tensor("mean")?;
    let variance = c.tensor("variance")?;
    let scale = layer_tensor(c, "scale")?;
    let bias = layer_tensor(c, "bias")?;
    normalisation::batch_norm(
        &t,
        [&mean, &variance],
        scale.as_ref(),
        bias.as_ref(),
        c.get_or("epsilon", 1e-5)?,
    )
}

fn batch_norm_in_training(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let running = [layer_tensor(c, "mean")?, layer_tensor(c, "variance")?];
    let scale = layer_tensor(c, "scale")?;
    let bias = layer_tensor(c, "bias")?;
    let epsilon = c.get_or("epsilon", 1e-5)?;
    let batch = Batch::new(&t, epsilon)?;
    let (mean, variance) = match &running {
        [Some(mean), Some(variance)] => (mean, variance),
        [None, None] => return batch.normalise(scale.as_ref(), bias.as_ref(), None),
        _ => bail!("give both `mean` and `variance`, or () for both"),
    };
    let is_fixed = c.raw("training").is_some_and(Dynamic::is_bool);
    let flag = if is_fixed { None } else { Some(c.tensor("training")?.reshape(&[])?) };
    let update = batch.update([mean, variance], c.get_or("momentum", 0.1)?, flag.as_ref())?;

    // In eager mode the update runs now, and a later gradient must not repeat it.
    let is_eager = c.graph().context().is_eager;
    let mut result = batch.normalise(scale.as_ref(), bias.as_ref(), (!is_eager).then(|| update.clone()))?;
    if let Some(flag) = flag {
        let running = [&mean.stop_gradient()?, &variance.stop_gradient()?];
        let predicting = normalisation::batch_norm(&t, running, scale.as_ref(), bias.as_ref(), epsilon)?;
        result = flag.select(&result, predicting)?;
    }
    if is_eager {
        c.runtime().session.run(&[update], &Feed::new())?;
    }
    Ok(result)
}

fn rope(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let positions = c.tensor("positions")?;
    let frequencies = match layer_tensor(c, "frequencies")? {
        Some(given) => given,
        None => rotary::frequencies(&t, c.get_or("base", 10_000.0)?)?,
    };
    rotary::rope(&t, &positions, &frequencies, c.get_or("interleaved", false)?)
}
