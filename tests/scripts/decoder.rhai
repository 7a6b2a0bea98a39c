// Some tokens of a whole decoder, against the unfused host in float64. Its rotations fuse into their products, and on
// NVIDIA's GPUs each layer is a sequence.
// Arguments: the dtype of the matrices, or a block type; the width; the numbers of layers and of tokens; and the most
// launches that a token may take.

const DEPTH = 32;

let kind = ARGS[0];
let [width, layers, tokens, max_launches] = ARGS.extract(1).map(|word| parse_int(word));
set_random_seed(0);

fn matrix(shape, kind) {
    let values = randn(shape) / sqrt(shape[1]);
    if kind.starts_with("q") { quantize(values, kind) } else { values.cast(kind).eval() }
}

fn heads(x, weight) { (x @ weight.T).reshape([-1, 1, global::DEPTH]) }

fn layer(x, weights, caches, at) {
    let [query, key, value, output, up, down] = weights;
    let h = rms_norm(x);
    let q = rope(heads(h, query), at + [0], #{interleaved: true});
    let fresh = [rope(heads(h, key), at + [0]), heads(h, value)];
    let [keys, values] = [0, 1].map(|i| assign(caches[i], update_slice(caches[i], fresh[i], [0, at, 0])));
    x += attention(q, keys, values, #{length: at + 1}).reshape([1, -1]) @ output.T;
    x + tanh(layer_norm(x) @ up.T) @ down.T
}

let shapes = [[width, width], [64, width], [64, width], [width, width], [2 * width, width], [width, 2 * width]];
let weights = [];
for number in 0..layers { weights.push(shapes.map(|shape| matrix(shape, kind))); }
let input = placeholder("float32", [1, width], #{name: "input"});
let at = placeholder("int32", [], #{name: "at"});
// Attention over a shorter cache is planned as plain reductions.
let room = max(tokens, 128);
let [got, expected] = [input, input.cast("float64")];
for own in weights {
    let caches = |dtype| [0, 1].map(|i| variable(zeros([2, room, DEPTH], dtype), #{trainable: false}));
    got = layer(got, own, caches.call("float32"), at);
    expected = layer(expected, own.map(|weight| weight.cast("float64").eval()), caches.call("float64"), at);
}

let host = session(#{evaluators: "native", fuse: false});
let launches = 0;
for token in 0..tokens {
    let feed = #{input: with_device("/cpu:0", || randn([1, width]).eval()), at: token};
    let before = stats().opencl_launches;
    let result = run(got, feed);
    launches = stats().opencl_launches - before;
    let wanted = host.run(expected, feed);
    with_device("/cpu:0", || assert_close(result, wanted, #{atol: 1e-3, rtol: 1e-3}));
}
if launches > max_launches { throw `it took ${launches} launches`; }
print("decoder: ok");
