// The steps of a decoder, whose norms and cache updates fuse into its products, against the unfused host in float64.
// Arguments: the dtype of the matrices, or a block type; their rows and columns; and the most launches that a step may take.
import "check" as check;

let kind = ARGS[0];
let [rows, columns, max_launches] = ARGS.extract(1).map(|word| parse_int(word));
set_random_seed(0);

fn matrix(shape, kind) {
    let values = randn(shape) / sqrt(shape[1]);
    if kind.starts_with("q") { quantize(values, kind) } else { values.cast(kind).eval() }
}

// Gives the results, and the caches' new values.
fn step(x, weights, scale, caches, at) {
    let [gate, up, keys, values] = weights;
    let h = rms_norm(x, scale);
    let [low, high] = split((h @ keys.T).reshape([2, 1, -1]), 2, -1);
    let fresh = [concat([low - high, high + low], -1), (h @ values.T + 1).reshape([2, 1, -1])];
    let updated = [0, 1].map(|i| update_slice(caches[i], fresh[i], [0, at, 0]));
    [silu(layer_norm(x, scale) @ gate.T) * (layer_norm(x, scale) @ up.T)] + updated
}

let weights = [rows, rows, 64, 32].map(|count| matrix([count, columns], kind));
let x = variable(randn([1, columns]) + 3);
let scale = randn([columns]).eval();
let caches = [32, 16].map(|depth| variable(randn([2, 5, depth])));
let at = placeholder("int32", [], #{name: "at"});

let wide = |t| t.cast("float64");
let host = session(#{evaluators: "native", fuse: false});
let expected = host.run(step(wide.call(x), weights.map(wide), wide.call(scale), caches.map(wide), at), #{at: 3});

let results = step(x, weights, scale, caches, at);
let fetches = [results[0], caches[0].assign(results[1]), caches[1].assign(results[2])];
let launches = stats().opencl_launches;
let got = run(fetches, #{at: 3});
launches = stats().opencl_launches - launches;
for i in 0..3 { with_device("/cpu:0", || assert_close(got[i], expected[i], #{atol: 1e-4, rtol: 1e-4})); }
if launches > max_launches { throw `it took ${launches} launches`; }

// After a failed check, the products leave the caches alone.
let before = caches.map(|cache| cache.to_a());
check::fails("a bad index", || { run(fetches + [scale[at * 10000 + [0, 0]]], #{at: 1}); synchronize(); }, "out of range");
check::same("the caches", caches.map(|cache| cache.to_a()), before);
print("decoding: ok");
