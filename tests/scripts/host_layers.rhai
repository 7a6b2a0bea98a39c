// The host's loops for inference. The data are small integers, so each sum is exact and must equal that of a plain formula.

fn data(shape, dtype) { floor(randn(shape) * 2).cast(dtype).eval() }

fn plain_product(a, b) { sum(a[:, :, None] * b[None], 1) }

fn assert_same(label, got, plain) {
    let expected = session(#{fuse: false}).run(plain);
    let differs = (got != expected) & !(isnan(got) & isnan(expected));
    assert(!any(differs).item(), label);
}

set_random_seed(0);

// A second operand that is used again is packed once. Each of its views has a copy, which goes when it changes.
for dtype in ["float32", "float64"] {
    for size in [[5, 300, 83], [50, 17, 600], [13, 600, 16]] {
        let [m, k, n] = size;
        let x = variable(data([m, k], dtype));
        let weights = variable(data([k + 1, n], dtype));
        let rows = variable(data([n, k], dtype));
        for b in [weights[:-1], weights[1:], weights[1:, 3:], rows.T] {
            for repeat in 0..5 { assert_same(`${size}, run ${repeat}`, run(x @ b), plain_product(x, b)); }
        }
        run(weights.assign_add(1));
        assert_same(`${size}, updated`, run(x @ weights[1:]), plain_product(x, weights[1:]));
    }
}

// The copy changes no bit of a sum that is rounded.
let x = variable(randn([7, 700]));
let weights = variable(randn([700, 130]));
let first = run(x @ weights);
for repeat in 0..4 { assert_same("rounded sums", run(x @ weights), first); }

// The ends of layers, whose channels leave each kind of tail.
for channels in [16, 27, 80] {
    let images = data([2, 7, 6, channels], "float32");
    images[1, 3, 2, 5] = nan;
    let images = variable(images);
    let bias = variable(data([channels], "float32"));
    let pointwise = variable(data([channels, channels], "float32"));
    let depthwise = variable(data([3, 3, 1, channels], "float32"));
    let ends = [|y| y, |y| relu(y + bias), |y| clip(bias + y, -3, 6), |y| relu(images + (y + bias)), |y| minimum(y, 2) + bias];
    let padded = pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]]);
    let taps = [];
    for i in 0..3 { for j in 0..3 { taps.push(padded[:, i:i + 7, j:j + 6] * depthwise[i, j, 0]); } }
    let dense = plain_product(images.reshape([-1, channels]), pointwise).reshape(images.shape);
    for (end, number) in ends {
        let label = `end ${number} of ${channels} channels`;
        assert_same(`pointwise, ${label}`, run(end.call(images @ pointwise)), end.call(dense));
        let convolved = conv2d(images, depthwise, #{padding: "same", groups: channels});
        assert_same(`depthwise, ${label}`, run(end.call(convolved)), end.call(add_n(taps)));
    }
}

// Colours, from planes to pixels.
let planes = variable(arange(2 * 3 * 40).reshape([2, 3, 40]));
assert_same("planes", run(planes.transpose([0, 2, 1])), arange(2)[:, None, None] * 120 + arange(40)[:, None] + arange(3) * 40);

// Transposes whose tiles end in part of a block.
for shape in [[2, 130], [67, 129], [130, 203]] {
    for dtype in ["float32", "int64"] {
        let matrix = variable(arange(shape[0] * shape[1]).reshape(shape).cast(dtype));
        let expected = arange(shape[1])[:, None] + arange(shape[0]) * shape[1];
        assert_same(`transpose of ${shape}, ${dtype}`, run(transpose(matrix)), expected.cast(dtype));
    }
}
print("host layers: ok");
