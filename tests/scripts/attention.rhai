// Fused attention against the same formula in float64, op by op on the host. Passes on every device.
//   attention.rhai [EVERY [FIRST]]   takes only every EVERYth case, since a device must build kernels for each.
let every = parse_int(ARGS.get(0) ?? "1");
let first = parse_int(ARGS.get(1) ?? "0");

fn data(shape, dtype) { variable(randn(shape).cast(dtype)) }

// `q`, `k` and `v`. `heads` are the batch axes of the queries, and `groups` those of the keys.
fn inputs(heads, groups, queries, keys, depths, dtype) {
    [data(heads + [queries, depths[0]], dtype), data(groups + [keys, depths[0]], dtype), data(groups + [keys, depths[-1]], dtype)]
}
fn inputs(queries, keys, depth, dtype) { inputs([2], [2], queries, keys, [depth], dtype) }

fn with_gradients(formula, inputs, weights) {
    let y = formula.call(inputs[0], inputs[1], inputs[2]);
    [y] + gradients(y * weights.cast(y.dtype), inputs)
}

// The errors of sums are in proportion to their largest terms, so a whole tensor has one tolerance.
fn agree(got, want) {
    let tolerance = switch got.dtype { "float32" => 2e-5, "float16" => 3e-3, "bfloat16" => 2e-2 };
    with_device("/cpu:0", || {
        let largest = max(where(is_finite(want), abs(want), 0)).item();
        assert_close(got.cast("float64"), want, #{rtol: 0, atol: tolerance * max(largest, 0.1)});
    });
}

// `results` is 4 to compare the output and all three gradients, or 1 for the output alone.
fn check(inputs, formula, results) {
    let weights = data(formula.call(inputs[0], inputs[1], inputs[2]).shape, inputs[0].dtype);
    let fused = session(#{profile: true});
    let got = fused.run(with_gradients(formula, inputs, weights).extract(0, results));
    if !fused.profile().some(|kernel| kernel.kind == "attention") { throw "it is not fused"; }

    let wide = inputs.map(|input| input.cast("float64"));
    let reference = session(#{evaluators: ["native"], fuse: false});
    let want = reference.run(with_gradients(formula, wide, weights).extract(0, results));
    for at in 0..results {
        try { agree(got[at], want[at]); } catch (error) { throw `${["y", "dq", "dk", "dv"][at]}: ${error}`; }
    }
}
fn check(inputs, formula) { check(inputs, formula, 4) }

fn scores(q, k) { q @ k.mT / sqrt(q.shape[-1]) }

// How far each key lies before each query.
fn distances(q, k) { arange(q.shape[-2])[:, None] - arange(k.shape[-2]) }

fn causal(q, k, v) { attention(q, k, v, #{causal: true}) }
fn plain_causal(q, k, v) { softmax(where(distances(q, k) >= 0, scores(q, k), -inf)) @ v }

// The inputs, with one element of one of them replaced.
fn poisoned(inputs, which, row, value) {
    let input = inputs[which].eval();
    input[0, row, 3] = value;
    inputs[which] = variable(input);
    inputs
}

set_random_seed(0);
let cases = [];

// Dtypes, depths and lengths.
for dtype in ["float32", "bfloat16", "float16"] {
    cases.push([`causal ${dtype}`, || check(inputs(197, 197, 64, dtype), plain_causal)]);
    cases.push([`whole tiles ${dtype}`, || check(inputs(128, 256, 128, dtype), |q, k, v| attention(q, k, v))]);
    cases.push([`decoding ${dtype}`, || check(inputs([4], [2], 1, 9001, [32], dtype), causal)]);
}
for size in [[1, 16, 16], [5, 300, 1], [65, 17, 24], [130, 67, 80], [33, 129, 200], [70, 70, 256]] {
    for dtype in ["float32", "bfloat16"] {
        cases.push([`${size} ${dtype}`, || check(inputs(size[0], size[1], size[2], dtype), causal)]);
    }
}
cases.push(["other value depth", || check(inputs([], [], 90, 140, [48, 20], "float32"), causal)]);
cases.push(["many queries, few keys", || check(inputs([], [], 2500, 20, [16], "float32"), |q, k, v| attention(q, k, v))]);

// Heads.
cases.push(["grouped heads", || check(inputs([2, 6], [2, 2], 70, 150, [32], "bfloat16"), causal)]);
cases.push(["one key head", || check(inputs([2, 3], [2, 1], 40, 40, [16], "float32"), plain_causal)]);
cases.push(["keys without a batch", || check(inputs([3], [], 40, 50, [16], "float32"), |q, k, v| softmax(q @ k.T) @ v)]);
cases.push(["queries without a batch", || check(inputs([], [3], 40, 50, [16], "float32"), |q, k, v| softmax(q @ k.mT) @ v)]);
cases.push(["heads of one matrix", || check(inputs(150, 150, 96, "bfloat16"), |q, k, v| {
    let [q, k, v] = [q, k, v].map(|x| x.reshape(2, 150, 3, 32).transpose(0, 2, 1, 3));
    plain_causal(q, k, v).transpose(0, 2, 1, 3).reshape(2, 150, 96)
})]);
cases.push(["odd views", || check(inputs(50, 50, 50, "float16"), |q, k, v| plain_causal(q[..., 1:], k[:, ::-1, 1:], v.mT))]);

// Formulas, written plainly.
let slopes = [[[0.5]], [[0.03]]];
let formulas = #{
    window: |q, k, v| softmax(where((distances(q, k) >= 0) & (distances(q, k) < 70), scores(q, k), -inf)) @ v,
    alibi: |q, k, v| softmax(scores(q, k) - (constant(slopes) * abs(distances(q, k))).cast(q.dtype)) @ v,
    tanh_cap: |q, k, v| softmax(where(distances(q, k) < 0, -inf, 2 * tanh(scores(q, k) / 2))) @ v,
    added_mask: |q, k, v| softmax(scores(q, k) + triu(fill([200, 200], -inf), 1).cast(q.dtype)) @ v,
    finite_fill: |q, k, v| softmax(where(distances(q, k) > 0, scores(q, k), -1e4)) @ v,
    with_gaps: |q, k, v| softmax(where(distances(q, k) % 3 == 0, scores(q, k), -inf)) @ v,
    wide_softmax: |q, k, v| softmax(scores(q, k).cast(promoted(q))).cast(v.dtype) @ v,
    by_einsum: |q, k, v| einsum("hqk,hkd->hqd", [softmax(einsum("hqd,hkd->hqk", [q, k]) * 0.2), v]),
    by_hand: |q, k, v| {
        let s = scores(q, k);
        let e = exp(s - max(s, #{axis: -1, keepdims: true}));
        (e / sum(e, #{axis: -1, keepdims: true})) @ v
    },
};
fn promoted(x) { if x.dtype == "float64" { "float64" } else { "float32" } }
for (name, at) in formulas.keys() {
    cases.push([name, || check(inputs(200, 200, 32, ["float32", "bfloat16"][at % 2]), formulas[name])]);
}

// Options.
let mask = variable(rand([2, 70, 260]) < arange(70)[:, None] / 70);
let bias = variable(randn([2, 1, 260]), #{trainable: false});
let kept = variable((rand([2, 70, 260]) < 0.7) / 0.7, #{trainable: false});
for dtype in ["float32", "bfloat16"] {
    let with_options = |options| check(inputs(70, 260, 16, dtype), |q, k, v| attention(q, k, v, options));
    cases.push([`empty rows ${dtype}`, || with_options.call(#{mask: mask, bias: bias, scale: -0.3})]);
    cases.push([`length ${dtype}`, || with_options.call(#{length: variable(33), causal: true})]);
    cases.push([`gain ${dtype}`, || check(inputs(70, 260, 16, dtype), |q, k, v| (softmax(scores(q, k)) * kept.cast(q.dtype)) @ v)]);
}
cases.push(["no keys count", || check(inputs(3, 9000, 16, "float32"), |q, k, v| attention(q, k, v, #{length: 0}))]);

// Extremes.
for dtype in ["float32", "bfloat16"] {
    let usual = || inputs(150, 150, 16, dtype);
    cases.push([`plain empty rows ${dtype}`, || check(usual.call(), |q, k, v| softmax(where(distances(q, k) > 5, scores(q, k), -inf)) @ v, 1)]);
    cases.push([`huge scores ${dtype}`, || check(usual.call(), |q, k, v| attention(q, k, v, #{scale: 1e30}), 1)]);
    cases.push([`NaN query ${dtype}`, || check(poisoned(usual.call(), 0, 77, nan), plain_causal, 1)]);
    cases.push([`NaN key ${dtype}`, || check(poisoned(usual.call(), 1, 77, nan), causal, 1)]);
    cases.push([`infinite key ${dtype}`, || check(poisoned(usual.call(), 1, 140, inf), causal, 1)]);
    cases.push([`NaN value ${dtype}`, || check(poisoned(usual.call(), 2, 77, nan), |q, k, v| attention(q, k, v), 1)]);
}

// A few queries, for which the host has a pass of its own.
let few = |dtype| inputs([2], [2], 3, 260, [16, 80], dtype);
let few_options = #{mask: mask[:, :3], bias: bias, scale: -0.3};
cases.push(["few, options", || check(few.call("float32"), |q, k, v| attention(q, k, v, few_options))]);
cases.push(["few, gain", || check(few.call("float16"), |q, k, v| (softmax(scores(q, k)) * kept[:, :3].cast(q.dtype)) @ v)]);
cases.push(["few, alibi", || check(few.call("bfloat16"), formulas.alibi)]);
cases.push(["few, huge scores", || check(few.call("float32"), |q, k, v| attention(q, k, v, #{scale: 1e30}), 1)]);
cases.push(["few, NaN key", || check(poisoned(few.call("float32"), 1, 259, nan), causal, 1)]);

let failures = [];
for at in range(first, cases.len(), every) {
    let [label, action] = cases[at];
    try { action.call(); } catch (error) { failures.push(`${at}, ${label}: ${error}`); }
}
if !failures.is_empty() { throw failures.reduce(|text, failure| `${text}${"\n"}${failure}`, ""); }
print("attention: ok");
