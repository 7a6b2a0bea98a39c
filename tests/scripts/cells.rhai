// A recurrent cell, whose small matmul moves into the kernel that reads its gates, against the unfused host in float64.
// Arguments: the dtype, the batch and the width.
let dtype = ARGS[0];
let [batch, width] = ARGS.extract(1).map(|word| parse_int(word));
set_random_seed(0);

fn cell(h, c, row, weights) {
    let [input, forget, output, candidate] = split(row + h @ weights, 4, 1);
    let c = sigmoid(forget) * c + sigmoid(input) * tanh(candidate);
    [sigmoid(output) * tanh(c), c]
}

let data = |shape| variable(with_device("/cpu:0", || (randn(shape) / sqrt(shape[0])).cast(dtype).eval()));
let state = [[batch, width], [batch, width], [batch, 4 * width]].map(data);
let tolerance = if dtype == "float32" { 1e-5 } else { 5e-2 };
for weights in [data.call([width, 4 * width]), data.call([4 * width, width]).T] {
    let wide = (state + [weights]).map(|t| t.cast("float64"));
    let expected = session(#{evaluators: "native", fuse: false}).run(cell(wide[0], wide[1], wide[2], wide[3]));
    let launches = stats().opencl_launches;
    let got = run(cell(state[0], state[1], state[2], weights));
    launches = stats().opencl_launches - launches;
    for i in 0..2 { with_device("/cpu:0", || assert_close(got[i], expected[i], #{atol: tolerance, rtol: tolerance})); }
    if launches != 1 { throw `it took ${launches} launches`; }
}
print("cells: ok");
