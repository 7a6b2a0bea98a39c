// The host's special loops, at sizes that reach them, against plainer formulas that it computes op by op in float64.

fn data(shape, dtype) { variable(randn(shape, #{seed: shape.reduce(|a, b| a * 7 % 1000 + b, 1)}).cast(dtype)) }

// `formula` and `plain` take the inputs as a list. Their results must agree, and so must their gradients.
fn check(label, inputs, formula, plain) {
    let tolerance = #{float32: 1e-5, float16: 6e-3, bfloat16: 5e-2}[inputs[0].dtype];
    let wide = inputs.map(|x| x.cast("float64"));
    let y = formula.call(inputs);
    let expected = plain.call(wide);
    let slope = data(y.shape, y.dtype);
    let all_expected = [expected] + gradients(expected * slope.cast("float64"), wide);
    all_expected = session(#{fuse: false}).run(all_expected);
    for (got, at) in run([y] + gradients(y * slope, inputs)) {
        let error = max(abs(got.cast("float64") - all_expected[at])) / max(abs(all_expected[at]));
        assert(error.item() <= tolerance, `${label}, ${y.dtype}: result ${at} is off by ${error.item()}`);
    }
}

// The pixels under each tap of the windows.
fn taps(x, side, stride, fill) {
    let margin = floor_div(side, 2);
    let counts = [1, 2].map(|axis| floor_div(x.shape[axis] + 2 * margin - side, stride) + 1);
    x = pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]], #{value: fill});
    let all = [];
    for i in 0..side { for j in 0..side { all.push(x[`:, ${i}::${stride}, ${j}::${stride}`][`:, :${counts[0]}, :${counts[1]}`]); } }
    all
}

fn options(side, stride) { let margin = floor_div(side, 2); #{strides: stride, padding: [[margin, margin], [margin, margin]]} }

for dtype in ["float32", "bfloat16"] {
    // The images' shape, the window's side and the stride.
    for row in [[[2, 13, 11, 43], 3, 1], [[3, 12, 13, 16], 3, 2], [[1, 9, 10, 8], 5, 3], [[1, 20, 45, 1], 5, 1]] {
        let channels = row[0][3];
        let x = data(row[0], dtype);
        check(`depthwise ${row}`, [x, data([row[1], row[1], 1, channels], dtype)],
            |p| conv2d(p[0], p[1], options(row[1], row[2]) + #{groups: channels}),
            |p| { let w = p[1].reshape([-1, channels]); add_n(taps(p[0], row[1], row[2], 0).map(|tap, at| tap * w[at])) });
        // Ties would share their gradient in the plain formula.
        if dtype == "float32" {
            check(`max_pool ${row}`, [x], |p| max_pool(p[0], row[1], options(row[1], row[2])),
                |p| reduce_max(stack(taps(p[0], row[1], row[2], -inf), 0), 0));
        }
    }
}

// Gathers of rows that span several axes, which may be strided or longer than a segment.
for shape in [[3, 9, 700, 3], [1, 4, 6000, 3], [900, 5, 2, 2, 3]] {
    let picks = [3, 0, 3, 1];
    for step in [1, -1] {
        check(`gather ${shape}`, [data(shape, "float32")], |p| gather(p[0][..., : :step], picks, 1) * 2,
            |p| stack(picks.map(|at| p[0][:, at][..., : :step]), 1) * 2);
    }
}

// The first extreme of each window, among ties, NaN and infinities.
for dtype in ["float32", "bfloat16"] {
    let whole = round(data([5, 9, 3, 43], "float32") * 2);
    let x = variable(where(whole == 4, nan, where(whole == -3, -inf, whole)).cast(dtype));
    for view in [x, x[:, ::-1]] {
        let wide = variable(view.cast("float64"));
        run([assert_equal(argmax(view, 1), argmax(wide, 1)), assert_equal(argmin(view, 2), argmin(wide, 2))]);
        let slopes = [view, wide].map(|x| gradients(max_pool(x, 2, #{strides: 1, padding: "SAME"}), [x])[0]);
        run(assert_equal(slopes[0], slopes[1]));
    }
}

// Winograd's transforms: odd sides, ragged channels, a gradient that the planner splits, and infinities.
fn plain_convolution(p) {
    let w = p[1].reshape([9, p[1].shape[2], -1]);
    add_n(taps(p[0], 3, 1, 0).map(|tap, at| tap @ w[at]))
}
for row in [[[2, 9, 13, 144], 80, "float32"], [[1, 15, 14, 32], 35, "bfloat16"], [[2, 47, 45, 32], 32, "float32"]] {
    let inputs = [data(row[0], row[2]), data([3, 3, row[0][3], row[1]], row[2])];
    check(`winograd ${row}`, inputs, |p| conv2d(p[0], p[1], options(3, 1)) * 2, |p| plain_convolution(p) * 2);
}
let x = variable(where(arange(16 * 16 * 32) == (5 * 16 + 6) * 32, inf, 1.0).reshape([1, 16, 16, 32]));
let w = variable(ones([3, 3, 32, 32]));
let y = conv2d(x, w, #{padding: "valid"});
for pair in [[y, 288, 9 * 32], [gradients(y, [w])[0], 14 * 14, 9 * 32]] {
    assert(sum(pair[0] == inf).item() == pair[2] && sum(pair[0] == pair[1]).item() == pair[0].size - pair[2]);
}

// Columns of many wide matrices, whose rows are not a whole number of tiles.
for dtype in ["float32", "bfloat16"] {
    for shape in [[17, 35, 301], [3, 6, 33, 513]] {
        check(`middle axis of ${shape}`, [data(shape, dtype)],
            |p| sum(p[0], -2) * sum(p[0] * p[0], -2), |p| add_n(unstack(p[0], -2)) * add_n(unstack(p[0] * p[0], -2)));
    }
}

// Epilogues of blocks whose last rows and columns are ragged, and a few long dot products.
fn plain_product(a, b) { sum(a["..., None"] * b["..., None, :, :"], -2) }
for dtype in ["float32", "float16"] {
    for size in [[2, 101, 9, 583], [1, 70, 300, 64], [3, 130, 5, 40], [2, 99, 70, 3]] {
        let shapes = [[size[0], size[1], size[2]], [size[2], size[3]], [size[3]], [size[0], size[1], size[3]], [size[1], 1]];
        check(`epilogue ${size}`, shapes.map(|shape| data(shape, dtype)),
            |p| (p[0] @ p[1] + p[2]) * p[3] - p[4], |p| (plain_product(p[0], p[1]) + p[2]) * p[3] - p[4]);
    }
}
check("dots", [data([2, 3, 700], "float32"), data([5, 700], "float32")],
    |p| p[0] @ p[1].transpose(), |p| plain_product(p[0], p[1].transpose()));

let stencil = |p| (p[0][":-2, 1:-1"] + p[0]["2:, 1:-1"] - p[0]["1:-1, :-2"]) * p[1] / (2 + square(p[0]["1:-1, 2:"]));
check("stencil", [data([40, 523], "float32"), data([38, 1], "float32")], stencil, stencil);

// A convolution writes its result straight into the padded images of the next.
let sides = options(3, 1);
check("two convolutions", [data([2, 23, 19, 8], "float32"), data([1, 1, 8, 80], "float32"), data([3, 3, 1, 80], "float32")],
    |v| conv2d(tanh(conv2d(v[0], v[1]) / 4), v[2], sides + #{groups: 80}),
    |v| taps(tanh(v[0] @ v[1][0, 0] / 4), 3, 1, 0).reduce(|sum, tap, at| sum + tap * v[2].reshape([9, 80])[at], 0));

// Chains of float32 instructions must give the bits that each instruction gives alone.
let alone = session(#{fuse: false});
for shape in [[4099], [70, 64], [41, 100], [20, 131], [9, 1100]] {
    let special = constant([0.0, -0.0, inf, -inf, nan, 1e-40, 3.39e38, 1.00390625]);
    let count = shape.reduce(|a, b| a * b, 1);
    let a = variable(concat([special, randn([count - 8], #{seed: 1})], 0).reshape(shape));
    let b = data(shape, "float32");
    let column = data([shape[-1]], "float32");
    let row = reduce_max(b, #{axis: -1, keepdims: true});
    let mixed = (1 - a) * column - row;
    let results = [
        mixed,
        where(mixed < b, mixed, -b) / (b + 3) + where(a <= 0, 1, sqrt(relu(a))),
        (2 / (mixed - mixed * mixed) - exp(mixed) * row + (b - b)).cast("bfloat16") + 0.5,
        where(b >= a * 1, a.cast("bfloat16").cast("float32"), b) * where(b > a + a, b, a),
        minimum(maximum(a + column, 0), 0.5) * maximum(b, -a) + minimum(b * b, a * 1),
        1 / maximum(a * 0, -(b * 0)),
    ];
    for (got, at) in run(results) {
        let expected = alone.run(results[at]);
        assert(all((got == expected) | (is_nan(got) & is_nan(expected))).item(), `chain ${at} of ${shape}`);
    }
}

// Views whose last axis is a pair: swapped, repeated and strided, in tiles that do and do not end between pairs.
for rows in [5, 3001] {
    let pairs = variable(arange(rows * 6).reshape([rows, 3, 2]));
    let numbers = arange(rows * 6);
    let firsts = numbers - numbers % 2;
    let views = [
        [pairs[..., ::-1], firsts + 1 - numbers % 2],
        [pairs[..., :1] + arange(2), numbers],
        [variable(arange(rows * 3)).reshape([-1, 1]) * 2 + zeros([2], "int32"), firsts],
        [pairs[::-1], numbers % 6 + (rows - 1 - floor_div(numbers, 6)) * 6],
    ];
    for (view, at) in views { assert(all(flatten((view[0] * 1).eval()) == view[1]).item(), `pairs ${at} of ${rows}`); }
}

// A 16-bit matrix is read in place, beside vectors of its own dtype or of float32. Small integers have exact sums.
for dtype in ["bfloat16", "float16"] {
    let small = |shape| variable(random_uniform(shape, #{min: -1, max: 2, dtype: "int32"}).cast(dtype));
    let w = small.call([2, 70, 4201]);
    let x = small.call([2, 9, 4201]);
    let products = [
        |w, x| x[0, :1] @ w[0].T,
        |w, x| w[1, ::-1, 3:80] @ x[0, 0, :154:2],
        |w, x| x[:, :1] @ w.mT,
        |w, x| x[:, :3, :64] @ w[..., 7:71].mT,
        |w, x| x[0] @ w[1].T,
        |w, x| x[0, :, :70] @ w[1],
    ];
    for (product, at) in products {
        let expected = product.call(w.cast("float64"), x.cast("float64"));
        for vectors in [x, variable(x.cast("float32"))] {
            let got = product.call(w, vectors);
            assert(all(got == expected.cast(got.dtype)).item(), `product ${at} of ${dtype} and ${vectors.dtype}`);
        }
    }
}
print("host loops: ok");
