// Saves graphs of each kind of primitive with their gradients, loads them back, and compares the values.

set_random_seed(0);
let filter = variable(randn(3, 2, 2, 4));
let packed = quantize(randn(6, 32), "q8_0");
let special = [nan, inf, -inf, 0.0, -2.5, 3e9];

// The shape of the input, whose first extent is unknown to the model, and a function of it.
let cases = [
    [[3, 6], |x| [expm1(x), log1p(x * x), erfc(x), lgamma(x), atan2(x, special), x % 0.7, floor_div(x, -0.7), gelu(x)]],
    [[3, 6], |x| { let n = cast(x * 9, "int8"); [n * n, floor_div(n, n[0]), n % -4, pow(n, 3), n >> 1, cast(x * special, "int32"), n * x] }],
    [[3, 6], |x| [reduce_max(x + special, 0), argsort(x + special, 1), mean(x, 0), prod(x, 1), cumsum(x, 0), sum(x > 0)] + top_k(x, 2)],
    [[3, 6], |x| [x[::-1, 1::2], x[[2, 2, 0]], pad(x, [[1, 0], [0, 2]]), x[x > 0], concat([x, x * x[:1]], 0).T]],
    [[3, 6], |x| { x[1:, ::2] = 5; [x, scatter_add(x, [1, 1], x[0]), x @ packed[:, :6]] }],
    [[2, 5, 6, 4], |x| [max_pool(conv2d(x, filter, #{strides: [2, 1], padding: "SAME", groups: 2}), 2), avg_pool(x, 2)]],
    [[2, 16, 16], |x| [attention(x, x, x, #{causal: true}), layer_norm(x)]],
    [[3, 6], |x| [abs(fft(x)), irfft(rfft(x) * 2)]],
    [[3, 6], |x| scan(|carry, row| [tanh(carry + row), carry * row], x[0], x, #{reverse: true})],
    [[3, 6], |x| [while_loop(|y| sum(y * y) < 999, |y| y * 2, x)] + cond(x[0, 0] > 0, || [x * 2, -x], || [sin(x), x])],
];

for (entry, number) in cases {
    let value = randn(entry[0]).eval();
    let x = placeholder("float32", [-1] + entry[0].extract(1));
    let results = entry[1].call(x);
    let floats = results.filter(|y| y.dtype == "float32");
    results += gradients(add_n(floats.map(|y| sum(sin(where(is_finite(y), y, 0))))), if entry[0].len() == 4 { [x, filter] } else { [x] });

    let outputs = #{};
    for (result, position) in results { outputs[`y${position}`] = result; }
    save_onnx("m.onnx", outputs);
    let inputs = #{};
    inputs[x.name] = value;
    let loaded = load_onnx("m.onnx").apply(inputs);

    // With an axis more, so that scalars stay tensors.
    let got = run(loaded.values().map(|y| y[None]));
    for (want, position) in run(outputs.values().map(|y| y[None]), [[x, value]]) {
        let is_same = got[position].dtype == want.dtype && got[position].shape == want.shape
            && allclose(got[position], want, #{rtol: 1e-3, atol: 1e-3, equal_nan: true}).to_a();
        assert(is_same, `graph ${number}, result ${position}`);
    }
}
print(`${cases.len()} graphs agree`);
